"""Adds to a Snapshot what the scheduler makes of it. Pure."""

from collections.abc import Callable, Iterable, Sequence

from gputop_lock.model import Job, Obstacle, Snapshot
from gputop_lock.scheduling.admission import Admission, decisions
from gputop_lock.scheduling.forecast import Start, starts
from gputop_lock.scheduling.guesses import NEVER, guess, known_end
from gputop_lock.scheduling.machine import Machine, Terms, machine_of
from gputop_lock.scheduling.order import coming_use, in_order, recent_use

Decide = Callable[[Machine], Iterable[tuple[Job, Admission]]]


def with_queue(
    snapshot: Snapshot,
    ours: Sequence[Job],
    others: Sequence[Job],
    busy_mib: int,
    terms: Terms,
    forecast: Callable[[Machine], Iterable[Start]] = starts,
    decide: Decide = decisions,
) -> Snapshot:
    """Adds the waiters in order, each with its obstacles. `others` wait by plain flock or the plugin."""
    queue = list(ours)
    for other in sorted(others, key=lambda job: job.uptime):
        at = next((at for at, job in enumerate(queue) if job.uptime > other.uptime), len(queue))
        queue.insert(at, other._replace(turn=queue[at - 1].turn if at else (0, 0)))
    snapshot = snapshot._replace(
        gpus=tuple(map(terms.drained, snapshot.gpus)), waiting=tuple(queue), bookings=tuple(terms.bookings)
    )
    machine = machine_of(snapshot, busy_mib, terms)
    verdicts = list(decide(machine))
    expected = {(each.job.uid, each.job.id): each for each in forecast(machine)}
    places = _places(verdicts, machine)
    uses = {uid: recent_use(uid, machine) for uid in {job.uid for job in machine.queue}}
    coming = {uid: _rounded(coming_use(uid, used, machine)) for uid, used in uses.items()}
    waiting: dict[int, Job] = {}
    kept: dict[str, int] = {}
    for place, (job, verdict) in zip(places, verdicts, strict=True):
        reason = tuple(each._replace(place=places[each.place - 1]) if each.place else each for each in verdict.reason)
        seconds, basis = guess(job, terms)
        waiting[place] = job._replace(
            obstacles=reason,
            stalled=job.stalled and job.kind != "plugin" and not job.delay,
            blocked=verdict.blocked if machine.measured else job.blocked,
            recent_use=_rounded(uses[job.uid]),
            coming_use=coming[job.uid],
            length=None if seconds == NEVER else seconds,
            length_by=basis,
        )
        if start := expected.get((job.uid, job.id)):
            waiting[place] = waiting[place]._replace(
                starts_at=round(start.at), starts_on=start.gpus, starts_by=start.basis
            )
        kept |= dict.fromkeys(verdict.kept, place)
    running = tuple(_with_its_end(job, terms) for job in snapshot.running)
    return snapshot._replace(running=running, waiting=tuple(waiting[at] for at in sorted(waiting)), kept=kept)


def with_the_rest(snapshot: Snapshot, stored: Iterable[Job]) -> Snapshot:
    """Adds the stored jobs that are too far back for the scheduler to look at."""
    listed = {(job.uid, job.id) for job in (*snapshot.waiting, *snapshot.running)}
    last = {job.uid: job for job in snapshot.waiting if not job.delay}
    behind = {uid: (Obstacle("behind", users=(job.user,), detail=job.id),) for uid, job in last.items()}
    rest = [
        job._replace(obstacles=(job.delay,) if job.delay else behind.get(job.uid, ()), stalled=False)
        for job in stored
        if (job.uid, job.id) not in listed
    ]
    waiting = sorted((*snapshot.waiting, *rest), key=lambda job: job.delay is not None)
    return snapshot._replace(waiting=tuple(waiting), more_waiting={})


def with_bookings(snapshot: Snapshot, terms: Terms) -> Snapshot:
    """Adds only what tells whether a running job is in a booking's way."""
    if not terms.bookings:
        return snapshot
    running = tuple(_with_its_end(job, terms) for job in snapshot.running)
    return snapshot._replace(running=running, bookings=tuple(terms.bookings))


def _places(verdicts: Sequence[tuple[Job, Admission]], machine: Machine) -> list[int]:
    """Each one's place as it is shown. Those who start now come first, and those who aren't ready last."""
    projected = {id(job): at for at, job in enumerate(in_order(machine, projected=True))}
    keys = [
        (verdict.gpus is None and not verdict.preempts, job.delay is not None, projected[id(job)])
        for job, verdict in verdicts
    ]
    places = {key: place for place, key in enumerate(sorted(keys), 1)}
    return [places[key] for key in keys]


def _with_its_end(holder: Job, terms: Terms) -> Job:
    if end := known_end(holder, terms):
        at = round(end[0])
        return holder._replace(ends_at=at, length=at - round(terms.now - terms.age(holder)), length_by=end[1])
    if not terms.past_of(holder.uid).last:
        return holder
    seconds, basis = guess(holder, terms)
    return holder._replace(length=seconds, length_by=basis) if basis == "user" else holder


def _rounded(use: float) -> float:
    """Or every waiter would differ at each tick, and be drawn and sent again."""
    return float(f"{use:.3g}")
