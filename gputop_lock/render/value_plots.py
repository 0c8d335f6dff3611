"""A run's loss and a sweep's values as plots with axes. Not thread-safe: plotext has one figure."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import plotext

_MIN_LOSS_WIDTH, _MIN_LOSS_HEIGHT = 20, 6
_MIN_SWEEP_WIDTH, _SWEEP_HEIGHT = 30, 17
_LOG_SPREAD = 100  # past this ratio of highest to lowest, a linear axis would flatten most of the values


def loss_plot(curve: Sequence[float], width: int, height: int, colour: bool, last_step: int | None = None) -> str:
    """A run's loss in `height` lines of `width` cells, or "" with fewer than two finite values or no room for axes."""
    values = [value for value in curve if math.isfinite(value)]
    if len(values) < 2 or width < _MIN_LOSS_WIDTH or height < _MIN_LOSS_HEIGHT:
        return ""
    axis = _ValueAxis(values)
    figure = axis.figure("loss", width, height)
    across = [at / (len(values) - 1) for at in range(len(values))]
    figure.draw(figure.signal(across, list(map(axis.share, values)), marker="braille").lines())
    last = "last" if last_step is None else f"step {last_step:,}"
    marks = {0: "start", 0.5: "half-way", 1: last} if width >= 50 else {0: "start", 1: last}
    figure.ruler("x").ticks(list(marks), list(marks.values()))
    return str(figure.build().string(colorless=not colour)).rstrip("\n")


def sweep_plot(values: Mapping[int, float], minimize: bool, width: int, colour: bool) -> str:
    """Each complete trial's value, by its number, and the best so far. Empty with fewer than two, or without room."""
    if len(values) < 2 or width < _MIN_SWEEP_WIDTH:
        return ""
    numbers, axis = sorted(values), _ValueAxis(list(values.values()))
    shares = [axis.share(values[number]) for number in numbers]
    best = list(accumulate(shares, min if minimize else max))
    ticks = sorted({numbers[0] + round(part * (numbers[-1] - numbers[0]) / 4) for part in range(5)})

    figure = axis.figure("value by trial, and the best so far", width, _SWEEP_HEIGHT)
    stairs = [number for number in numbers for _ in range(2)][1:], [share for share in best for _ in range(2)][:-1]
    figure.draw(figure.signal(*stairs, marker="·").lines())
    figure.draw(figure.signal(numbers, shares, marker="●"))
    figure.ruler("x").ticks(ticks, list(map(str, ticks)))
    return str(figure.build().string(colorless=not colour)).rstrip("\n")


class _ValueAxis:
    """Gives plotext only shares from 0 to 1, and writes the labels itself.

    plotext computes in single precision, and writes 1e-7 as 0.0000001.
    """

    def __init__(self, values: Sequence[float]) -> None:
        self.logarithmic = min(values) > 0 and max(values) > _LOG_SPREAD * min(values)
        self._low = self._scaled(min(values))
        self._spread = self._scaled(max(values)) - self._low

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value / 2  # halved, so that no range overflows

    def share(self, value: float) -> float:
        return (self._scaled(value) - self._low) / self._spread if self._spread else 0.5

    def figure(self, title: str, width: int, height: int) -> Any:
        """plotext's one figure, cleared and given this axis."""
        rows = height - 4  # less the title, the frame and the x labels
        marks = sorted({round(at * (rows - 1) / 4) / (rows - 1) for at in range(5)}) if self._spread else [0.5]
        levels = [self._low + mark * self._spread for mark in marks]
        plotext.terminal.limit(False, False)
        figure = plotext.figure
        figure.clear()
        figure.theme("simple")
        figure.plot_size(width, height)
        figure.title(f"{title} (log scale)" if self.logarithmic else title)
        figure.ruler("y").lim(0, 1)
        figure.ruler("y").ticks(marks, _labels([10 ** min(at, 308) if self.logarithmic else 2 * at for at in levels]))
        return figure


def _labels(values: list[float]) -> list[str]:
    """With no more digits than tell them apart."""
    digits = next((each for each in range(3, 8) if len({f"{value:.{each}g}" for value in values}) == len(values)), 8)
    rounded = (float(f"{value:.{digits}g}") for value in values)
    return [f"{value:.{max(4, digits)}g}" for value in rounded]  # 1230, not 1.23e+03
