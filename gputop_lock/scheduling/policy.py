"""The rules that a server's admin has set, and what they mean for one job. Pure."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gputop_lock.base.text import index_ranges
from gputop_lock.base.units import format_span
from gputop_lock.errors import UsageError
from gputop_lock.model import Gpu, Job, Obstacle


class Policy(NamedTuple):
    """As it stands here, there is fair share and no limit."""

    half_life: float = 86400.0
    max_gpus_per_user: int | None = None
    max_time: float | None = None
    admins: tuple[int, ...] = ()  # uids, beside root and the records folder's owner
    shares: Mapping[int, float] = {}  # by uid
    short_devices: tuple[str, ...] = ()  # indexes, or the starts of UUIDs
    short_time: float = 1800.0

    def limit_of(self, job: Job) -> float | None:
        return job.time_limit or self.max_time

    def is_for_short_jobs(self, gpu: Gpu) -> bool:
        return bool(self.short_devices) and any(
            gpu.uuid.lower().startswith(name.lower()) if "-" in name else name in (gpu.label, str(gpu.index))
            for name in self.short_devices
        )

    def bars(self, job: Job, gpu: Gpu) -> bool:
        """Whether the card is kept for shorter jobs than this."""
        if not self.short_devices or job.preemptible or (self.limit_of(job) or float("inf")) <= self.short_time:
            return False
        return self.is_for_short_jobs(gpu)

    def objection(self, job: Job, gpus: Iterable[Gpu]) -> Obstacle | None:
        """Why the job could not start even on an empty machine."""
        if self.max_time and (job.time_limit or 0) > self.max_time:
            return Obstacle("max_time", seconds=self.max_time)
        if self.max_gpus_per_user and job.count > self.max_gpus_per_user and not job.preemptible:
            return Obstacle("max_gpus", number=self.max_gpus_per_user)
        if not self.short_devices:
            return None
        barred = tuple(gpu.label for gpu in gpus if self.bars(job, gpu) and gpu.uuid in job.gpus)
        if barred and len(job.gpus) - len(barred) < job.count:
            return Obstacle("for_short", barred, seconds=self.short_time)
        return None

    def require(self, job: Job, gpus: Iterable[Gpu]) -> None:
        """Refuses a request that the policy could never grant."""
        if (found := self.objection(job, gpus)) is None:
            return
        span = format_span(found.seconds)
        if found.kind == "max_time":
            raise UsageError(f"the policy's max_time is {span}, so --time can't be {format_span(job.time_limit or 0)}")
        if found.kind == "max_gpus":
            raise UsageError(
                f"the policy's max_gpus_per_user is {found.number}; only a --preemptible job may have more"
            )
        where = f"GPU {index_ranges(found.gpus)}"
        raise UsageError(f"the policy keeps {where} for short jobs: give --time {span} or less, or --preemptible")
