"""A run's loss as a plot with axes."""

import math
from collections.abc import Sequence

import plotext

_LOG_SPREAD = 100  # past this ratio of highest to lowest, a linear axis would flatten most of the curve
_MIN_WIDTH, _MIN_HEIGHT = 20, 6


def loss_plot(curve: Sequence[float], width: int, height: int, colour: bool) -> str:
    """`height` lines of `width` cells, or "" with fewer than two finite values or no room for axes.

    Not thread-safe: plotext has one figure.
    """
    values = [value for value in curve if math.isfinite(value)]
    if len(values) < 2 or width < _MIN_WIDTH or height < _MIN_HEIGHT:
        return ""
    logarithmic = min(values) > 0 and max(values) > _LOG_SPREAD * min(values)
    heights = [math.log10(value) if logarithmic else value / 2 for value in values]  # halved, so no range overflows
    low, spread = min(heights), max(heights) - min(heights)
    # plotext sees only shares from 0 to 1: it writes 1e-7 as 0.0000001, and computes in single precision.
    rows = height - 4  # less the title, the frame and the x labels
    marks = sorted({round(at * (rows - 1) / 4) / (rows - 1) for at in range(5)}) if spread else [0.5]
    levels = [low + mark * spread for mark in marks]

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.theme("simple")
    figure.plot_size(width, height)
    figure.title("loss (log scale)" if logarithmic else "loss")
    across = [at / (len(values) - 1) for at in range(len(values))]
    up = [(each - low) / spread if spread else 0.5 for each in heights]
    figure.draw(figure.signal(across, up, marker="braille").lines())
    figure.ruler("x").ticks([0, 0.25, 0.5, 0.75, 1], ["start", "25%", "50%", "75%", "end"])
    figure.ruler("y").lim(0, 1)
    figure.ruler("y").ticks(marks, [f"{10 ** min(level, 308) if logarithmic else level * 2:.4g}" for level in levels])
    return str(figure.build().string(colorless=not colour)).rstrip("\n")
