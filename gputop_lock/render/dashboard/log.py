"""The session log: jobs that ran, failed or were refused, and alerts, newest first."""

from gputop_lock.model import WARNING, Event
from gputop_lock.render.dashboard.ink import BAD, GOOD, MUTED, PLAIN, WARN, severity_mark
from gputop_lock.render.dashboard.pane import Pane
from gputop_lock.render.dashboard.rows import Row, cells, gap, spread
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.targets import event_key
from gputop_lock.render.dashboard.wording import ago, short_title
from gputop_lock.text import pad
from gputop_lock.units import format_duration

MARKS = {"ran": ("✓", GOOD), "failed": ("✗", BAD), "refused": ("⊘", WARN), "cancelled": ("–", MUTED)}


def shown_events(scene: Scene) -> list[Event]:
    events = scene.snapshot.events[::-1]
    if not (scene.view.mine_only or scene.view.filter):
        return list(events)
    return [event for event in events if _passes(scene, event)]


def _passes(scene: Scene, event: Event) -> bool:
    uid, user = (event.owner_uid, None) if event.kind == "alert" else (event.uid, event.user)
    return scene.passes(uid, user, event.job, event.name, event.cmd, event.kind, event.cause)


def log_pane(scene: Scene, events: list[Event], width: int) -> Pane:
    title = scene.titled("Session log")
    if not events:
        return Pane(
            "log", title, 1, lambda _: [("Nothing matches" if scene.view.filter else "Nothing has ended yet", MUTED)]
        )
    people = {(event.uid, event.user) for event in events if event.kind != "alert"}
    who = min(8, max((cells(scene.person(*person)[0]) for person in people), default=0)) if width >= 38 else 0
    keys = scene.memo.get("log", events, lambda: [event_key(event) for event in events])
    return Pane("log", title, len(events), lambda at: _line(scene, events[at], who, width), keys)


def _line(scene: Scene, event: Event, who: int, width: int) -> Row:
    age = ago(scene.snapshot.at - event.at)
    when: Row = [(age + " ago" if width >= 60 and age != "now" else age, MUTED)]
    cause = scene.prose(event.cause)
    if event.kind == "alert":
        severity = event.severity or 0
        mark, ink = severity_mark(severity)
        return spread([(f"{mark} ", ink), (cause, PLAIN if severity >= WARNING else MUTED)], when, width)
    mark, ink = MARKS.get(event.kind, MARKS["cancelled"])
    row: Row = [(f"{mark} ", ink)]
    if who:
        name, name_ink = scene.person(event.uid, event.user)
        row += [(pad(name, who), name_ink), gap(1)]
    cause = cause or ("" if event.kind == "ran" else event.kind)
    if event.kind == "failed" and not event.cause and event.exit_status is not None:
        cause = f"exit {event.exit_status}"
    facts = [
        (cause, ink if event.kind == "failed" else MUTED),
        (format_duration(event.seconds) if event.seconds is not None and event.kind != "refused" else "", MUTED),
        ("unlocked" if event.unlocked else "", WARN),
    ]
    tail: Row = [span for fact in facts if fact[0] for span in ((" · ", MUTED), fact)]
    room = width - who - 4 - cells(when[0][0])
    title = short_title(event.name, event.cmd, max(room * 2 // 5, room - sum(cells(text) for text, _ in tail)))
    return spread([*row, (title, PLAIN), *tail], when, width)
