"""Who may start now, and on which GPUs. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.model import Job, Obstacle, Reason, Snapshot
from gputop_lock.scheduling.fit import commitment, holding, obstacle, outside_use
from gputop_lock.scheduling.machine import Machine, machine_of

_WHOLE_MACHINE = ""  # stands in for a UUID where the machine is one slot


class Admission(NamedTuple):
    gpus: tuple[str, ...] | None  # None unless the job can start; empty for the whole machine
    reason: Reason = ()
    open: tuple[str, ...] = ()  # every GPU that it could have now, whether or not they are enough


class _Keep(NamedTuple):
    """Earlier waiters' hold on one GPU."""

    place: int  # of the first of them
    lent_for: float  # the longest time limit that all of them let pass


def decide(job: Job, earlier: Sequence[Job], machine: Machine) -> Admission:
    """Whether the job may start now, behind the waiters in `earlier`, of which none has started yet."""
    kept: dict[str, _Keep] = {}
    for place, waiter in enumerate(earlier, 1):
        _keep_for(waiter, place, kept, machine, may_lend=_borrows(job))
    return _place(job, machine, _barred(job, kept))


def plan(queue: Sequence[Job], machine: Machine) -> list[Admission]:
    """Each waiter's verdict once those before it that can start have done so."""
    kept: dict[str, _Keep] = {}
    last_borrower = max((place for place, job in enumerate(queue, 1) if _borrows(job)), default=0)
    verdicts = []
    for place, job in enumerate(queue, 1):
        verdict = _place(job, machine, _barred(job, kept))
        if job.stalled:
            verdict = Admission(None, (Obstacle("plugin" if job.kind == "plugin" else "stopped"),))
        if verdict.gpus is None:
            _keep_for(job, place, kept, machine, may_lend=place < last_borrower)
        else:
            machine = machine._replace(claims=[*machine.claims, job._replace(gpus=verdict.gpus, uptime=float("inf"))])
        verdicts.append(verdict)
    return verdicts


def admit_last(job: Job, machine: Machine) -> Admission:
    """The job's verdict at the end of the machine's queue. If it is only behind someone, the reason adds theirs."""
    *verdicts, mine = plan([*machine.queue, job], machine)
    if not (mine.reason and mine.reason[0].kind == "behind"):
        return mine
    at = mine.reason[0].place - 1
    return mine._replace(reason=(mine.reason[0]._replace(users=(machine.queue[at].user,)), *verdicts[at].reason))


def with_queue(snapshot: Snapshot, ours: Sequence[Job], others: Sequence[Job], busy_mib: int) -> Snapshot:
    """Adds the waiters, each with its obstacles. `others` wait by plain flock or the plugin, and go by arrival."""
    queue = list(ours)
    for other in sorted(others, key=lambda job: job.uptime):
        queue.insert(next((at for at, job in enumerate(queue) if job.uptime > other.uptime), len(queue)), other)
    machine = machine_of(snapshot._replace(waiting=tuple(queue)), busy_mib)
    waiting: list[Job] = []
    kept: dict[str, int] = {}
    for place, (job, verdict) in enumerate(zip(machine.queue, plan(machine.queue, machine), strict=True), 1):
        waiting.append(job._replace(obstacles=verdict.reason, stalled=job.stalled and job.kind != "plugin"))
        for uuid in verdict.open if verdict.gpus is None else ():
            kept.setdefault(uuid, place)
    return snapshot._replace(waiting=tuple(waiting), kept=kept)


def still_fits(job: Job, chosen: Sequence[str], machine: Machine) -> bool:
    return _place(job._replace(gpus=tuple(chosen)), machine, {}).gpus is not None


def lacks_gpus(job: Job, machine: Machine) -> bool:
    """Whether so many of its GPUs are withheld that it could not start on an empty machine."""
    withheld = sum(bool(gpu.withheld) for uuid in job.gpus if (gpu := machine.gpus.get(uuid)))
    return withheld > 0 and len(job.gpus) - withheld < job.count


def in_the_way(job: Job, nearest_first: Iterable[Job]) -> list[Job]:
    """The nearest earlier waiters that keep this one waiting whatever the GPUs do; empty if there are none such.

    It reads no further than it must, so a long queue costs each waiter one ticket.
    """
    left, found = set(_pool(job)), []
    for waiter in nearest_first:
        if waiter.stalled or (_borrows(job) and not _no_harder_to_place(waiter, job)):
            continue
        if waiter.blocked and not (waiter.count <= job.count and set(waiter.gpus) >= set(job.gpus)):
            continue  # only a reading can tell whether it still is
        if taken := left.intersection(waiter.gpus) if job.gpus and waiter.gpus else set(left):
            left -= taken
            found.append(waiter)
            if len(left) < (job.count if job.gpus else 1):
                return found
    return []


