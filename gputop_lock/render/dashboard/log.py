"""The session log: jobs that ran, failed or were refused, and alerts, newest first."""

from itertools import groupby
from typing import NamedTuple

from gputop_lock.base.text import pad
from gputop_lock.base.titles import short_title
from gputop_lock.base.units import format_duration
from gputop_lock.model import WARNING, Event
from gputop_lock.render.dashboard.pane import Pane, remark
from gputop_lock.render.dashboard.rows import DOT, Row, Span, cells, gap, spread
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, GOOD, MUTED, PLAIN, WARN, severity_mark
from gputop_lock.render.dashboard.targets import event_key
from gputop_lock.render.wording import ago

_MARKS = {
    "ran": ("✓", GOOD),
    "failed": ("✗", BAD),
    "refused": ("⊘", WARN),
    "cancelled": ("–", MUTED),
    "preempted": ("←", MUTED),
    "retried": ("↻", WARN),
}


class Logged(NamedTuple):
    event: Event  # the latest
    times: int = 1


def mark_of(event: Event) -> Span:
    """The mark for how a job ended. One that exited with 0 after a NaN or an error gets a warning."""
    return ("▲", WARN) if event.kind == "ran" and event.cause else _MARKS.get(event.kind, _MARKS["cancelled"])


def shown_events(scene: Scene) -> list[Logged]:
    """The log's lines. Except under a filter, routine repeats share one, or they would push out all else."""
    events, view = scene.snapshot.events, scene.view

    def listed() -> list[Logged]:
        shown = [event for event in reversed(events) if _passes(scene, event)]
        alike = ([*run] for _, run in groupby(shown, id if view.filter else _likeness))
        return [Logged(run[0], len(run)) for run in alike]

    return scene.memo.get("events", (events, view.mine_only, view.filter, scene.snapshot.viewer_uid), listed)


def _likeness(event: Event) -> object:
    routine = event.kind in ("refused", "alert") or (event.kind == "ran" and not event.cause)
    return (event.kind, event.uid, event.title, event.cause, event.unlocked) if routine else id(event)


def _passes(scene: Scene, event: Event) -> bool:
    uid, user = (event.owner_uid, None) if event.kind == "alert" else (event.uid, event.user)
    return scene.passes(uid, user, event.job, event.name, event.cmd, event.kind, event.cause)


def log_pane(scene: Scene, events: list[Logged], width: int) -> Pane:
    title = scene.titled("Session log")
    if not events:
        return remark("log", title, "Nothing matches" if scene.view.filter else "Nothing has ended yet", width)

    def layout() -> tuple[int, list[str]]:
        names = (scene.person(event.uid, event.user)[0] for event, _ in events if event.kind != "alert")
        return min(8, max(map(cells, names), default=0)) if width >= 38 else 0, [event_key(e) for e, _ in events]

    who, keys = scene.memo.get("log", (events, width), layout)

    def line(at: int) -> Row:
        event, times = events[at]
        inputs = event, times, who, width, ago(scene.snapshot.at - event.at), scene.login, scene.is_mine(event.uid)
        return scene.memo.get(("log", at), (inputs, scene.logins), lambda: _line(scene, event, times, who, width))

    return Pane("log", title, len(events), line, keys)


def _line(scene: Scene, event: Event, times: int, who: int, width: int) -> Row:
    age = ago(scene.snapshot.at - event.at)
    when: Row = [(age + " ago" if width >= 60 and age != "now" else age, MUTED)]
    cause = scene.prose(event.cause)
    if event.kind == "alert":
        severity = event.severity or 0
        mark, style = severity_mark(severity)
        return spread([(f"{mark} ", style), (cause, PLAIN if severity >= WARNING else MUTED)], when, width)
    mark, style = mark_of(event)
    row: Row = [(f"{mark} ", style)]
    if who:
        name, name_style = scene.person(event.uid, event.user, room=who)
        row += [(pad(name, who), name_style), gap(1)]
    if event.kind == "preempted":
        cause = f"{cause or 'gave way'}, queued again"
    cause = cause or ("" if event.kind == "ran" else event.kind)
    if event.kind in ("failed", "retried") and not event.cause and event.exit_status is not None:
        cause = f"exit {event.exit_status}"
    if event.kind == "retried":
        cause += ", queued again"
    seconds = event.seconds if event.kind != "refused" and times == 1 else None
    facts = [
        (f"{times} times" if times > 1 else "", PLAIN),
        (cause, style if event.kind in ("ran", "failed", "retried") else MUTED),
        ("" if seconds is None else format_duration(seconds), MUTED),
        ("unlocked" if event.unlocked else "", WARN),
    ]
    tail: Row = [span for fact in facts if fact[0] for span in (DOT, fact)]
    room = width - who - 4 - cells(when[0][0])
    title = short_title(event.name, event.cmd, max(room * 2 // 5, room - sum(cells(text) for text, _ in tail)))
    return spread([*row, (title, PLAIN), *tail], when, width)
