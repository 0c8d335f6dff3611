"""When a run and its grants are expected to end, and whether a grant has time for another task. Pure."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_FEWEST_DURATIONS = 2
_WIDEST_SPREAD = 0.3  # of the mean, as a standard deviation
_OVERRUN = 1.5  # times the usual length, after which a task is plainly not a usual one
_MARGIN = 1.25  # times the longest task so far
_LAST_PART = 0.1  # of a grant's limit, in which it starts nothing


class Durations(NamedTuple):
    """How long tasks have taken."""

    number: int = 0
    total: float = 0.0
    squares: float = 0.0

    def plus(self, seconds: float) -> "Durations":
        return Durations(self.number + 1, self.total + seconds, self.squares + seconds**2)

    @property
    def mean(self) -> float | None:
        return self.total / self.number if self.number else None

    @property
    def usual(self) -> float | None:
        """Their mean, if they are alike enough for it to say something of the next."""
        if self.number < _FEWEST_DURATIONS or not (mean := self.mean):
            return None
        variance = max(0.0, self.squares - self.number * mean**2) / (self.number - 1)
        return mean if math.sqrt(variance) <= _WIDEST_SPREAD * mean else None


class Outlook(NamedTuple):
    """How far a whole run has come."""

    done: int = 0  # failed ones included
    failed: int = 0
    total: int = 0
    running: int = 0
    usual: float | None = None  # seconds for one task
    ends_at: float | None = None


def has_overrun(age: float, usual: float) -> bool:
    return age > _OVERRUN * usual


def grant_ends_at(
    run: Outlook, now: float, task_began: float, task_ends_at: float | None, room: int, seconds_left: float = math.inf
) -> float | None:
    """`task_ends_at` is by the present task's own progress. `room` is how many more tasks the grant may take."""
    unstarted = max(0, run.total - run.done - run.running)
    further = min(room, math.ceil(unstarted / max(1, run.running)))
    if task_ends_at is None and run.usual and not has_overrun(now - task_began, run.usual):
        task_ends_at = max(now, task_began + run.usual)
    if task_ends_at is None or not further:
        return task_ends_at
    if not run.usual:
        return None
    fitting = (now + seconds_left - task_ends_at) / run.usual - (_MARGIN - 1)  # as `has_time_for_more` will find
    return task_ends_at + math.floor(min(further, max(0.0, fitting))) * run.usual


def has_time_for_more(seconds_left: float, limit: float, so_far: Sequence[float]) -> bool:
    """Whether a grant with that limit should start another task, after those that took `so_far`."""
    return seconds_left > max(_LAST_PART * limit, _MARGIN * max(so_far, default=0.0))