def _no_harder_to_place(waiter: Job, job: Job) -> bool:
    """Then whatever the job could borrow, the waiter gets first."""
    return (
        _borrows(waiter)
        and (waiter.time_limit or 0) <= (job.time_limit or 0)
        and waiter.count <= job.count
        and waiter.need_mib <= job.need_mib
        and waiter.shared >= job.shared
        and waiter.cap_percent >= job.cap_percent
        and waiter.ignore_busy >= job.ignore_busy
        and set(waiter.gpus) >= set(job.gpus)
    )


def _pool(job: Job) -> tuple[str, ...]:
    return job.gpus or (_WHOLE_MACHINE,)


def _borrows(job: Job) -> bool:
    return job.time_limit is not None and 0 < job.time_limit <= job.backfill and bool(job.gpus)


def _barred(job: Job, kept: Mapping[str, _Keep]) -> dict[str, int]:
    """The job's GPUs that it must leave to earlier waiters, each with the first such waiter's place."""
    if not job.gpus:
        return {_WHOLE_MACHINE: min(keep.place for keep in kept.values())} if kept else {}
    if whole := kept.get(_WHOLE_MACHINE):
        return dict.fromkeys(job.gpus, whole.place)
    limit = job.time_limit if job.time_limit and _borrows(job) else float("inf")
    return {uuid: keep.place for uuid in job.gpus if (keep := kept.get(uuid)) and limit > keep.lent_for}


def _keep_for(waiter: Job, place: int, kept: dict[str, _Keep], machine: Machine, may_lend: bool) -> None:
    if waiter.stalled or lacks_gpus(waiter, machine):
        return
    lent_for = waiter.backfill if may_lend and _blocked_since_arrival(waiter, kept, machine) else 0.0
    for uuid in _pool(waiter):
        keep = kept.get(uuid)
        if keep is None or lent_for < keep.lent_for:
            kept[uuid] = _Keep(keep.place if keep else place, lent_for)


def _blocked_since_arrival(waiter: Job, kept: Mapping[str, _Keep], machine: Machine) -> bool:
    """By jobs that were running when it arrived: directly, or through an earlier waiter that they block."""
    older = [claim for claim in machine.claims if claim.uptime < waiter.uptime]
    if not older or not waiter.gpus:
        return False
    behind_lenders = _barred(waiter, {uuid: keep for uuid, keep in kept.items() if keep.lent_for})
    if len(waiter.gpus) - len(behind_lenders) < waiter.count:
        return True
    return _place(waiter, machine.by_declarations()._replace(claims=older), behind_lenders).gpus is None


def _place(job: Job, machine: Machine, barred: Mapping[str, int]) -> Admission:
    if len(_pool(job)) - len(barred) < (job.count if job.gpus else 1) and barred:
        return Admission(None, (Obstacle("behind", place=min(barred.values())),))
    if not job.gpus and machine.all_lost:
        return Admission(None, (Obstacle("all_lost"),))
    if not job.gpus:
        return Admission(None, (holding(machine.claims),)) if machine.claims else Admission(())

    ranked, obstacles = [], []
    for preference, uuid in enumerate(job.gpus):
        gpu = machine.gpus.get(uuid)
        if gpu is None or uuid in barred:
            continue
        holders = machine.holders(gpu)
        if found := obstacle(job, gpu, holders, machine.busy_mib):
            obstacles.append((gpu.label, found))
        else:
            busy = outside_use(gpu, holders, machine.busy_mib)
            committed = commitment(gpu, holders) if job.shared else 0
            ranked.append((busy, gpu.used_mib is None, bool(gpu.ecc_errors), committed, preference, uuid))
    open_gpus = tuple(rank[-1] for rank in sorted(ranked))
    if len(open_gpus) >= job.count:
        return Admission(tuple(uuid for uuid in job.gpus if uuid in open_gpus[: job.count]), open=open_gpus)
    reason = _reason(job.count - len(open_gpus), bool(open_gpus), obstacles, barred)
    return Admission(None, reason, () if lacks_gpus(job, machine) else open_gpus)


def _reason(missing: int, has_some: bool, obstacles: list[tuple[str, Obstacle]], barred: Mapping[str, int]) -> Reason:
    labels: dict[Obstacle, list[str]] = {}
    for label, found in obstacles:
        labels.setdefault(found, []).append(label)
    causes = [found._replace(gpus=tuple(group)) for found, group in labels.items()]
    if barred:
        causes.append(Obstacle("kept", number=len(barred), place=min(barred.values())))
    return (*[Obstacle("short", number=missing)] * has_some, *(causes or [Obstacle("invisible")]))
