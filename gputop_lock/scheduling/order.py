"""Who goes first: the user who has had the least GPU time lately. Pure."""

from collections.abc import Hashable, Mapping, Sequence

from gputop_lock.model import Job
from gputop_lock.scheduling.booked import booked_use
from gputop_lock.scheduling.guesses import expected_length, guess, time_left
from gputop_lock.scheduling.likeness import goes_by_arrival, shape_of
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.past import use_of

OVERDUE_SECONDS = 7 * 86400.0
_SETTLED_SECONDS = 60.0  # before that, a running job's end is anybody's guess
_FREE_SECONDS = 600.0  # of a waiter's expected length, so that among short jobs only the past decides


def recent_use(uid: int | None, machine: Machine) -> float:
    """GPU-seconds, each fading with its age, running jobs and bookings included."""
    terms = machine.terms
    held = (
        (len(job.gpus) or len(machine.gpus) or 1) * job.portion * use_of(terms.age(job), terms.policy.half_life)
        for job in machine.claims
        if job.uid == uid and job.since
    )
    return terms.past_of(uid).use_at(terms.now) + sum(held) + booked_use(uid, machine)


def standing(uid: int | None, machine: Machine) -> float:
    """Weighs a user's recent and coming use by their share. The lowest goes first."""
    used = recent_use(uid, machine)
    return (used + coming_use(uid, used, machine)) / _share(uid, machine)


def coming_use(uid: int | None, used: float, machine: Machine) -> float:
    """What a user's running jobs and their next are expected to add to the `used` GPU-seconds.

    Counting it shortens the mean wait. It rests on guesses, so it never outweighs a tenfold difference.
    """
    if not used:
        return 0.0
    terms = machine.terms
    ahead = [
        (job.count * job.portion, time_left(job, terms))
        for job in machine.claims
        if job.uid == uid and not job.preemptible and terms.age(job) >= _SETTLED_SECONDS
    ]
    if first := next((job for job in machine.queue if job.uid == uid and _is_in_line(job)), None):
        seconds, basis = guess(first, terms)
        ahead += [(first.count, max(0.0, seconds - _FREE_SECONDS))] * (basis in ("history", "user"))
    expected = sum(gpus * min(seconds, terms.policy.half_life) for gpus, seconds in ahead)
    return min(expected, 9 * used)


def _is_in_line(job: Job) -> bool:
    return not (job.stalled or job.preemptible)


def _share(uid: int | None, machine: Machine) -> float:
    return machine.terms.policy.shares.get(-1 if uid is None else uid, 1.0)


def standings_in(machine: Machine) -> dict[int | None, float]:
    """Gives the standing of each user who waits. One who waits alone needs none, which spares reading their past."""
    users = {job.uid for job in machine.queue}
    return {uid: standing(uid, machine) if len(users) > 1 else 0.0 for uid in users}


def in_order(
    machine: Machine, standings: Mapping[int | None, float] | None = None, *, projected: bool = False
) -> list[Job]:
    """The queue as the scheduler takes it.

    A waiter of 0.1.0 yields to every ticket with an earlier name. Were one of those to yield to it, both would wait
    for ever, so jobs are reordered only between one such waiter and the next.

    With `projected`, a job is ranked as if its user's earlier jobs like it had run, which is nearer to how a long queue
    will be served.
    """
    queue, standings = machine.queue, standings or standings_in(machine)
    keys, seen, stretch = [], set(), 0
    ahead: dict[Hashable, float] = {}
    for at, job in enumerate(queue):
        divides = goes_by_arrival(job) and not job.stalled
        is_oldest = job.uid not in seen and _is_in_line(job)
        if is_oldest:
            seen.add(job.uid)
        rank = -1.0 if is_oldest and is_overdue(job, machine) else standings[job.uid]
        if projected and len(standings) > 1:
            rank += ahead.get(shape := shape_of(job), 0.0)
            cost = job.count * min(expected_length(job, machine.terms), 3600.0) / _share(job.uid, machine)
            ahead[shape] = ahead.get(shape, 0.0) + cost
        keys.append((job.preemptible, 0 if job.preemptible else stretch + divides, rank, job.turn[1], at))
        stretch += 2 * divides
    keys.sort()
    jobs = [queue[key[-1]] for key in keys]
    return _by_priority(jobs, [key[:2] for key in keys]) if any(job.priority for job in queue) else jobs


def _by_priority(jobs: Sequence[Job], stretches: Sequence[Hashable]) -> list[Job]:
    """Each user's jobs trade places among themselves, so a priority gains nothing over a colleague."""
    own: dict[Hashable, list[Job]] = {}
    for job, stretch in zip(jobs, stretches, strict=True):
        own.setdefault((job.uid, stretch), []).append(job)
    ranked = {key: iter(sorted(each, key=lambda job: (job.stalled, -job.priority))) for key, each in own.items()}
    return [next(ranked[job.uid, stretch]) for job, stretch in zip(jobs, stretches, strict=True)]


def is_overdue(waiter: Job, machine: Machine) -> bool:
    """Whether it has waited for a week in which none of its user's earlier jobs started."""
    terms = machine.terms
    if (age := terms.age(waiter)) < OVERDUE_SECONDS:
        return False
    starts = [(terms.age(job), job.waited or 0.0) for job in machine.claims if job.uid == waiter.uid]
    starts += [(terms.now - run.ended + run.seconds, run.waited) for run in terms.past_of(waiter.uid).last]
    return not any(ago < OVERDUE_SECONDS and ago + waited >= age for ago, waited in starts)
