"""Brings a Snapshot's GPU readings up to date, which costs a fraction of reading all its jobs again."""

from gputop_lock.gpu.source import Reading
from gputop_lock.model import Gpu, Snapshot


def with_readings(snapshot: Snapshot, reading: Reading, at: float) -> Snapshot | None:
    """None if more than figures have changed, such as the processes: then all has to be read anew."""
    if (snapshot.driver.state, reading.driver.state, reading.fresh) != ("ok", "ok", True):
        return None
    if [*map(_identity, reading.gpus)] != [*map(_identity, snapshot.gpus)]:
        return None
    return snapshot._replace(at=at, driver=reading.driver, gpus=tuple(map(_attributed, reading.gpus, snapshot.gpus)))


def _identity(gpu: Gpu) -> object:
    return gpu.uuid, gpu.withheld, gpu.split, [process.pid for process in gpu.processes]


def _attributed(new: Gpu, old: Gpu) -> Gpu:
    """The new reading, with what the driver does not know."""
    processes = tuple(
        was
        if (was.used_mib, was.util) == (now.used_mib, now.util)
        else was._replace(used_mib=now.used_mib, util=now.util)
        for now, was in zip(new.processes, old.processes, strict=True)
    )
    return new._replace(processes=processes, drain=old.drain)
