"""One named loss over a whole run, in constant memory."""

import math
from collections.abc import Sequence
from itertools import compress

from gputop_lock.autopilot.training.names import Role
from gputop_lock.autopilot.training.trend import Trend

CURVE_POINTS = 120
_SPARSE_STEPS = 10
_LEAP = 1.2  # the ratio from which a loss does not just go on
_WEIGHTS = {Role.TOTAL: 20, Role.POLICY: 2}


class Series:
    def __init__(self, role: Role, counted: bool) -> None:
        self.role = role
        self.counted = counted or role is Role.OWN  # settings and prose carry no counter
        self.lines = 0  # that told something new
        self.step: int | None = None
        self.first: float | None = None
        self.last: float | None = None
        self.trend = Trend()
        self._latest: float | None = None
        self._epoch = 0
        self._trend_step: int | None = None
        self._means: list[float] = []
        self._span = 1  # values behind each mean
        self._filled = 1  # values behind the last mean so far

    def is_news(self, step: int | None, value: float, bar: bool) -> bool:
        """Moves to the step. A bar shows each value again when its counter moves and when its clock does."""
        repeated = value == self._latest or (math.isnan(value) and math.isnan(self._latest or 0))
        news = not (bar and repeated) or (step != self.step and value != self.last)
        self.step, self._latest = step, value
        self.lines += news
        return news

    def enter(self, epoch: int, step: int | None, value: float) -> None:
        """Judges afresh where another training begins, such as a fold, a layer or a client's round.

        Its epochs start again, or its steps do within one epoch, and its loss does not go on from the last one's.
        """
        epochs_again = epoch < self._epoch - 1  # another rank may be one behind
        steps_again = epoch == self._epoch and step is not None and step < (self.step or 0) / 2
        if (epochs_again or steps_again) and not (self.last and 1 / _LEAP < value / self.last < _LEAP):
            self.trend = Trend()
        self._epoch = epoch

    def add(self, steps: Sequence[int | None], values: Sequence[float], unit: str) -> None:
        """Takes finite values. Of several ranks' values for one step, only the first goes to the trend."""
        if self.first is None:
            self.first = values[0]
        self.last = values[-1]
        trend, last, epochs = self.trend.add, self._trend_step, unit == "epoch"
        for step, value in zip(steps, values, strict=True):
            if step is not None and step != last:
                trend(value, epochs or last is None or abs(step - last) >= _SPARSE_STEPS)
            elif step is None or epochs:
                trend(value)
            last = step
        self._trend_step = last
        self._draw(values)

    def extend(self, steps: Sequence[int | None], values: Sequence[float], unit: str, bar: bool) -> list[bool]:
        """Takes values that are all finite, or none. Tells which were news."""
        finite = math.isfinite(values[0])
        if finite and not bar:
            self.step, self._latest, self.lines = steps[-1], values[-1], self.lines + len(values)
            self.add(steps, values, unit)
            return [True] * len(values)
        told = []
        for step, value in zip(steps, values, strict=True):
            told.append(self.is_news(step, value, bar))
            if finite and told[-1]:
                self.last = value
        if finite and any(told):
            self.add(list(compress(steps, told)), list(compress(values, told)), unit)
        return told

    def _draw(self, values: Sequence[float]) -> None:
        means, filled, span = self._means, self._filled, self._span
        for value in values:
            if filled < span:
                filled += 1
                means[-1] += value / filled - means[-1] / filled
                continue
            if len(means) == CURVE_POINTS:
                means[:] = [left / 2 + right / 2 for left, right in zip(means[::2], means[1::2], strict=True)]
                span *= 2
            means.append(value)
            filled = 1
        self._filled, self._span = filled, span

    @property
    def curve(self) -> tuple[float, ...]:
        return tuple(self._means)

    @property
    def claim(self) -> float:
        """How strongly this series claims to be the run's loss: by its name, then by how often it is printed."""
        return self.claim_after(0)

    def claim_after(self, more_lines: int) -> float:
        lines = self.lines + more_lines
        if self.role is Role.OWN:
            return 1e18 + lines
        if self.role is not Role.TOTAL and not self.counted and lines < 3:
            return 0  # so far it looks like a setting
        return lines * _WEIGHTS.get(self.role, 1) * (1.6 if self.counted else 1)
