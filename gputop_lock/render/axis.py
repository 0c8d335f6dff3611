"""A value axis for plotext, which computes in single precision and writes 1e-7 as 0.0000001."""

import math
from collections.abc import Sequence
from typing import Any

import plotext

_LOG_SPREAD = 100  # past this ratio of highest to lowest, a linear axis would flatten most of the values


class ValueAxis:
    """Gives plotext only shares from 0 to 1, and writes the labels itself."""

    def __init__(self, values: Sequence[float]) -> None:
        self.logarithmic = min(values) > 0 and max(values) > _LOG_SPREAD * min(values)
        self._low = self._scaled(min(values))
        self._spread = self._scaled(max(values)) - self._low

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value / 2  # halved, so that no range overflows

    def share(self, value: float) -> float:
        return (self._scaled(value) - self._low) / self._spread if self._spread else 0.5

    def figure(self, title: str, width: int, height: int) -> Any:
        """plotext's one figure, cleared and given this axis. Not thread-safe."""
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
