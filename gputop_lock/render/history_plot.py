"""One GPU's memory, utilisation, power and temperature over time, as plots with axes."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import plotext

from gputop_lock.base.text import pad
from gputop_lock.model import Gpu, GpuSample
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard.style import GREY, JOB_COLOURS
from gputop_lock.render.wording import DASH, EIGHTHS

_GAP = 2
_SCALE_CELLS = 5
_LEAST_WIDTH, _LEAST_HEIGHT, _FRAMED_HEIGHT = 18, 4, 9
_LATE_SECONDS = 3.0  # samples come a little later than they are due; that is no gap
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * each for each in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * each for each in (1, 2, 3, 6, 12)),
    *(_DAY * each for each in (1, 2, 3, 7, 14)),
)


class _Measure(NamedTuple):
    name: str
    unit: str
    colour: int
    read: Callable[[GpuSample], float | None]
    low: float
    high: Callable[[Gpu, Sequence[GpuSample]], float]  # the top of the scale, unless a reading lies above it


def _gib(mib: int | None) -> float | None:
    return None if mib is None else mib / 1024


_MEASURES = (
    _Measure(
        "Memory",
        "G",
        JOB_COLOURS[0],
        lambda sample: _gib(sample.used_mib),
        0,
        lambda gpu, samples: _gib(gpu.total_mib or (samples[-1].total_mib if samples else None)) or 1,
    ),
    _Measure("Utilisation", "%", JOB_COLOURS[1], lambda sample: sample.util, 0, lambda *_: 100),
    _Measure("Power", "W", JOB_COLOURS[2], lambda sample: sample.power_w, 0, lambda gpu, _: gpu.power_limit_w or 1),
    _Measure("Temperature", "°C", JOB_COLOURS[7], lambda sample: sample.temp_c, 20, lambda *_: 100),
)


def history_plot(past: Past, gpu: Gpu, end: float, width: int, height: int, colour: bool) -> str:
    """`height` lines of `width` cells, with ANSI colours if asked, for the span of `past` that ends at `end`.

    Where there is no room for axes, only the peaks are given. Not thread-safe: plotext has one figure.
    """
    start = end - past.span
    dated = [
        (sample.at, found)
        for sample in past.samples
        if start - past.step < sample.at <= end and (found := sample.gpus.get(gpu.label))
    ]
    columns = _best_columns(width, height)
    if columns is None:
        lines = [pad(_caption(measure, _points(measure, dated)), width) for measure in _MEASURES]
    else:
        size = (width - _GAP * (columns - 1)) // columns, height * columns // len(_MEASURES)
        spare = " " * (width - columns * (size[0] + _GAP) + _GAP)
        panels = [_panel(measure, gpu, dated, (start, end, past.step), size, colour) for measure in _MEASURES]
        lines = [
            (" " * _GAP).join(parts) + spare
            for first in range(0, len(panels), columns)
            for parts in zip(*panels[first : first + columns], strict=True)
        ]
    return "\n".join([*lines, *[" " * width] * height][:height])


def _best_columns(width: int, height: int) -> int | None:
    """Of one, two or four plots abreast, the arrangement with the most useful plots. One abreast lines up in time."""
    worth = {}
    for columns in (1, 2, 4):
        across, up = (width - _GAP * (columns - 1)) // columns, height * columns // len(_MEASURES)
        if across >= _LEAST_WIDTH and up >= _LEAST_HEIGHT:
            worth[columns] = (min(across, 130) - _LEAST_WIDTH + 1) * (min(up, 14) - 3)
    return max(worth, key=worth.__getitem__, default=None)


def _points(measure: _Measure, dated: Sequence[tuple[float, GpuSample]]) -> list[tuple[float, float]]:
    return [(at, value) for at, sample in dated if (value := measure.read(sample)) is not None]


def _caption(measure: _Measure, points: Sequence[tuple[float, float]]) -> str:
    if not points:
        return f"{measure.name}  no readings"
    return f"{measure.name}  peak {max(value for _, value in points):.{int(measure.unit == 'G')}f}{measure.unit}"


def peaks_across(
    points: Sequence[tuple[float, float]], start: float, end: float, step: float, slices: int
) -> list[float | None]:
    """The highest value in each of `slices` equal parts of the time, or None where nothing was read."""
    peaks: list[float | None] = [None] * slices
    per_second = slices / (end - start)
    for (at, value), (following, _) in zip(points, [*points[1:], (end, 0.0)], strict=False):
        until = following if following - at <= step + _LATE_SECONDS else at + step
        first = min(slices - 1, max(0, int((at - start) * per_second)))
        last = slices if until >= end else int((until - start) * per_second)
        for place in range(first, max(first + 1, last)):
            peaks[place] = max(value, peaks[place] or 0)
    return peaks


def _area(shares: Sequence[float | None], rows: int) -> dict[str, list[tuple[float, float]]]:
    """The top of each column, by glyph. Eighth blocks have four times the levels of plotext's own markers."""
    places: dict[str, list[tuple[float, float]]] = {}
    for column, share in enumerate(shares):
        if share is not None:
            full, eighths = divmod(max(1, round(share * rows * 8)), 8)  # a reading of 0 differs from no reading
            across = (column + 0.5) / len(shares)
            if full:
                places.setdefault(EIGHTHS[8], []).append((across, (full - 0.5) / rows))
            if eighths:
                places.setdefault(EIGHTHS[eighths], []).append((across, (full + 0.5) / rows))
    return places


