"""How far a manifest or a sweep has come, in one line."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.text import cut
from gputop_lock.base.units import format_duration

_BAR_CELLS = 24


class Standing(NamedTuple):
    noun: str
    total: int
    over: int
    failed: int
    running: int
    seconds_left: float | None
    held_up: str  # why the next batch can't start


def seconds_left(unfinished: int, ages: Sequence[float], usual: float) -> float | None:
    """If tasks go on taking the `usual` time, as many at once as now. `ages` are those of the running ones."""
    if not ages:
        return None
    remainders = [max(0.0, usual - age) for age in ages]
    return max(*remainders, (sum(remainders) + (unfinished - len(ages)) * usual) / len(ages))


def progress_words(standing: Standing) -> str:
    parts = [
        f"{standing.over:,}/{standing.total:,} {standing.noun}s",
        f"{standing.running} running" if standing.running else "",
        f"{standing.failed:,} failed" if standing.failed else "",
        "" if standing.seconds_left is None else f"about {format_duration(standing.seconds_left + 0.999)} left",
        f"waiting: {standing.held_up}" if standing.held_up else "",
    ]
    return " · ".join(filter(None, parts))


def progress_bar(standing: Standing, width: int) -> str:
    cells = min(_BAR_CELLS, width // 4)
    full = cells * standing.over // max(1, standing.total)
    return cut(f"{'█' * full}{'░' * (cells - full)} {progress_words(standing)}", width)
