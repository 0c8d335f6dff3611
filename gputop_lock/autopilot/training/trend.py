"""Decides whether a loss is diverging: sustained growth, as opposed to noise, a spike or a restart."""

import math
from itertools import pairwise

_OPENING = 8  # the first values, which set the level that the run began at
_KEPT = 40  # values at each scale
_ZOOM = 4  # each scale averages this many values of the scale below
_FLOOR_WINDOW = 16


def _median(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


class _Scale:
    """The latest values at one resolution."""

    def __init__(self, span: int) -> None:
        self.span = span  # readings behind each value
        self.count = 0
        self.values: list[float] = []
        self.floor = math.inf  # the lowest level that the loss has held

    def add(self, value: float) -> None:
        self.count += 1
        self.values.append(value)
        del self.values[:-_KEPT]
        if self.count >= _FLOOR_WINDOW:
            self.floor = min(self.floor, _median(self.values[-_FLOOR_WINDOW:]))


class Trend:
    """Looks at the loss at several resolutions, so that a line a step and a line an epoch are judged alike."""

    def __init__(self) -> None:
        self._opening: list[float] = []
        self._scales = [_Scale(1)]
        self._signed = False
        self._alarm: tuple[_Scale, float] | None = None  # the scale that saw the rise, and the level that ends it
        self.rose_from = 0.0

    @property
    def diverging(self) -> bool:
        return self._alarm is not None

    def add(self, value: float) -> None:
        value = max(-1e100, min(value, 1e100))  # leaves room for sums and ratios
        self._signed |= value < 0
        if len(self._opening) < _OPENING:
            self._opening.append(value)
        for scale in self._scales:
            scale.add(value)
            self._judge(scale)
            if scale.count % _ZOOM:
                break
            value = sum(scale.values[-_ZOOM:]) / _ZOOM
            if scale is self._scales[-1]:
                self._scales.append(_Scale(scale.span * _ZOOM))

    def _judge(self, scale: _Scale) -> None:
        if self._alarm:
            seen_at, calm = self._alarm
            if scale is seen_at and _median(scale.values[-8:]) < calm and max(scale.values[-3:]) < calm:
                self._alarm = None
                for each in self._scales:  # coarser scales would see the old rise again
                    del each.values[:-1]
            return
        if len(scale.values) < _OPENING:
            return
        start = _median(self._opening)
        floor = min(scale.floor, start)
        # Ratios mean nothing around zero, so such a loss is measured from well below its floor.
        shift = 3 * max(start - floor, *map(abs, self._opening)) - floor if self._signed or start <= 0 else 0.0
        base = max(floor + shift, (start + shift) / 1000)
        if base <= 0 or scale.values[-1] + shift < 2 * base or self._is_a_sum():
            return
        heights = [math.log2(max((value + shift) / base, 1e-3)) for value in scale.values]
        start_height = math.log2(max(start + shift, self._opening[0] + shift) / base)
        if _diverges(heights, start_height, scale.count):
            self._alarm = scale, (_median(scale.values[-5:]) + shift) / 1.5 - shift
            self.rose_from = floor

    def _is_a_sum(self) -> bool:
        """Some scripts print the epoch's running total, which grows by about its first value on every line."""
        first = self._opening[0]
        return all(0.4 * first < later - earlier < 1.5 * first for earlier, later in pairwise(self._opening))


def _diverges(heights: list[float], start: float, count: int) -> bool:
    """Heights are doublings above the floor; `start` is the height of the run's beginning."""
    noise = _median([abs(later - earlier) for earlier, later in pairwise(heights)])
    latest = _median(heights[-3:])
    if latest < 4 * noise:
        return False
    for size in (2, 3, 6, 10):
        if len(heights) < 4 * size:
            break
        window = heights[-4 * size :]
        levels = [_median(window[at : at + size]) for at in range(0, 4 * size, size)]
        # The shorter the evidence, alone or beside the whole run, the higher the loss has to be.
        if size < 6:
            needed = max(start + 2, 6 * noise)
        elif count > 60 * size:
            needed = start + 1
        else:
            needed = start - (3 if size == 6 else 7)
        needed = max(needed, 4 * noise, 1 if start > 0.5 else 1.7)
        if min(levels[-1], latest) >= needed and latest >= levels[2] and _climbs(levels, noise):
            return True
        if size == 10 and min(levels) >= max(needed, start - 0.75) and _stays(levels, noise):
            return True
    return False


def _climbs(levels: list[float], noise: float) -> bool:
    """A spike gains its height at once. A climb gains some in each quarter of the window."""
    gains = [later - earlier for earlier, later in pairwise(levels)]
    return min(gains) > max(0.04, sum(gains) / 12) and sum(gains) > 2 * noise


def _stays(levels: list[float], noise: float) -> bool:
    """A run that blew up and stays up, unlike a new fold or stage, which falls again."""
    return levels[-1] >= max(levels[:2]) - max(0.02, noise / 4)
