"""A run's loss as a plot with axes."""

import math
from collections.abc import Sequence

from gputop_lock.render.axis import ValueAxis

_MIN_WIDTH, _MIN_HEIGHT = 20, 6


def loss_plot(curve: Sequence[float], width: int, height: int, colour: bool, last_step: int | None = None) -> str:
    """`height` lines of `width` cells, or "" with fewer than two finite values or no room for axes.

    Not thread-safe: plotext has one figure.
    """
    values = [value for value in curve if math.isfinite(value)]
    if len(values) < 2 or width < _MIN_WIDTH or height < _MIN_HEIGHT:
        return ""
    axis = ValueAxis(values)
    figure = axis.figure("loss", width, height)
    across = [at / (len(values) - 1) for at in range(len(values))]
    figure.draw(figure.signal(across, list(map(axis.share, values)), marker="braille").lines())
    last = "last" if last_step is None else f"step {last_step:,}"
    marks = {0: "start", 0.5: "half-way", 1: last} if width >= 50 else {0: "start", 1: last}
    figure.ruler("x").ticks(list(marks), list(marks.values()))
    return str(figure.build().string(colorless=not colour)).rstrip("\n")
