"""Which stretch of time the timeline covers, and its axis."""

import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gputop_lock.render.dashboard.clock import spelled

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (10, 20, 30, 40, *(_MINUTE * each for each in (1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 45)))
_STEPS += tuple(_HOUR * each for each in (1, 1.5, 2, 3, 4, 6, 12, 24))
_TICKS = (*(_MINUTE * each for each in (1, 2, 5, 10, 15, 30)), *(_HOUR * each for each in (1, 2, 3, 6, 12, 24, 48)))
_CELLS_A_TICK = 11
_TITLE_CELLS = 11  # the past has at least these, so that "now" stands clear of the pane's title
# A moment this many times further off than the middle one would squeeze all others into a few cells.
_OUTLYING = 8


class Scale(NamedTuple):
    """Cells are fixed slices of the clock, so the picture keeps still until it moves on by a whole cell."""

    step: float  # seconds in a cell
    slot: int  # the number of the slice that is now
    now: int  # its cell
    width: int

    def cell(self, at: float) -> int:
        """The cell of a moment; -1 or `width` for one beyond the edges."""
        return int(max(-1, min(self.width, at / self.step - self.slot + self.now)) // 1)

    def time(self, cell: int) -> float:
        return (self.slot + cell - self.now) * self.step


def horizon(of_jobs: Iterable[float], of_bookings: Iterable[float]) -> float | None:
    """Seconds to look ahead, so that most of the moments that are so many seconds away are in sight.

    Bookings are often days away, so they decide what is far only where no job does.
    """
    jobs, bookings = (sorted(wait for wait in waits if 0 < wait < 7 * _DAY) for waits in (of_jobs, of_bookings))
    if not (deciding := jobs or bookings):
        return None
    furthest = _OUTLYING * max(deciding[len(deciding) // 2], 2 * _MINUTE)
    return 1.1 * max(wait for wait in (*jobs, *bookings) if wait <= furthest)


def scale_for(now: float, ahead: float | None, age: float, width: int) -> Scale:
    """The finest on which so many seconds `ahead` fit. With nothing known there, `age` seconds of the past do."""
    past = width * 2 // 3 if ahead is None else min(width // 2, max(_TITLE_CELLS, width * 3 // 10))
    least = min(_DAY, max(age, 10 * _MINUTE)) / past if ahead is None else ahead / max(1, width - past - 1)
    step = next((step for step in _STEPS if step >= least), _STEPS[-1])
    return Scale(step, int(now // step), past, width)


@lru_cache(maxsize=4)
def axis(scale: Scale) -> list[tuple[int, str]]:
    """Round times of the clock, each with the cell at which it begins."""
    every = int(next((tick for tick in _TICKS if tick >= _CELLS_A_TICK * scale.step), 7 * _DAY))
    start, end = int(scale.time(0)), int(scale.time(scale.width))
    zone = time.localtime(start).tm_gmtoff
    labels = [(scale.now - 1, "now")]
    for at in range(start - (start + zone) % every + every, end, every):
        label = spelled(at, "%H:%M" if (at + zone) % _DAY else "%a %d")
        if abs((cell := scale.cell(at)) - scale.now) > 7:
            labels.append((cell - 2, label))
    return sorted(label for label in labels if label[0] > 0)
