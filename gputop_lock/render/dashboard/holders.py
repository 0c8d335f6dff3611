"""Who has a GPU, or why nobody can, in the few words at the end of its meter."""

from collections.abc import Iterator

from gputop_lock.base.titles import nickname
from gputop_lock.model import Gpu, Job
from gputop_lock.render.dashboard.batches import grouped
from gputop_lock.render.dashboard.clock import moment
from gputop_lock.render.dashboard.rows import Row, Span, clip, first_fitting, gap, join, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.stretches import drained
from gputop_lock.render.dashboard.style import ACCENT, BAD, GOOD, MUTED, PLAIN, WARN
from gputop_lock.render.wording import DASH, EXCLUSIVE_PROCESS, LOGIN_CELLS
from gputop_lock.scheduling.outside import is_used_outside, outside_processes

# A booking keeps other jobs off its GPUs only in its last day.
_BOOKING_NOTICE_SECONDS = 86400


def holder_of(scene: Scene, gpu: Gpu, width: int) -> Row:
    holders = scene.holders[gpu.uuid]
    if not gpu.uuid:
        return [(DASH, MUTED)]
    if gpu.drain is not None and holders:
        mark = [("⊘ draining " if width >= 18 else "⊘ ", WARN)]
        return [*mark, *holder_of(scene, gpu._replace(drain=None), width - row_width(mark))]
    if gpu.drain is not None:
        return clip([(f"⊘ {drained(gpu) if width >= 16 else 'drained'}", WARN)], width)
    if holders:
        return scene.memo.get(
            ("holder", gpu.label),
            (scene.holdings, width),
            lambda: _sharers(scene, holders, width) if holders[1:] else _sole_holder(scene, holders[0], width),
        )
    if gpu.withheld:
        forms = f"✗ {gpu.withheld}", f"✗ {gpu.recovery or gpu.compute_mode}"
        return first_fitting(([(words, BAD)] for words in forms), width) or [("✗", BAD)]
    if outside := outside_processes(gpu, holders):
        user = scene.person(outside[0].uid, outside[0].user, room=min(width - 2, LOGIN_CELLS))
        choices = [[("◇ ", WARN), user, (note, MUTED)] for note in (" · outside the lock", " · no lock", "")]
        return first_fitting(choices, width) or [("◇ ", WARN), user]
    if is_used_outside(gpu, holders):
        unlisted = ("◇ unlisted process · no lock", "◇ unlisted process", "◇ unlisted", "◇ used")
        return first_fitting(([(words, WARN)] for words in unlisted), width) or [("◇", WARN)]
    if scene.snapshot.is_silent(gpu):
        return first_fitting(([(words, WARN)] for words in ("▲ not answering", "▲ silent")), width) or [("▲", WARN)]
    if scene.snapshot.is_faulty(gpu):
        return first_fitting(([(words, BAD)] for words in ("○ free, but faulty", "○ faulty")), width) or [("○", BAD)]
    if place := scene.snapshot.kept.get(gpu.uuid):
        words = (f"○ free · kept for #{place}", f"○ kept for #{place}", f"○ for #{place}")
        return first_fitting(([(each, MUTED)] for each in words), width) or [(f"○ #{place}", MUTED)]
    if booked := _booked(scene, gpu, width):
        return booked
    free = ("○ free" if width >= 6 else "free", GOOD)
    notes = (f" · {EXCLUSIVE_PROCESS}", " · exclusive", " · excl") if gpu.compute_mode == "exclusive" else ()
    return first_fitting(([free, (note, MUTED)] for note in notes), width) or [free]


def _booked(scene: Scene, gpu: Gpu, width: int) -> Row:
    now = scene.snapshot.at
    booking = next((each for each in scene.snapshot.bookings if gpu.uuid in each.gpus and each.until > now), None)
    if booking is None or booking.at > now + _BOOKING_NOTICE_SECONDS:
        return []
    who = scene.person(booking.uid, booking.user)[0]
    if booking.at <= now:
        phrases = f"○ booked by {who}", "○ booked"
        return first_fitting(([(words, ACCENT)] for words in phrases), width) or [("○", ACCENT)]
    start = moment(booking.at, now)
    notes = f" · {who} booked {start}", f" · booked {start}"
    forms = [[("○ free", GOOD), (note, MUTED)] for note in notes]
    return first_fitting([*forms, [("○ ", GOOD), (f"booked {start}", MUTED)]], width)


def _sharers(scene: Scene, holders: list[Job], width: int) -> Row:
    """Names the holders of a shared GPU. Who they are matters more than what they run."""
    by_person: dict[Span, list[Row]] = {}
    for job, *fellows in grouped(holders):
        name = nickname(job.name, job.cmd, 14) + f" ×{len(fellows) + 1}" * bool(fellows)
        style = WARN if job.stalled else scene.style(job.id)
        by_person.setdefault(scene.person(job.uid, job.user), []).append([(name, style)])
    mark, plus, people = ("◐ ", PLAIN), (" + ", MUTED), [[person] for person in by_person]

    def forms() -> Iterator[Row]:
        yield join(([person, gap(1), *join(jobs, (", ", MUTED))] for person, jobs in by_person.items()), plus)
        if len(people) == 1:
            yield [*people[0], (f" · {len(holders)} jobs", MUTED)]
        yield join(people, plus)
        yield join(people, ("+", MUTED))
        yield [*people[0], (f" +{len(people) - 1}", MUTED)]

    return [mark, *(first_fitting(forms(), width - 2) or [(f"×{len(holders)}", PLAIN)])]


def _sole_holder(scene: Scene, job: Job, width: int) -> Row:
    style = scene.style(job.id)
    row: Row = [("◐ " if job.shared else "● ", style), scene.owner(job)]
    if row_width(row) > width - 8:
        row[1] = scene.person(job.uid, job.user, room=min(width - 2, LOGIN_CELLS))
    room = width - row_width(row) - 1
    if job.stalled and room >= 7:
        row, room = [*row, (" stopped", WARN)], room - 8
    title = job.title or job.kind
    return [*row, gap(1), (nickname(job.name, title, room), style)] if room >= 7 else row
