"""All that the scheduler needs to know, gathered in one way for waiters, batches, the hook and every display."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.model import Booking, Gpu, Job, Snapshot
from gputop_lock.scheduling.past import Past
from gputop_lock.scheduling.policy import Policy

_NO_PAST = Past()


class Terms(NamedTuple):
    """The time, and what the records say."""

    now: float = 0.0
    uptime: float = 0.0
    policy: Policy = Policy()
    past_of: Callable[[int | None], Past] = lambda _uid: _NO_PAST  # so that only those who matter are looked up
    drains: Mapping[str, str] = {}  # the reason, by UUID
    bookings: Sequence[Booking] = ()

    def age(self, job: Job) -> float:
        """For how long it has run or waited."""
        return max(0.0, self.uptime - job.uptime)

    def drained(self, gpu: Gpu) -> Gpu:
        reason = self.drains.get(gpu.uuid)
        return gpu if reason == gpu.drain else gpu._replace(drain=reason)


class Machine(NamedTuple):
    gpus: Mapping[str, Gpu]  # by UUID, each process marked with its job
    claims: Sequence[Job]
    busy_mib: int
    all_lost: bool = False  # matters where it is one slot, with no cards to say so
    queue: Sequence[Job] = ()  # in the order of the tickets' names
    terms: Terms = Terms()
    measured: bool = True  # False where the driver was not asked

    def holders(self, gpu: Gpu) -> list[Job]:
        uuid = gpu.uuid
        return [claim for claim in self.claims if uuid in claim.gpus or not claim.gpus]

    def by_declarations(self) -> "Machine":
        """The machine without its readings. What does not fit here can't fit with them."""
        return self._replace(gpus={uuid: gpu.without_readings() for uuid, gpu in self.gpus.items()}, measured=False)

    def without(self, ids: Collection[str]) -> "Machine":
        """The machine once these jobs have gone, with their processes."""
        gone = [claim for claim in self.claims if claim.id in ids]
        if not gone:
            return self
        left = {uuid: _without(gpu, ids) for uuid, gpu in self.gpus.items() if any(each.covers(gpu) for each in gone)}
        return self._replace(gpus={**self.gpus, **left}, claims=[each for each in self.claims if each.id not in ids])

    def with_started(self, job: Job, gpus: tuple[str, ...], passes: tuple[str, ...] = ()) -> "Machine":
        return self._replace(claims=[*self.claims, self.as_holder(job, gpus, passes)])

    def as_holder(self, job: Job, gpus: tuple[str, ...], passes: tuple[str, ...]) -> Job:
        """The waiter as it is when it starts now."""
        terms, totals = self.terms, [self.gpus[uuid].total_mib or 0 for uuid in gpus]
        portion = (
            round(min(1.0, max(0.1, job.need_mib / min(totals))), 3) if job.shared and totals and all(totals) else 1
        )
        return job._replace(
            gpus=gpus,
            passes=passes,
            portion=portion,
            since=terms.now,
            uptime=terms.uptime,
            waited=terms.age(job),
            time_limit=job.time_limit if job.legacy else terms.policy.limit_of(job),
            blocked=False,
        )


def _without(gpu: Gpu, ids: Collection[str]) -> Gpu:
    if gpu.used_mib is None or gpu.free_mib is None or any(each.used_mib is None for each in gpu.processes):
        return gpu.without_readings()
    freed = sum(map(gpu.used_by, ids))
    processes = tuple(each for each in gpu.processes if each.job not in ids)
    return gpu._replace(used_mib=gpu.used_mib - freed, free_mib=gpu.free_mib + freed, util=0, processes=processes)


def gather(
    gpus: Iterable[Gpu],
    holders: Sequence[Job],
    waiters: Iterable[Job],
    busy_mib: int,
    terms: Terms,
    all_lost: bool = False,
) -> Machine:
    """Builds a Machine, without the waiters that have started since they were listed."""
    # The others go by a pid, which can do both.
    started = {(job.uid, job.id) for job in holders if job.kind not in ("plugin", "flock")}
    # The plugin's waiters are no part of our order until they block on `lock`, which is when a plain flock shows.
    queue = [
        job._replace(stalled=True) if job.kind == "plugin" or (job.delay and not job.stalled) else job
        for job in waiters
        if (job.uid, job.id) not in started and (None, job.id) not in started
    ]
    usable = {gpu.uuid: terms.drained(gpu) for gpu in gpus if not gpu.split}
    return Machine(usable, holders, busy_mib, all_lost, queue, terms)


def machine_of(snapshot: Snapshot, busy_mib: int, terms: Terms) -> Machine:
    """Gathers from a Snapshot. Readings that the driver can no longer confirm play no part."""
    queue = sorted(snapshot.waiting, key=lambda job: job.turn)
    machine = gather(snapshot.gpus, snapshot.running, queue, busy_mib, terms, snapshot.driver.lost)
    return machine if snapshot.driver.state == "ok" else machine.by_declarations()
