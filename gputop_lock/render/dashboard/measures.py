"""What a chart can show of a GPU: its memory or its utilisation."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.model import GpuSample
from gputop_lock.render.dashboard.view import PaneName


class Level(NamedTuple):
    """One column of a chart."""

    amount: int
    total: int | None
    jobs: Mapping[str, int]  # their parts of `amount`


class Measure(NamedTuple):
    pane: PaneName
    level: Callable[[Sequence[GpuSample]], Level | None]  # of the samples in one slice of time


def largest(jobs: Mapping[str, int]) -> str | None:
    """The job that has most of a GPU's memory. The driver seldom says whose its utilisation is, so it goes for that."""
    return max(jobs, key=jobs.__getitem__, default=None)


def _fullest(samples: Sequence[GpuSample]) -> Level | None:
    """The sample with the most memory in use, so that short peaks survive."""
    read = [sample for sample in samples if sample.used_mib is not None]
    fullest = max(reversed(read), key=lambda sample: sample.used_mib or 0, default=None)
    return fullest and Level(fullest.used_mib or 0, fullest.total_mib, fullest.jobs)


def _mean_utilisation(samples: Sequence[GpuSample]) -> Level | None:
    """The mean of the samples, so that short stalls survive as dips."""
    if not (utils := [sample.util for sample in samples if sample.util is not None]):
        return None
    mean, job = min(100, round(sum(utils) / len(utils))), largest(samples[-1].jobs) or largest(samples[0].jobs)
    return Level(mean, 100, {job: mean} if job else {})


MEMORY = Measure("charts", _fullest)
UTILISATION = Measure("utilisation", _mean_utilisation)
