"""What the rules may ask of a Snapshot and its history."""

from collections.abc import Callable, Sequence

from gputop_lock.autopilot.advice import ADVICE
from gputop_lock.base.text import cut
from gputop_lock.base.titles import short_command
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.config import AlertSettings
from gputop_lock.model import Alert, Gpu, GpuProcess, GpuSample, Job, Sample, Snapshot
from gputop_lock.records.history import SPAN_SECONDS

LONGEST_GAP_SECONDS = 20.0  # beyond this, nobody knows what the GPU did


class Evidence:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.now = snapshot, snapshot.at
        last = snapshot.history[-1] if snapshot.history else None
        self._standing = last.alerts if last and self.now - last.at < LONGEST_GAP_SECONDS else {}
        self._means: dict[tuple[str, float], float] = {}
        self._windows: dict[float, list[Sample]] = {}
        self._pasts: dict[tuple[str, float], list[GpuSample]] = {}
        self._gpus: dict[tuple[str, ...], list[Gpu]] = {}

    def gpus_of(self, job: Job) -> list[Gpu]:
        if job.gpus not in self._gpus:
            self._gpus[job.gpus] = self.snapshot.gpus_of(job)
        return self._gpus[job.gpus]

    def passes(self, value: float | None, threshold: float, slack: float, key: str, severity: int) -> bool:
        """With hysteresis, which rests on the shared history so that every viewer agrees."""
        if value is None or value < threshold - slack:
            return False
        return value >= threshold or self.stands(key, severity)

    def stands(self, key: str, severity: int = 1) -> bool:
        return self._standing.get(key, 0) >= severity

    def past(self, gpu: Gpu, seconds: float) -> list[GpuSample]:
        """Newest first, as far back as the history has no gap."""
        label = gpu.label
        if (past := self._pasts.get((label, seconds))) is None:
            past = [each for sample in self._window(seconds) if (each := sample.gpus.get(label)) and each.total_mib]
            self._pasts[label, seconds] = past
        return past

    def covers(self, gpu: Gpu, seconds: float) -> float:
        """The age of the oldest sample in `past`."""
        for sample in reversed(self._window(seconds)):
            if (each := sample.gpus.get(gpu.label)) and each.total_mib:
                return self.now - sample.at
        return 0.0

    def _window(self, seconds: float) -> list[Sample]:
        if seconds not in self._windows:
            window, reached = self._windows.setdefault(seconds, []), self.now
            for sample in reversed(self.snapshot.history):
                if self.now - sample.at > seconds or reached - sample.at > LONGEST_GAP_SECONDS:
                    break
                if sample.at <= self.now:
                    window.append(sample)
                    reached = sample.at
        return self._windows[seconds]

    def mean_util(self, gpu: Gpu, seconds: float) -> float | None:
        if gpu.util is not None and (gpu.uuid, seconds) not in self._means:  # every job on the GPU asks
            utils = [sample.util for sample in self.past(gpu, seconds) if sample.util is not None]
            self._means[gpu.uuid, seconds] = (gpu.util + sum(utils)) / (1 + len(utils))
        return self._means.get((gpu.uuid, seconds))

    def lasted(self, gpu: Gpu, holds: Callable[[GpuSample], bool]) -> float:
        """For how long something that is true now has been, as far back as this GPU was read without a gap."""
        label, longest = gpu.label, 0.0
        for sample in reversed(self.snapshot.history):
            age = self.now - sample.at
            if age - longest > LONGEST_GAP_SECONDS:
                break
            if (each := sample.gpus.get(label)) and each.total_mib is not None and age >= 0:
                if not holds(each):
                    break
                longest = age
        return longest


def alert(
    kind: str, severity: int, message: str, gpu: Gpu | None, job: Job | None, key: str, advice: str = ""
) -> Alert:
    return Alert(
        kind, severity, message, ADVICE[advice or kind], gpu.index if gpu else None, job.id if job else None, key
    )


def called(name: str, command: str) -> str:
    """A longer command would push what is wrong out of a side pane."""
    return cut(name, 40) or short_command(command, 24)


def named(job: Job) -> str:
    return f"{called(job.name, job.cmd)} ({job.user})"


def named_process(process: GpuProcess) -> str:
    return f"{called('', process.cmd or '?')} ({process.user or '?'}, pid {process.pid})"


def how_long(seconds: float) -> str:
    """The history tells no more than its own span."""
    return f"over {format_span(SPAN_SECONDS)}" if seconds >= SPAN_SECONDS else format_duration(seconds)


def waste(idle_for: float, waiters: Sequence[Job], evidence: Evidence, limits: AlertSettings) -> tuple[int, str]:
    """The severity of leaving a GPU idle while these wait for it, and the words for that."""
    wasted = min(idle_for, evidence.now - min(each.since for each in waiters))
    count = f"{len(waiters)}{'+' * any(each.precedes_unlisted for each in waiters)}"
    return 80 if wasted >= limits.idle_critical_after else 55, f" while {count} wait{'s' * (len(waiters) == 1)}"


def listed(gpus: Sequence[Gpu]) -> str:
    return f"GPU {','.join(gpu.label for gpu in gpus)}"
