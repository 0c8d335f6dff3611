"""The memory pane: a grid of stacked charts with their scale, time axis and legend."""

from functools import lru_cache
from typing import NamedTuple

from gputop_lock.base.units import format_duration, format_span
from gputop_lock.model import Gpu
from gputop_lock.render.dashboard.legend import legend
from gputop_lock.render.dashboard.pane import Chrome, Pane
from gputop_lock.render.dashboard.plot import Plot, cap_row, plot
from gputop_lock.render.dashboard.rows import Row, fit, gap, join, row_width, spread
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, STRONG
from gputop_lock.render.dashboard.view import SPANS
from gputop_lock.render.wording import gib

TILE_GAP = 2
NARROWEST_TILE = 15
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
        return self.tile_height >= 3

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
        height = max(1, min((lines - keyed - axis) // rows, 13, 3 + tile_width // 6))
        grids.append(Grid(columns, rows, tile_width, height, axis, keyed))

    def worth(grid: Grid) -> tuple[int, float]:
        plot_width = max(1, grid.tile_width - _peak_width(grid))
        shape = (grid.tile_height - 0.6 * grid.titled) ** 0.8 * min(plot_width, 90) ** 0.7
        shape *= 1.3 if _scale_width(grid) else 0.7 if grid.tile_height == 1 else 1  # one row can't show a stack
        return min(0, lines - grid.lines), shape * (count / (grid.columns * grid.rows)) ** 2

    return max(grids, key=worth)


def wanted_lines(count: int, width: int) -> tuple[int, int, int, int]:
    """Lines for charts that are just legible, fair, good, and as large as is of use."""

    def rows(tile_width: int) -> int:
        return -(-count // max(1, (width + TILE_GAP) // (tile_width + TILE_GAP)))

    least = max(2, rows(NARROWEST_TILE + 3))
    good = 5 * rows(50 if count <= 4 else 24) + 1
    return least, max(least, 4, min(3 * rows(18), 13)), good, 13 * rows(50) + 2


def charts_pane(scene: Scene, width: int, lines: int, chrome: Chrome) -> Pane:
    grid = best_grid(len(scene.usable), width, lines, chrome)
    charts = [plot(scene, gpu, *_plot_size(scene, grid)) for gpu in scene.usable]
    captions = [
        (gpu.label, gpu.used_mib, scene.cap_percent(gpu), bool(scene.holders[gpu.uuid])) for gpu in scene.usable
    ]
    rows = [*scene.memo.get("tiles", (charts, captions, grid, scene.label_width), lambda: _tiled(scene, charts, grid))]
    span = _spelled(scene.view.span)
    if grid.axis:
        rows.append(join([_axis(scene.view.span, grid)] * grid.columns, gap(TILE_GAP)))
    title = f"Memory by job · {span}" if width >= 60 else f"Memory · {span}"
    if grid.legend:
        rows.append(legend(scene, charts, width))
    elif chrome is Chrome.BOX:
        return Pane(
            "charts", title, len(rows), rows.__getitem__, note=_young(scene), foot=legend(scene, charts, width - 4)
        )
    note = ([] if grid.legend else legend(scene, charts, width - len(title) - 6)) or _young(scene)
    return Pane("charts", title, len(rows), rows.__getitem__, note=note)


def _spelled(span: float) -> str:
    return SPANS.get(span) or (f"{span / 86400:g}d" if span > 86400 else format_span(span))


def _young(scene: Scene) -> Row:
    """Explains charts that are mostly blank."""
    if scene.past is None:
        return [("reading…", MUTED)]
    history = scene.past.samples
    age = scene.snapshot.at - history[0].at if history else 0
    return [(f"sampled for {format_duration(age)}", MUTED)] if age < scene.view.span / 2 else []


def lines_used(count: int, width: int, lines: int, chrome: Chrome) -> int:
    """Tiles come in whole rows, so some of what is offered may be left for other panes."""
    return min(lines, best_grid(count, width, lines, chrome).lines)


def _scale_width(grid: Grid) -> int:
    return SCALE_WIDTH if grid.tile_width >= 36 and grid.tile_height >= 4 else 0


def _peak_width(grid: Grid) -> int:
    return 10 if grid.tile_width >= 34 and not grid.titled else 0


def _plot_size(scene: Scene, grid: Grid) -> tuple[int, int]:
    beside = _scale_width(grid) if grid.titled else scene.label_width + 1 + _peak_width(grid)
    return max(1, grid.tile_width - beside), grid.tile_height - grid.titled


def _tiled(scene: Scene, charts: list[Plot], grid: Grid) -> list[Row]:
    tiles = [_tile(scene, gpu, chart, grid) for gpu, chart in zip(scene.usable, charts, strict=True)]
    return [
        join((tile[y] for tile in tiles[first : first + grid.columns]), gap(TILE_GAP))
        for first in range(0, len(tiles), grid.columns)
        for y in range(grid.tile_height)
    ]


def _tile(scene: Scene, gpu: Gpu, chart: Plot, grid: Grid) -> list[Row]:
    rows = chart.rows
    if grid.titled:
        if margin := _scale_width(grid):
            marks = {0: "100%", len(rows) - 1: "0%", cap_row(scene, gpu, len(rows)): f"{scene.cap_percent(gpu)}%"}
            rows = [[(f"{marks.get(y, ''):>4}", MUTED), EDGE, *row] for y, row in enumerate(rows)]
        return [[gap(margin), *_caption(gpu.label, gpu.used_mib, chart.peak_mib, grid.tile_width - margin)], *rows]
    figures = _peak_width(grid)
    rows = [[gap(scene.label_width), EDGE, *row, gap(figures)] for row in rows]
    rows[-1][0] = (gpu.label.rjust(scene.label_width), STRONG)
    if figures:
        rows[-1][-1] = (f" peak{gib(chart.peak_mib, 0):>4}{' ' if chart.peak_mib is None else 'G'}", MUTED)
    return rows


@lru_cache(maxsize=64)
def _caption(label: str, used_mib: int | None, peak_mib: int | None, width: int) -> Row:
    unit = "" if peak_mib is None else "G"
    name, now = (f"GPU {label}", STRONG), (gib(used_mib), PLAIN)
    peak = f"peak {gib(peak_mib)}{unit}"
    if width >= 30:
        return fit([name, ("  now ", MUTED), now, (f" · {peak}", MUTED)], width)
    if width >= 24:
        return fit([name, gap(2), now, (f" · {peak}", MUTED)], width)
    brief = f" {'peak ' if width >= 20 else '↑'}{gib(peak_mib, 0)}{unit}"
    return fit([name, (f" {gib(used_mib, 0)}{unit}", PLAIN), (brief, MUTED)], width)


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
