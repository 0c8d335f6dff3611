"""The memory and utilisation panes: a grid of charts with their scale, time axis and legend."""

from bisect import bisect_left
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from gputop_lock.base.units import format_duration, format_span
from gputop_lock.model import Gpu
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard.legend import legend
from gputop_lock.render.dashboard.measures import MEMORY, Measure
from gputop_lock.render.dashboard.pane import Chrome, Pane
from gputop_lock.render.dashboard.plot import Plot, cap_row, plot
from gputop_lock.render.dashboard.rows import Row, first_fitting, fit, gap, join, row_width, spread
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, STRONG
from gputop_lock.render.dashboard.view import SPANS
from gputop_lock.render.wording import gib, reading

TILE_GAP = 2
NARROWEST_TILE = 8
TALLEST_TILE = 9
_SMALL_TILE = 10
SCALE_WIDTH = 5
EDGE = ("▕", FAINT)  # shows where a chart is while it is still empty


class Grid(NamedTuple):
    columns: int
    rows: int
    tile_width: int
    tile_height: int
    axis: bool
    legend: bool  # on a line of its own

    @property
    def titled(self) -> bool:
        """A chart's name is above it, unless it has its line to itself, or is too small to spare a row."""
        return self.tile_height > (3 if self.tile_width < _SMALL_TILE else 1)

    @property
    def lines(self) -> int:
        return self.rows * self.tile_height + self.axis + self.legend


