"""Puts an owner and a command to the pids that the driver lists."""

from functools import lru_cache

from gputop_lock.base import procfs
from gputop_lock.base.text import clean
from gputop_lock.gpu.calls import Listed
from gputop_lock.model import GpuProcess


def identified(computing: Listed, drawing: Listed) -> tuple[GpuProcess, ...]:
    """Identifies the listed processes, in order of pid. One can be in several lists, with the same memory."""
    sizes: dict[int, int | None] = {}
    for pid, size in computing + drawing:
        sizes[pid] = sizes.get(pid) if size is None else max(size, sizes.get(pid) or 0)
    computes = {pid for pid, _ in computing}
    return tuple(_identify(pid, sizes[pid], pid in computes) for pid in sorted(sizes))


def _identify(pid: int, used_mib: int | None, compute: bool) -> GpuProcess:
    local = procfs.process(pid)
    # In a container the driver may list the host's pids, so a matching number alone proves nothing.
    if local is None or (procfs.in_container() and not procfs.has_gpu_open(pid)):
        return GpuProcess(pid, used_mib, compute)
    uid, cmd = _owner_and_command(pid, local.started, local.name)
    return GpuProcess(pid, used_mib, compute, uid, procfs.user_name(uid), cmd, local.started)


@lru_cache(maxsize=1024)
def _owner_and_command(pid: int, _started: int, name: str) -> tuple[int | None, str]:
    return procfs.owner(pid), procfs.command(pid) or clean(name)
