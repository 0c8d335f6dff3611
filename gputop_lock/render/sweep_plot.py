"""A sweep's progress: each complete trial's value, and the best so far."""

import math
from collections.abc import Mapping
from itertools import accumulate

import plotext

_LOG_SPREAD = 100
_MIN_WIDTH = 30
_ROWS = 13  # so that each of the five marks falls on a row


def sweep_plot(values: Mapping[int, float], minimize: bool, width: int, colour: bool) -> str:
    """`values` are by trial number. Empty with fewer than two, or without room. Not thread-safe."""
    if len(values) < 2 or width < _MIN_WIDTH:
        return ""
    numbers, least, most = sorted(values), min(values.values()), max(values.values())
    logarithmic = least > 0 and most > _LOG_SPREAD * least
    scale = math.log10 if logarithmic else lambda value: value / 2  # halved, so that no range overflows
    low, spread = scale(least), scale(most) - scale(least)
    # As shares from 0 to 1, which plotext's single precision can't spoil.
    shares = [(scale(values[number]) - low) / spread if spread else 0.5 for number in numbers]
    marks = [0, 0.25, 0.5, 0.75, 1] if spread else [0.5]
    levels = [10 ** min(308, low + mark * spread) if logarithmic else 2 * (low + mark * spread) for mark in marks]
    best = list(accumulate(shares, min if minimize else max))
    ticks = sorted({numbers[0] + round(part * (numbers[-1] - numbers[0]) / 4) for part in range(5)})

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.theme("simple")
    figure.plot_size(width, _ROWS + 4)
    figure.title(f"value by trial, and the best so far{' (log scale)' * logarithmic}")
    stairs = [number for number in numbers for _ in range(2)][1:], [share for share in best for _ in range(2)][:-1]
    figure.draw(figure.signal(*stairs, marker="·").lines())
    figure.draw(figure.signal(numbers, shares, marker="●"))
    figure.ruler("x").ticks(ticks, list(map(str, ticks)))
    figure.ruler("y").lim(0, 1)
    figure.ruler("y").ticks(marks, [f"{level:.4g}" for level in levels])
    return str(figure.build().string(colorless=not colour)).rstrip("\n")