@lru_cache(maxsize=256)
def best_grid(count: int, width: int, lines: int, chrome: Chrome) -> Grid:
    """The arrangement that gives each chart the most useful shape. With too few lines, it has to scroll."""
    grids = []
    for columns in range(1, max(1, min(count, (width + TILE_GAP) // (NARROWEST_TILE + TILE_GAP))) + 1):
        rows = -(-count // columns)
        keyed = chrome is not Chrome.BOX and lines > max(2 * rows, 4)
        axis = lines - keyed > 3 * rows
        tile_width = (width - TILE_GAP * (columns - 1)) // columns
        height = max(1 + (columns > 1), min((lines - keyed - axis) // rows, TALLEST_TILE, 3 + tile_width // 8))
        grids.append(Grid(columns, rows, tile_width, height, axis, keyed))

    def worth(grid: Grid) -> tuple[int, float]:
        shape = (grid.tile_height - 0.6 * (grid.tile_height > 1)) ** 0.8 * min(grid.tile_width, 90) ** 0.7
        shape *= 1.3 if _scale_width(grid) else 0.7 if grid.tile_height <= 2 else 1  # one row can't show a stack
        return min(0, lines - grid.lines), shape * (count / (grid.columns * grid.rows)) ** 2

    return max(grids, key=worth)


def wanted_lines(count: int, width: int) -> tuple[int, int, int, int]:
    """Lines for charts that are just legible, fair, good, and as large as is of use."""

    def rows(tile_width: int) -> int:
        return -(-count // max(1, (width + TILE_GAP) // (tile_width + TILE_GAP)))

    least = 2 * rows(NARROWEST_TILE)
    fair = max(least, 4, min(3 * rows(16), 8))
    good = max(fair, min(4 * rows(24) + 1, 9))
    return least, fair, good, max(good, min(TALLEST_TILE * rows(40) + 1, 13))


def charts_pane(scene: Scene, measure: Measure, width: int, lines: int, chrome: Chrome) -> Pane:
    snapshot, grid = scene.snapshot, best_grid(len(scene.usable), width, lines, chrome)
    step = scene.span / _plot_size(scene, grid)[0]
    inputs = _drawn_from(scene, measure, step), scene.roster, snapshot.driver.state, grid, width, chrome
    pane = scene.memo.get((measure.pane, "pane"), inputs, lambda: _pane(scene, measure, grid, width, chrome))
    return pane if pane.note or not (young := _young(scene)) else pane._replace(note=young)


def _drawn_from(scene: Scene, measure: Measure, step: float) -> object:
    """Differs whenever the charts do. Memory seldom moves, so most new samples change nothing."""
    samples, newest = scene.past.samples if scene.past else (), scene.snapshot.at // step
    readings = [(gpu.label, gpu.used_mib, gpu.total_mib, gpu.processes) for gpu in scene.usable]
    if measure is not MEMORY or scene.span > SPAN_SECONDS:
        return step, newest, readings, [gpu.util for gpu in scene.usable], samples
    closed = bisect_left(samples, newest * step, key=attrgetter("at"))
    recent = {(label, gpu.used_mib, *gpu.jobs) for sample in samples[closed:] for label, gpu in sample.gpus.items()}
    return step, newest, readings, recent, samples[closed - 1] if closed else None


def _pane(scene: Scene, measure: Measure, grid: Grid, width: int, chrome: Chrome) -> Pane:
    size = _plot_size(scene, grid)
    charts = [plot(scene, measure, gpu, *size) for gpu in scene.usable]
    tiles = [
        (gpu.label, chart.rows, _figures(measure, gpu, chart, grid), _cap_mark(scene, measure, gpu, grid))
        for gpu, chart in zip(scene.usable, charts, strict=True)
    ]
    rows = [*scene.memo.get((measure.pane, "tiles"), (tiles, grid), lambda: _tiled(tiles, grid, scene.label_width))]
    if grid.axis:
        rows.append(join([_axis(scene.span, grid)] * grid.columns, gap(TILE_GAP)))
    title = f"{_title(scene, measure, width)} · {_spelled(scene.span)}"
    foot: Row = []
    if grid.legend:
        rows.append(legend(scene, measure, charts, width))
    elif chrome is Chrome.BOX:
        foot = legend(scene, measure, charts, width - 4)
    note = [] if grid.legend or chrome is Chrome.BOX else legend(scene, measure, charts, width - len(title) - 6)
    return Pane(measure.pane, title, len(rows), rows.__getitem__, note=note, foot=foot)


def _title(scene: Scene, measure: Measure, width: int) -> str:
    if measure is MEMORY:
        return "Memory by job" if width >= 40 else "Memory"
    return "Peak utilisation" if scene.span > SPAN_SECONDS else "Utilisation"  # the long history keeps only peaks


def _spelled(span: float) -> str:
    return SPANS.get(span) or (f"{span / 86400:g}d" if span > 86400 else format_span(span))


def _young(scene: Scene) -> Row:
    """Explains charts that are mostly blank."""
    if scene.past is None:
        return [("reading…", MUTED)]
    history = scene.past.samples
    age = scene.snapshot.at - history[0].at if history else 0
    return [(f"sampled for {format_duration(age)}", MUTED)] if age < scene.span * 0.4 else []


def lines_used(count: int, width: int, lines: int, chrome: Chrome) -> int:
    """How many of the offered lines the charts fill. Tiles come in whole rows, so some may be left."""
    return min(lines, best_grid(count, width, lines, chrome).lines)


def _scale_width(grid: Grid) -> int:
    return SCALE_WIDTH if grid.tile_width >= 36 and grid.tile_height >= 4 else 0


def _figure_width(grid: Grid) -> int:
    return 10 if grid.tile_width >= 34 and not grid.titled else 0


def _plot_size(scene: Scene, grid: Grid) -> tuple[int, int]:
    beside = _scale_width(grid) if grid.titled else scene.label_width + 1 + _figure_width(grid)
    return max(1, grid.tile_width - beside), grid.tile_height - grid.titled


class Figures(NamedTuple):
    now: str
    word: str  # for what sums up the chart
    overall: str


# A GPU's label, the rows of its plot, its figures, and the row and the text of the cap on its scale.
Tile = tuple[str, list[Row], Figures, tuple[int | None, str]]


def _figures(measure: Measure, gpu: Gpu, chart: Plot, grid: Grid) -> Figures:
    amounts = chart.amounts
    if measure is MEMORY:
        now, peak = (
            _gigabytes(mib, grid.titled and grid.tile_width >= 26) for mib in (gpu.used_mib, max(amounts, default=None))
        )
        return Figures(now, "peak", peak)
    return Figures(reading(gpu.util, "%"), "mean", reading(sum(amounts) / len(amounts) if amounts else None, "%"))


def _gigabytes(mib: int | None, roomy: bool) -> str:
    return gib(mib, int(roomy or (mib or 0) < 10_000)) + "G" * (mib is not None)


def _cap_mark(scene: Scene, measure: Measure, gpu: Gpu, grid: Grid) -> tuple[int | None, str]:
    if measure is not MEMORY or not _scale_width(grid):
        return None, ""
    return cap_row(scene, gpu, grid.tile_height - 1), f"{scene.cap_percent(gpu)}%"


def _tiled(tiles: list[Tile], grid: Grid, label_width: int) -> list[Row]:
    drawn = [_tile(tile, grid, label_width) for tile in tiles]
    return [
        join([tile[y] for tile in drawn[first : first + grid.columns]], gap(TILE_GAP))
        for first in range(0, len(drawn), grid.columns)
        for y in range(grid.tile_height)
    ]


def _tile(tile: Tile, grid: Grid, label_width: int) -> list[Row]:
    label, rows, figures, (cap_at, cap) = tile
    if not grid.titled:
        overall = [(f" {figures.word}{figures.overall:>5}", MUTED)] if _figure_width(grid) else []
        names = [label, *[""] * (len(rows) - 1)]
        return [
            [(name.rjust(label_width), STRONG), EDGE, *row, *overall] for name, row in zip(names, rows, strict=True)
        ]
    if margin := _scale_width(grid):
        marks = {0: "100%", len(rows) - 1: "0%", cap_at: cap}
        rows = [[(f"{marks.get(y, ''):>4}", MUTED), EDGE, *row] for y, row in enumerate(rows)]
    return [[gap(margin), *_caption(label, figures, grid.tile_width - margin)], *rows]


@lru_cache(maxsize=64)
def _caption(label: str, figures: Figures, width: int) -> Row:
    """A chart's name and figures. A rule runs on to its end, which sets the charts apart."""
    name, now = (f"GPU {label}" if width >= 14 else label, STRONG), (f" {figures.now}", PLAIN)
    overall = (f" · {figures.word} {figures.overall}", MUTED)
    caption = first_fitting([[name, gap(1), now, overall], [name, now, overall], [name, now]], width) or [name]
    spare = width - row_width(caption)
    return [*caption, (" " + "┄" * (spare - 1), FAINT)] if spare > 1 else fit(caption, width)


@lru_cache(maxsize=8)
def _axis(span: float, grid: Grid) -> Row:
    margin = _scale_width(grid)
    width = grid.tile_width - margin
    start, middle = f"-{_spelled(span)}", f"-{_spelled(span / 2)}"
    left: Row = [(start, MUTED)]
    if width >= 24:
        left += [(f" {'┄' * (width // 2 - len(start) - 3)} ", FAINT), (middle, MUTED)]
    left.append((" " + "┄" * (width - row_width(left) - 5), FAINT))
    return [gap(margin), *spread(left, [("now", MUTED)], width)]
