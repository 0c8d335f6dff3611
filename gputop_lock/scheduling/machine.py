"""All that admission needs to know, gathered in one way for waiters, batches, the hook and every display."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.model import Gpu, Job, Snapshot


class Machine(NamedTuple):
    gpus: Mapping[str, Gpu]  # by UUID, each process marked with its job
    claims: Sequence[Job]
    busy_mib: int
    all_lost: bool = False  # matters where it is one slot, with no cards to say so
    queue: Sequence[Job] = ()  # in order

    def holders(self, gpu: Gpu) -> list[Job]:
        return [claim for claim in self.claims if claim.covers(gpu)]

    def by_declarations(self) -> "Machine":
        """The machine without its readings. What does not fit here can't fit with them."""
        return self._replace(gpus={uuid: gpu.without_readings() for uuid, gpu in self.gpus.items()})


def gather(
    gpus: Iterable[Gpu], holders: Sequence[Job], waiters: Iterable[Job], busy_mib: int, all_lost: bool = False
) -> Machine:
    """Leaves out the waiters that have started since they were listed."""
    started = {job.id for job in holders if job.kind not in ("plugin", "flock")}  # those go by a pid, which can do both
    # The plugin's waiters are no part of our order until they block on `lock`, which is when a plain flock shows.
    queue = [job._replace(stalled=True) if job.kind == "plugin" else job for job in waiters if job.id not in started]
    return Machine({gpu.uuid: gpu for gpu in gpus if not gpu.split}, holders, busy_mib, all_lost, queue)


def machine_of(snapshot: Snapshot, busy_mib: int) -> Machine:
    """Gathers from a Snapshot. Readings that the driver can no longer confirm play no part."""
    machine = gather(snapshot.gpus, snapshot.running, snapshot.waiting, busy_mib, snapshot.driver.lost)
    return machine if snapshot.driver.state == "ok" else machine.by_declarations()
