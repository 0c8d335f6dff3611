"""Why a job waits, in the few words that fit a row of the queue. Its details have the whole reason."""

from collections.abc import Iterator

from gputop_lock.base.text import cut, plural
from gputop_lock.base.titles import nickname
from gputop_lock.base.units import format_size, format_span
from gputop_lock.model import Job, Obstacle
from gputop_lock.render.dashboard.clock import clock
from gputop_lock.render.dashboard.outlook import expected_end, limit_at
from gputop_lock.render.dashboard.rows import Row, cells
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.targets import job_of
from gputop_lock.render.reasons import STOPPED, in_words, reason_of

_HOLDING = ("held", "shared", "reserved", "flock")
# Longest first.
_FORMS = {
    "behind": ("behind #{place}",),
    "share": ("behind #{place} by fair share", "fair share: #{place}", "behind #{place}"),
    "too_long": ("too long to borrow a GPU", "too long"),
    "preempting": ("preemptible jobs make way", "preempting"),
    "drained": ("its GPUs are drained", "drained"),
    "for_short": ("kept for jobs up to {span}", "short jobs only"),
    "user_limit": ("at its user's limit of {gpus}", "user limit"),
    "max_gpus": ("over the limit of {gpus}", "over limit"),
    "max_time": ("over the limit of {span}", "over limit"),
    "booked": ("booked by {who} until {clock}", "booked until {clock}", "booked"),
    "booked_soon": ("booked by {who} from {clock}", "booked from {clock}", "booked soon"),
    "blocked": ("something outside the lock", "blocked"),
    "kept": ("kept for #{place}", "behind #{place}"),
    "short": ("needs {more}", "needs {number} more"),
    "one_process": ("one process at a time", "in use"),
    "unknown_size": ("size unknown",),
    "outside": ("in use outside the lock", "outside use"),
    "unlisted": ("in use outside the lock", "outside use"),
    "settling": ("memory being freed", "settling"),
    "cap": ("{have} left under the cap", "over the cap"),
    "memory": ("only {have} free", "no memory"),
    "nested": ("its grant is full", "grant full"),
    "writer": ("behind a plain flock", "behind flock"),
    "folder": ("state folder unwritable", "unwritable"),
    "invisible": ("its GPUs are not visible", "not visible"),
    "wiped": ("state folder wiped", "folder wiped"),
    "plugin": ("through the plugin", "plugin"),
    "on_hold": ("on hold",),
    "not_before": ("not before {clock}", "from {clock}"),
    "after": ("once {jobs} has succeeded", "if {jobs} succeeds", "needs {jobs}", "needs a job"),
    "after_any": ("once {jobs} has ended", "after {jobs}", "after a job"),
    "no_gpu": ("needs no GPU, and waits for a core", "waits for a core"),
    "trouble": ("can't join the queue: {detail}", "can't join the queue", "can't queue"),
    "paused": ("paused until `gpulock resume`", "paused"),
}
_NEEDING_ATTENTION = ("trouble", "paused")


def short_reason(scene: Scene, job: Job, room: int) -> Row:
    """The longest form that fits, or else the shortest, cut."""
    if job.stalled:
        return [(STOPPED if len(STOPPED) <= room else "stopped", WARN)]
    lead: Row = [("▲ blocked: " if room >= 28 else "▲ ", WARN)] if job.blocked else []
    room -= sum(len(text) for text, _ in lead)
    forms = [*_forms(scene, job)]
    words = next((form for form in forms if cells(scene.prose(form)) <= room), forms[-1])
    style = WARN if job.delay and job.delay.kind in _NEEDING_ATTENTION else MUTED if job.starts_at else PLAIN
    return [*lead, (scene.prose(words, room), style)]


def _forms(scene: Scene, job: Job) -> Iterator[str]:
    if not job.obstacles:  # as from a host that runs 0.1.0
        words = reason_of(job)
        yield from (words, words.partition(" (")[0].partition(": ")[0].partition("; ")[0])
        return
    # What blocks a job is said, and not merely that it lacks GPUs.
    first, *rest = [
        each for each in job.obstacles if not (job.blocked and each.kind in ("short", *_HOLDING))
    ] or job.obstacles
    if first.kind in ("short", "behind", "kept", *_HOLDING) and (ahead := _last_in_its_way(scene, job)):
        yield f"after {ahead}"
    elif first.kind in _HOLDING:
        yield from _held(scene, first, rest)
    elif first.kind in _FORMS and (first.place or first.kind not in ("behind", "share")):
        sizes = {"have": format_size(first.have_mib), "more": plural(first.number, "more GPU")}
        sizes |= {"gpus": plural(first.number, "GPU"), "span": format_span(first.seconds)}
        who = ", ".join("you" if user == scene.login else user for user in first.users[:2])
        sizes |= {"who": who, "clock": clock(first.seconds, scene.roughly_now), "jobs": _named(scene, first)}
        yield from (form.format_map(first._asdict() | sizes) for form in _FORMS[first.kind])
    else:
        yield in_words((first,), scene.login)


def _named(scene: Scene, obstacle: Obstacle) -> str:
    """The one job that is awaited by its name, where it has one."""
    job = job_of(scene.snapshot, obstacle.detail) if obstacle.kind in ("after", "after_any") else None
    return cut(job.name, 16) if job and job.name else obstacle.detail


def _held(scene: Scene, first: Obstacle, rest: list[Obstacle]) -> Iterator[str]:
    """Who holds which GPU is in the GPU pane, so several holders are only named or counted."""
    users = [*dict.fromkeys(user for each in (first, *rest) if each.kind in _HOLDING for user in each.users)]
    if not rest:
        yield in_words((first,), scene.login)
    if 0 < len(users) <= 3:
        yield f"held by {', '.join(users)}"
    yield from ("its GPUs are held", "GPUs held")


def _last_in_its_way(scene: Scene, job: Job) -> str:
    """The waiter, holder or booking that is expected to have its GPUs just before it. Empty if that is not known."""
    if job.starts_at is None or not (gpus := set(job.starts_on)):
        return ""
    ends = [
        (end, nickname(each.name, each.cmd or each.kind, 16))
        for each in scene.snapshot.running
        if not gpus.isdisjoint(each.gpus) and (end := each.ends_at or expected_end(each) or limit_at(each))
    ]
    ends += [
        (each.until, "a booking")
        for each in scene.snapshot.bookings
        if each.uid != job.uid and each.at < job.starts_at and not gpus.isdisjoint(each.gpus)
    ]
    for start, place, theirs in scene.planned:
        if start < job.starts_at and not gpus.isdisjoint(theirs):
            ends.append((start + (scene.snapshot.waiting[place - 1].length or 0), f"#{place}"))
    return min(((abs(end - job.starts_at), name) for end, name in ends), default=(0, ""))[1]
