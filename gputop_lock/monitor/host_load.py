"""How busy the host is, and how much of its CPU and RAM each job takes."""

import os
import time
from collections.abc import Iterable

from gputop_lock.base import procfs
from gputop_lock.model import Snapshot

# Walking every job's processes may take this share of a core. Within these bounds, the pause follows from its cost.
_SHARE_OF_A_CORE = 0.0003
_SHORTEST_PAUSE, _LONGEST_PAUSE = 3.0, 12.0
_TICKS_A_SECOND, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class HostLoad:
    """Measures the host's load, for one thread. It remembers the last look, from which CPU use is counted."""

    def __init__(self) -> None:
        self._host_ticks = _host_ticks()
        self._job_ticks: dict[str, int] = {}
        self._looked_at, self._pause = time.monotonic(), 0.0
        self._cpu: dict[str, float] = {}
        self._ram: dict[str, int] = {}
        self._load_average = _load_average()
        self._swap: tuple[int | None, int | None] = None, None

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        """Adds the host's CPU and RAM now, and the rest as of the last look. The demo's jobs bring their own."""
        (busy_before, all_before), (busy, everything) = self._host_ticks, _host_ticks()
        self._host_ticks = busy, everything
        total, available = procfs.host_memory()
        return snapshot._replace(
            cpu_percent=100 * (busy - busy_before) / (everything - all_before) if everything > all_before else None,
            ram_used_mib=total - available,
            ram_total_mib=total,
            load_average=self._load_average,
            swap_used_mib=self._swap[0],
            swap_total_mib=self._swap[1],
            job_cpu_percent=snapshot.job_cpu_percent or self._cpu,
            job_ram_mib=snapshot.job_ram_mib or self._ram,
        )

    def look_if_due(self, snapshot: Snapshot) -> None:
        """Reads the load average, the swap, and the processes of each job and of each GPU process outside the lock."""
        now, began = time.monotonic(), time.thread_time()
        if (seconds := now - self._looked_at) < self._pause:
            return
        uses = {key: use for key, roots in _roots(snapshot).items() if (use := _use_of(_family(roots)))}
        # A process that leaves the family takes its ticks along, so there is no figure for that stretch.
        spent = {key: ticks - self._job_ticks.get(key, ticks + 1) for key, (ticks, _) in uses.items()}
        self._cpu = {key: 100 * ticks / _TICKS_A_SECOND / seconds for key, ticks in spent.items() if ticks >= 0}
        self._ram = {key: mib for key, (_, mib) in uses.items()}
        self._load_average, self._swap, first = _load_average(), _swap(), not self._job_ticks
        self._job_ticks, self._looked_at = {key: ticks for key, (ticks, _) in uses.items()}, now
        affordable = (time.thread_time() - began) / _SHARE_OF_A_CORE
        self._pause = 0.9 if first else min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, affordable))


def _host_ticks() -> tuple[int, int]:
    """Busy, and all."""
    ticks = [int(word) for word in procfs.read("stat", 256).split()[1:9]]
    return sum(ticks) - sum(ticks[3:5]), sum(ticks)


def _load_average() -> float | None:
    return float(words[0]) if (words := procfs.read("loadavg", 16).split()) else None


def _swap() -> tuple[int | None, int | None]:
    """Used and total MiB."""
    words = procfs.read("meminfo", 2048).split()
    if b"SwapFree:" not in words:
        return None, None
    total, free = (int(words[words.index(name) + 1]) >> 10 for name in (b"SwapTotal:", b"SwapFree:"))
    return max(0, total - free), total


def _roots(snapshot: Snapshot) -> dict[str, list[int]]:
    """Pids by job id, or by the pid of a process outside any job. Those of another container mean nothing here."""
    roots = {job.id: [job.pid] for job in snapshot.running if job.pid and not job.contained and job.kind != "reserve"}
    for gpu in snapshot.gpus:
        for process in gpu.processes:
            if process.uid is not None:
                roots.setdefault(process.job or str(process.pid), []).append(process.pid)
    return roots


def _family(roots: Iterable[int]) -> set[int]:
    family: set[int] = set()
    for root in roots:
        if root not in family:
            family.update([root], (each.pid for each in procfs.descendants(root)))
    return family


def _use_of(pids: Iterable[int]) -> tuple[int, int] | None:
    """Clock ticks so far, with those of children that have ended, and MiB of RAM. None if no process can be read."""
    ticks, own_pages, mapped_pages = 0, [], []
    for pid in pids:
        times = procfs.read(f"{pid}/stat", 2048).rpartition(b")")[2].split(maxsplit=15)[11:15]
        sizes = procfs.read(f"{pid}/statm", 128).split()
        if times and len(sizes) > 2:
            ticks += sum(map(int, times))
            own_pages.append(int(sizes[1]) - int(sizes[2]))
            mapped_pages.append(int(sizes[2]))
    # Workers map the same libraries as their parent, so those count once.
    return (ticks, max(0, sum(own_pages) + max(mapped_pages)) * _PAGE_BYTES >> 20) if own_pages else None
