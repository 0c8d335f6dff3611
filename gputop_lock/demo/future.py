"""What the demo's script says of its jobs and its server, for the real scheduler to plan with."""

from collections.abc import Mapping
from functools import lru_cache

from gputop_lock.demo.colleagues import uid_of
from gputop_lock.demo.gpus import uuid_of
from gputop_lock.demo.scenario import AWAITED, BOOKED, BOOKER, DRAINED, FAILING_EVERY, PARTS, Part
from gputop_lock.model import Booking, Job, Obstacle, Progress, Snapshot
from gputop_lock.scheduling.machine import Terms
from gputop_lock.scheduling.past import Past, Run, command_key

_PARTS = {part.cmd: part for part in PARTS.values()}
_BOOKING_SECONDS = 180


def scripted(job: Job, head_starts: Mapping[str, float], now: float) -> Job:
    """The holder as old as it is said to be, and as far on: a head start is printed too fast to tell a rate by."""
    head_start = head_starts.get(job.id, 0)
    job = job._replace(since=job.since - head_start, uptime=job.uptime - head_start)
    if (part := _PARTS.get(job.cmd)) is None:
        return job
    progress = _progress(job.progress, part, min(1.0, (now - job.since) / part.seconds), job.since + part.seconds)
    return job._replace(progress=progress, preemptible=part.preemptible)


def _progress(read: Progress, part: Part, fraction: float, end: float) -> Progress:
    if part.tasks:
        done = int(fraction * part.tasks)
        return read._replace(
            tasks_done=done, tasks_failed=done // FAILING_EVERY, tasks_total=part.tasks, tasks_end_at=end
        )
    return read._replace(fraction=fraction, ends_at=end) if part.steps_per_second else read


def made_up_waiters(snapshot: Snapshot, opened_at: float) -> list[Job]:
    """Colleagues' stored jobs, which never become ready."""
    awaited = next((job.id for job in snapshot.running if job.name == PARTS[AWAITED].name), "")
    tonight = (snapshot.at // 3600 + 9) * 3600
    stored = [
        ("st0red", "ml2", "index", "build_index.py", Obstacle("after", detail=awaited)),
        ("n1ght1", "ml4", "nightly", "regress.py --all", Obstacle("not_before", seconds=tonight)),
    ]
    gpus = tuple(gpu.uuid for gpu in snapshot.gpus)
    return [
        Job(job_id, uid_of(user), user, None, f"python {command}", name, opened_at - 310, gpus=gpus)._replace(
            delay=delay, stored=True, turn=(10**15, place)
        )
        for place, (job_id, user, name, command, delay) in enumerate(stored)
        if awaited or delay.kind != "after"
    ]


def made_up_terms(terms: Terms) -> Terms:
    """With a drained card, everyone's past runs, and a booking that always stays a few minutes away."""
    at = (terms.now // _BOOKING_SECONDS + 3) * _BOOKING_SECONDS
    booking = Booking("dem0bk", uid_of(BOOKER), BOOKER, "deadline", at, _BOOKING_SECONDS, tuple(map(uuid_of, BOOKED)))
    drains = {uuid_of(index): reason for index, reason in DRAINED.items()}
    return terms._replace(drains=drains, bookings=(booking,), past_of=lambda uid: _past_of(uid, terms.now // 3600))


@lru_cache(maxsize=8)
def _past_of(uid: int | None, hour: float) -> Past:
    """Each of that person's trainings has run once before."""
    past = Past()
    for command, part in _PARTS.items():
        if uid_of(part.user) == uid and part.steps_per_second:
            key = command_key(command, "", len(part.devices))
            past.add(Run(hour * 3600, part.seconds, len(part.devices), command=key))
    return past
