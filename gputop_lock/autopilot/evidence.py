"""What the rules may ask of a Snapshot and its history."""

from collections.abc import Callable, Iterator, Sequence

from gputop_lock.autopilot.advice import ADVICE
from gputop_lock.model import Alert, Gpu, GpuSample, Job, Snapshot
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.text import cut
from gputop_lock.units import format_duration, format_span

_LONGEST_GAP_SECONDS = 20.0  # beyond this, nobody knows what the GPU did


class Evidence:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.now = snapshot, snapshot.at
        last = snapshot.history[-1] if snapshot.history else None
        self._standing = last.alerts if last and self.now - last.at < _LONGEST_GAP_SECONDS else {}

    def passes(self, value: float | None, threshold: float, slack: float, key: str, severity: int) -> bool:
        """With hysteresis, which rests on the shared history so that every viewer agrees."""
        return value is not None and value >= threshold - (slack if self.stands(key, severity) else 0)

    def stands(self, key: str, severity: int = 1) -> bool:
        return self._standing.get(key, 0) >= severity

    def past(self, gpu: Gpu, seconds: float) -> Iterator[tuple[float, GpuSample]]:
        """Each sample with its age, newest first, as far back as there is no gap."""
        reached = self.now
        for sample in reversed(self.snapshot.history):
            if self.now - sample.at > seconds or reached - sample.at > _LONGEST_GAP_SECONDS:
                return
            if (each := sample.gpus.get(gpu.label)) and each.total_mib is not None and sample.at <= self.now:
                reached = sample.at
                yield self.now - sample.at, each

    def lasted(self, gpu: Gpu, holds: Callable[[GpuSample], bool]) -> float:
        """For how long something that is true now has been."""
        longest = 0.0
        for age, sample in self.past(gpu, float("inf")):
            if not holds(sample):
                break
            longest = age
        return longest


def alert(
    kind: str, severity: int, message: str, gpu: Gpu | None, job: Job | None, key: str, advice: str = ""
) -> Alert:
    return Alert(
        kind, severity, message, ADVICE[advice or kind], gpu.index if gpu else None, job.id if job else None, key
    )


def named(job: Job) -> str:
    return f"{cut(job.title, 40)} ({job.user})"


def how_long(seconds: float) -> str:
    """The history tells no more than its own span."""
    return f"over {format_span(SPAN_SECONDS)}" if seconds >= SPAN_SECONDS else format_duration(seconds)


def listed(gpus: Sequence[Gpu]) -> str:
    return f"GPU {','.join(gpu.label for gpu in gpus)}"
