"""How well one job has used its GPUs so far."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.autopilot.evidence import LONGEST_GAP_SECONDS
from gputop_lock.model import Gpu, Job


class Usage(NamedTuple):
    peak_mib: int | None = None  # on its fullest GPU
    util_sum: float = 0.0
    util_count: int = 0
    idle_seconds: float | None = None  # with all of its GPUs at 0%
    read_at: float | None = None

    @property
    def mean_util(self) -> float | None:
        return self.util_sum / self.util_count if self.util_count else None

    def after(self, gpus: Sequence[Gpu], job: Job, now: float) -> "Usage":
        """With one more reading. `now` is on the clock of `job.uptime`."""
        sizes = [size for size in (self.peak_mib, *(_memory(gpu, job) for gpu in gpus)) if size]
        utils = [gpu.util for gpu in gpus if gpu.util is not None]
        step = min(LONGEST_GAP_SECONDS, now - (self.read_at or job.uptime))
        idle = (self.idle_seconds or 0.0) + (0.0 if any(utils) else step) if utils else self.idle_seconds
        return Usage(max(sizes, default=None), self.util_sum + sum(utils), self.util_count + len(utils), idle, now)


def _memory(gpu: Gpu, job: Job) -> int | None:
    if any(process.used_mib is None for process in gpu.processes):
        return None if job.shared else gpu.used_mib
    return gpu.used_by(job.id)
