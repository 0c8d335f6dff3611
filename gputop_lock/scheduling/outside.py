"""Who uses a GPU outside the lock, for every display and for the report. Pure.

Whether that keeps a job off the GPU is another question, which `fit` answers from the job and its user's settings.
"""

from collections.abc import Sequence

from gputop_lock.model import Gpu, GpuProcess, Job
from gputop_lock.scheduling.fit import WORKING_PERCENT, is_worked_unlisted, outsiders

# Below this, memory is a display server or a context that does nothing. It is not the `busy_memory` setting, or a
# user's hours in the report would depend on who took the sample.
OUTSIDE_MIB = 1024


def outside_processes(gpu: Gpu, holders: Sequence[Job]) -> list[GpuProcess]:
    """Lists those that together have more than OUTSIDE_MIB on the GPU, or that keep it busy while no job holds it.

    Where no job holds it and the driver tells no size at all, they may have any amount, and so they count.
    """
    computing = [process for process in gpu.processes if process.compute]
    is_unmeasured = gpu.used_mib is None and any(process.used_mib is None for process in computing)
    if not holders and (is_unmeasured or (gpu.util or 0) >= WORKING_PERCENT):
        return computing
    return outsiders(gpu, holders, OUTSIDE_MIB)


def is_used_outside(gpu: Gpu, holders: Sequence[Job]) -> bool:
    """Whether no job holds the GPU and yet it is in use, be it by a process that the driver does not list."""
    return not holders and (bool(outside_processes(gpu, ())) or is_worked_unlisted(gpu, OUTSIDE_MIB))


def outside_uids(gpu: Gpu, holders: Sequence[Job]) -> list[int | None]:
    """Lists whose use it is. None stands for a user who can't be told from here."""
    sizes: dict[int | None, int] = {}
    for process in outside_processes(gpu, holders):
        sizes[process.uid] = sizes.get(process.uid, 0) + (process.used_mib or 0)
    if not sizes:
        return [None] * is_used_outside(gpu, holders)
    # Without those who merely have a context open beside a large user.
    return [uid for uid, mib in sizes.items() if mib > OUTSIDE_MIB] or list(sizes)