def _panel(
    measure: _Measure,
    gpu: Gpu,
    dated: Sequence[tuple[float, GpuSample]],
    times: tuple[float, float, float],
    size: tuple[int, int],
    colour: bool,
) -> list[str]:
    (start, end, step), (width, height) = times, size
    framed = height >= _FRAMED_HEIGHT
    cells, rows = width - _SCALE_CELLS - 2 * framed, height - 2 - 2 * framed
    points = _points(measure, dated)
    values = [value for _, value in points]
    low = 0 if min(values, default=measure.low) < measure.low else measure.low
    high = measure.high(gpu, [sample for _, sample in dated[-1:]])
    if max(values, default=0) > high:
        high = math.ceil(max(values) / 10) * 10

    plotext.terminal.limit(False, False)
    # As a theme: any other way of colouring the axes gives them a white background.
    plotext.add_theme("gpulock", text=plotext.pixel(GREY))
    figure = plotext.figure
    figure.clear()
    figure.theme("gpulock")
    figure.plot_size(width, height - 1)
    figure.axes(framed)
    peaks = peaks_across(points, start, end, step, cells)
    for glyph, places in _area([None if peak is None else (peak - low) / (high - low) for peak in peaks], rows).items():
        marker = plotext.marker(glyph, plotext.pixel(measure.colour))
        figure.draw(figure.signal(*zip(*places, strict=True), marker=marker).fillx(glyph == EIGHTHS[8]).density("full"))
    marks, levels = time_marks(start, end, cells), _level_marks(rows) if values else [0.0]
    figures = [f"{low + (high - low) * level:.0f}{measure.unit[0]}" if values else DASH for level in levels]
    scale = [(each + " " * (not framed)).rjust(_SCALE_CELLS)[-_SCALE_CELLS:] for each in figures]
    # plotext computes in single precision, too coarse for epoch seconds, so it sees only shares from 0 to 1.
    ticks = {
        "x": ([min(0.999, (at - start) / (end - start)) for at, _ in marks], [label for _, label in marks]),
        "y": ([min(0.999, level + 0.001) for level in levels], scale),
    }
    for axis, (positions, labels) in ticks.items():
        ruler = figure.ruler(axis)
        ruler.lim(0, 1)
        ruler.alignment(lim="edge")
        ruler.ticks(positions, labels)
    lines = str(figure.build().string(colorless=not colour)).split("\n")[: height - 1]

    indent = " " * (_SCALE_CELLS + framed if width >= 32 else 0)
    caption = pad(indent + _caption(measure, points), width)
    return [caption.replace(measure.name, f"\x1b[1m{measure.name}\x1b[0m") if colour else caption, *lines]


def time_marks(start: float, end: float, cells: int) -> list[tuple[float, str]]:
    """Round times of the local clock, as many as fit. Midnight is marked with its date."""
    span = end - start
    step = next((each for each in _TIME_STEPS if each / span * cells >= (11 if each < _MINUTE else 8)), _TIME_STEPS[-1])
    # Every zone's offset is a multiple of a quarter of an hour, also across a change to summer time.
    probe = min(step, 15 * _MINUTE)
    marks = []
    for at in range(math.ceil(start / probe) * probe, int(end) + 1, probe):
        local = time.localtime(at)
        if (at + local.tm_gmtoff) % step == 0:
            midnight = (at + local.tm_gmtoff) % _DAY == 0
            form = "%b %-d" if midnight else "%H:%M:%S" if step < _MINUTE else "%H:%M"
            marks.append((float(at), time.strftime(form, local)))
    return marks or [(end, "now")]


def _level_marks(rows: int) -> list[float]:
    """The shares of the scale that get a figure."""
    parts = 4 if rows >= 9 else 2 if rows >= 5 else 1
    return [at / parts for at in range(parts + 1)]
