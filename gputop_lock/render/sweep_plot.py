"""A sweep's progress: each complete trial's value, and the best so far."""

from collections.abc import Mapping
from itertools import accumulate

from gputop_lock.render.axis import ValueAxis

_MIN_WIDTH, _HEIGHT = 30, 17


def sweep_plot(values: Mapping[int, float], minimize: bool, width: int, colour: bool) -> str:
    """`values` are by trial number. Empty with fewer than two, or without room. Not thread-safe."""
    if len(values) < 2 or width < _MIN_WIDTH:
        return ""
    numbers, axis = sorted(values), ValueAxis(list(values.values()))
    shares = [axis.share(values[number]) for number in numbers]
    best = list(accumulate(shares, min if minimize else max))
    ticks = sorted({numbers[0] + round(part * (numbers[-1] - numbers[0]) / 4) for part in range(5)})

    figure = axis.figure("value by trial, and the best so far", width, _HEIGHT)
    stairs = [number for number in numbers for _ in range(2)][1:], [share for share in best for _ in range(2)][:-1]
    figure.draw(figure.signal(*stairs, marker="·").lines())
    figure.draw(figure.signal(numbers, shares, marker="●"))
    figure.ruler("x").ticks(ticks, list(map(str, ticks)))
    return str(figure.build().string(colorless=not colour)).rstrip("\n")
