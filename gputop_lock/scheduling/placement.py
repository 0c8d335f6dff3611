"""Which GPUs are open to a job, now or later, whoever else waits. Pure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_lock.model import Gpu, Job, Obstacle, Reason
from gputop_lock.scheduling.booked import GUARDED_SECONDS, booking_in_the_way, is_promised
from gputop_lock.scheduling.fit import commitment, obstacle, outside_use
from gputop_lock.scheduling.guesses import NEVER
from gputop_lock.scheduling.machine import Machine, Terms


class Room(NamedTuple):
    open: list[str]  # UUIDs, best first
    closed: list[tuple[str, Obstacle]]  # labels


def hindrance(job: Job, gpu: Gpu, holders: Sequence[Job], machine: Machine) -> Obstacle | None:
    """What keeps the job off the GPU: a rule, or what is there. 0.1.0 knows no rules."""
    if not job.legacy:
        if gpu.drain is not None:
            return Obstacle("drained", detail=gpu.drain)
        if machine.terms.policy.bars(job, gpu):
            return Obstacle("for_short", seconds=machine.terms.policy.short_time)
        if machine.terms.bookings and (booked := booking_in_the_way(job, gpu, machine)):
            return booked
    return obstacle(job, gpu, holders, machine.busy_mib)


def is_wanted_back(holder: Job, terms: Terms) -> bool:
    """Whether one of its GPUs is drained, or booked by someone else for now or soon."""
    booked = (each for each in terms.bookings if each.uid != holder.uid and each.at - terms.now <= GUARDED_SECONDS)
    return not set(holder.gpus).isdisjoint([*terms.drains, *(uuid for each in booked for uuid in each.gpus)])


def room_for(job: Job, machine: Machine) -> Room:
    ranked, closed = [], []
    for preference, uuid in enumerate(job.gpus):
        if (gpu := machine.gpus.get(uuid)) is None:
            continue
        holders = machine.holders(gpu)
        if found := hindrance(job, gpu, holders, machine):
            closed.append((gpu.label, found))
            continue
        doubts = outside_use(gpu, holders, machine.busy_mib), gpu.used_mib is None, bool(gpu.ecc_errors)
        promised = bool(machine.terms.bookings) and is_promised(job, gpu, machine)
        # Sharers pack, so that whole cards stay free. For the same reason short jobs go to their own cards first.
        fullness = 1 + commitment(gpu, holders) if holders else 0
        ranked.append((doubts, promised, -fullness, not machine.terms.policy.is_for_short_jobs(gpu), preference, uuid))
    return Room([rank[-1] for rank in sorted(ranked)], closed)


def why_not(job: Job, room: Room, more: Reason = ()) -> Reason:
    """The obstacles of a job that has too little room, each once, with the GPUs that it closes."""
    labels: dict[Obstacle, list[str]] = {}
    for label, found in room.closed:
        labels.setdefault(found, []).append(label)
    causes = [*(found._replace(gpus=tuple(group)) for found, group in labels.items()), *more]
    short = [Obstacle("short", number=job.count - len(room.open))] * bool(room.open)
    return (*short, *(causes or [Obstacle("invisible")]))


def wait_for(job: Job, gpu: Gpu, machine: Machine, time_left: Callable[[Job], float]) -> float:
    """Seconds until the job fits on the GPU if nothing else starts there. NEVER if no holder's end would do.

    While a GPU is held, its readings are taken for the holders'.
    """
    holders = machine.holders(gpu)
    if (job.shared or not holders) and hindrance(job, gpu, holders, machine) is None:
        return 0.0
    holders.sort(key=time_left)
    bare = gpu.without_readings() if holders and gpu.used_mib else gpu
    for gone in range(1 if job.shared else max(1, len(holders)), len(holders) + 1):
        if hindrance(job, bare, holders[gone:], machine) is None:
            return time_left(holders[gone - 1])
    return NEVER


def waits_for(job: Job, machine: Machine, time_left: Callable[[Job], float]) -> dict[str, float]:
    """Gives `wait_for` of each GPU that the job could use, by UUID."""
    known: dict[int, float] = {}

    def left(holder: Job) -> float:
        if id(holder) not in known:
            known[id(holder)] = time_left(holder)
        return known[id(holder)]

    return {uuid: wait_for(job, gpu, machine, left) for uuid in job.gpus if (gpu := machine.gpus.get(uuid))}


def soonest(waits: dict[str, float], count: int) -> float:
    """Seconds until so many of the GPUs are there."""
    return sorted(waits.values())[count - 1] if len(waits) >= count else NEVER
