"""Decides whether a loss is diverging: sustained growth, as opposed to noise, a spike or a restart."""

import math
from functools import partial
from itertools import accumulate, pairwise

_OPENING = 8  # the first values, which set the level that the run began at
_WINDOW = 40  # the most values of one scale that a rise is looked for in
_KEPT = 120  # values at each scale, which show how far the loss wanders by chance
_ZOOM = 4  # each scale averages this many values of the scale below
_FLOOR_WINDOW = 16
_FEW = 40
_LONG = 600  # values, beside which any window is short evidence
_HUGE = 1e100  # leaves room for sums and ratios
_GENTLE = 0.8  # doublings: the least rise that is ever reported


def _median(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _gains(values: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(values)]


def _noise(heights: list[float]) -> float:
    return _median(list(map(abs, _gains(heights))))


class _Scale:
    """The latest values at one resolution."""

    def __init__(self, unsettled: int) -> None:
        self._unsettled = unsettled  # values kept out of the floor: a running mean can begin anywhere
        self.count = 0
        self.values: list[float] = []
        self.floor = math.inf  # the lowest level that the loss has held

    def add(self, value: float) -> None:
        self.count += 1
        self.values.append(value)
        if len(self.values) > _KEPT:
            del self.values[0]
        # Only a value below the floor can take the median below it.
        if value < self.floor and len(self.values) >= _FLOOR_WINDOW and self.count >= self._unsettled + _FLOOR_WINDOW:
            self.floor = min(self.floor, _median(self.values[-_FLOOR_WINDOW:]))


class Trend:
    """Looks at the loss at several resolutions, so that a line a step and a line a minute are judged alike."""

    def __init__(self) -> None:
        self._sparse = True
        self._opening: list[float] = []
        self._start = 0.0
        self._early = 0.0  # the level late in the first window, or halfway through a shorter run
        self._far_up = 0.0  # the least value that can raise an alarm at a scale that has grown long
        self._scales = [_Scale(_OPENING)]
        self._signed = False
        self._reach = 0.0  # how far from zero the early values lie
        self._alarm: tuple[_Scale, float] | None = None  # the scale that saw the rise, and the level that ends it
        self.rose_from = 0.0

    @property
    def diverging(self) -> bool:
        return self._alarm is not None

    def add(self, value: float, sparse: bool = False) -> None:
        """`sparse` says that an epoch, or many steps, lie between this value and the one before."""
        if not 0 <= value <= _HUGE:
            self._signed |= value < 0
            value = max(-_HUGE, min(value, _HUGE))
        if self._scales[0].count <= _WINDOW:
            self._begin_with(value, sparse)
        for scale in self._scales:
            scale.add(value)
            if self._alarm:
                self._clear_if_calm(scale, *self._alarm)
            elif (value > self._far_up or scale.count <= _LONG) and len(scale.values) >= _OPENING:
                self._judge(scale)
            if scale.count % _ZOOM:
                break
            value = _mean(scale.values[-_ZOOM:])
            if scale is self._scales[-1]:
                self._scales.append(_Scale(_OPENING // _ZOOM ** len(self._scales)))

    def _begin_with(self, value: float, sparse: bool) -> None:
        self._sparse &= sparse
        if len(self._opening) < _OPENING:
            self._opening.append(value)
            self._start = _median(self._opening)
            self._far_up = self._start + 1.8 * abs(self._start)
        if self._scales[0].count < _WINDOW:
            self._reach = max(self._reach, abs(value))
            values = [*self._scales[0].values, value]
            self._early = _median(values[max(0, len(values) // 2 - 1) :][:3])
        else:
            self._early = _median(self._scales[0].values[-_FLOOR_WINDOW:])

    def _clear_if_calm(self, scale: _Scale, seen_at: _Scale, calm: float) -> None:
        if scale is seen_at and scale.values[-1] < calm and max(_median(scale.values[-8:]), *scale.values[-3:]) < calm:
            self._alarm = None
            for each in self._scales:  # coarser scales would see the old rise again
                del each.values[:-1]

    def _judge(self, scale: _Scale) -> None:
        start = self._start
        # A few values that lie far apart on a smooth curve say as much as dozens of steps.
        sparse = self._sparse and self._scales[0].count <= _FEW and scale is self._scales[0] and _smooth(scale.values)
        floor = min(_median(scale.values[at : at + 3]) for at in range(len(scale.values) - 2)) if sparse else 0.0
        if sparse := sparse and _median(self._opening[:3]) > 1.7 * floor:
            start = _median(self._opening[:3])
        else:
            # In a long run, the lowest short stretch is only a lucky one.
            floors = [each.floor for each in self._scales if each.count >= min(scale.count, _WINDOW)]
            floor = max((each for each in floors if each < math.inf), default=start)
        # Ratios mean nothing around zero, so such a loss is measured from well below its floor.
        shift = 1.5 * max(start - floor, self._reach) - floor if self._signed or start <= 0 else 0.0
        base = max(floor + shift, (start + shift) / 1000)
        if base <= 0 or _median(scale.values[-3:]) + shift < 2**_GENTLE * base or self._is_a_sum():
            return
        heights = _heights(scale.values[-_WINDOW:], shift, base)
        latest, opening = _median(heights[-3:]), _heights(self._opening, shift, base)
        if latest < self._warm_up(opening, shift, base):
            return
        diverges = partial(_diverges, heights, math.log2(max((start + shift) / base, 1)), scale.count, sparse)
        # The wander is costly to measure, and can only speak against an alarm.
        if not diverges(wander=0):
            return
        history = _heights(scale.values, shift, base)
        if latest >= min(_chance_rise(history), _beyond_chance(opening)) and diverges(wander=_wander(history)):
            self._alarm = scale, base * 2 ** (_median(heights[-5:]) / 2) - shift
            self.rose_from = floor

    def _warm_up(self, opening: list[float], shift: float, base: float) -> float:
        """How high a running mean can climb from its first values to find its level."""
        (early,), start = _heights([self._early], shift, base), _median(opening)
        return min(early + 2, _beyond_chance(opening) + 1) if opening[0] <= start < early - 0.3 else 0.0

    def _is_a_sum(self) -> bool:
        """Some scripts print a running total, which grows by about its first value on every line."""
        first, finest = self._opening[0], self._scales[0]
        adds_up = all(0.25 * first < later - earlier < 1.5 * first for earlier, later in pairwise(self._opening))
        return adds_up and finest.values[-1] < 1.5 * first * finest.count


def _heights(values: list[float], shift: float, base: float) -> list[float]:
    return [math.log2(max((value + shift) / base, 1e-3)) for value in values]


def _smooth(values: list[float]) -> bool:
    if min(values) <= 0:
        return False
    slopes = _gains(list(map(math.log2, values)))
    return sum(map(abs, _gains(slopes))) < 0.6 * len(slopes)


def _diverges(heights: list[float], start: float, count: int, sparse: bool, wander: float) -> bool:
    """Heights are doublings above the floor; `start` is the height of the run's beginning."""
    noise, latest = _noise(heights), _median(heights[-3:])
    if latest < 3 * noise:
        return False
    # A loss that hardly fell may only be a running mean finding its level.
    least = max(4 * noise, 1.1, 1.8 - start / 2.5)
    for quarter in (2, 3, 6, 10):
        if len(heights) < 4 * quarter:
            break
        window = heights[-4 * quarter :]
        levels = [_median(window[at : at + quarter]) for at in range(0, len(window), quarter)]
        # The shorter the evidence, alone or beside the whole run, the higher the loss has to be.
        if sparse and start > 0.75:
            needed = max(least if quarter > 2 else 1.5, start - 3)
        elif quarter < 6:
            needed = max(start + (2.5 if count > 24 else 3.5), 6 * noise)
        elif count > 60 * quarter:
            needed = max(least, start + 1.5)
        elif quarter == 6:
            needed = max(least, start - 3)
        else:
            even = min(_gains(levels)) > (levels[-1] - levels[0]) / 4 and _jumped(window) < 0.1
            gentle = max(4 * noise, 10 * wander, _GENTLE if start > 0.6 else 1.4) if even else least
            needed = max(min(least, gentle), start - 7)
        needed = max(needed, min(4 * wander, start + 3))
        held = min(levels[-1], latest) >= needed and latest >= levels[2] >= max(0.6 * needed, 2 * noise)
        if held and _climbs(levels, noise) and (latest > start + 3.5 or _jumped(window) < 0.45):
            return True
        lasted = quarter == (3 if sparse else 10) or (quarter == 6 and min(levels) > start + 3)
        if lasted and min(levels) >= needed and _stays(levels, noise, start):
            return True
    return False


def _bends(heights: list[float], span: int) -> list[float]:
    """The second differences of the means of neighbouring stretches."""
    sums = list(accumulate(heights, initial=0.0))
    edges = zip(sums, sums[span:], sums[2 * span :], sums[3 * span :], strict=False)
    return [(end - 3 * (late - early) - begin) / span for begin, early, late, end in edges]


def _wander(heights: list[float]) -> float:
    """The usual bend of long stretches. A smoothed loss hides its noise from one value to the next."""
    spans = [span for span in (2, 4, 8, 14) if len(heights) >= 8 * span]
    return max((_median(list(map(abs, _bends(heights, span)))) for span in spans[-2:]), default=0.0)


def _chance_rise(heights: list[float]) -> float:
    """How high a running mean of this much noise can drift. Zero for unsmoothed noise, which does not drift."""
    fine = sorted(map(abs, _bends(heights, 1)))
    if len(heights) < _FLOOR_WINDOW:
        drift = 10 * _arching(heights, 2)
    elif _mean(list(map(abs, _bends(heights, 4)))) < 0.75 * _mean(fine):
        return 0.0  # means of four bend less than single values only if those are independent
    else:
        drift = max(10 * _arching(heights, 3), 6 * _mean(fine))
    return min(drift, 20 * _mean(fine[:-2]))  # one jump makes two bends, and no noise


def _arching(heights: list[float], span: int) -> float:
    """The mean bend, judged by those downwards: noise bends both ways, and a fall that turns to a rise only up."""
    return 2 * _mean([max(-bend, 0) for bend in _bends(heights, span)])


def _beyond_chance(opening: list[float]) -> float:
    """A height that no noise is taken to reach: far above the start, or back at it after a deep fall."""
    return min(opening) if min(opening) > 2.5 else max(opening) + 3.5


def _climbs(levels: list[float], noise: float) -> bool:
    """A spike gains its height at once. A climb gains some in each quarter of the window."""
    gains = _gains(levels)
    return min(gains) > max(0.04, sum(gains) / 12) and sum(gains) > 2 * noise


def _jumped(window: list[float]) -> float:
    """The share of a rise that came in a few jumps, as a running mean's chance rises do when it meets outliers."""
    usual = 3 * _noise(window)
    jumped = sum(gain - max(-usual, min(gain, usual)) for gain in _gains(window))
    return jumped / max(max(window[-3:]) - min(window), _GENTLE)


def _stays(levels: list[float], noise: float, start: float) -> bool:
    """A run that blew up, or forgot all that it had learnt. A new fold or stage, in contrast, falls again."""
    fall = max(levels[:2]) - levels[-1]
    if min(levels) > start + 2:
        return fall < max(0.1, noise)
    return min(levels) > start - 0.75 and start > 1 and fall < 0.02 and noise < 0.15
