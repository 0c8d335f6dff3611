"""One GPU's memory or utilisation over time, stacked by job and drawn in eighth blocks."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from gputop_lock.model import Gpu, GpuSample, Sample
from gputop_lock.records.history import STEP_SECONDS
from gputop_lock.render.dashboard.measures import MEMORY, Level, Measure
from gputop_lock.render.dashboard.rows import Row, Span, runs
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, CellStyle
from gputop_lock.render.wording import EIGHTHS

_at = attrgetter("at")


class Plot(NamedTuple):
    rows: list[Row]
    amounts: tuple[int, ...]  # of the columns that have a reading
    jobs: Sequence[str]  # in order of first appearance
    areas: Mapping[str | None, float]  # in full columns, by job id or None, without the newest column


def cap_row(scene: Scene, gpu: Gpu, height: int) -> int | None:
    """The row of the dashed line, counted from the top. A low plot has one only while jobs share the GPU."""
    cap_percent = scene.cap_percent(gpu)
    if cap_percent is None or cap_percent >= 100 or height < (2 if scene.holders[gpu.uuid] else 3):
        return None
    return min(height - 1, height * (100 - cap_percent) // 100)


def plot(scene: Scene, measure: Measure, gpu: Gpu, width: int, height: int) -> Plot:
    """One GPU's chart. Columns are fixed slices of the clock, so only the newest changes until the chart moves on."""
    snapshot, view = scene.snapshot, scene.view
    step = scene.span / width
    newest = int(snapshot.at // step)
    history = scene.past.samples if scene.past else ()
    first = bisect_left(history, (newest - width + 1) * step, key=_at)
    last = bisect_left(history, newest * step, key=_at)
    cap = cap_row(scene, gpu, height) if measure is MEMORY else None
    closed = (last - first, history[first], history[last - 1]) if last > first else None
    inputs = (newest, step, width, height, cap, closed, view.job_colours, view.colour)
    past = scene.memo.get(
        (measure.pane, gpu.label),
        inputs,
        lambda: _draw(scene, _levels(scene, measure, gpu, history[first:last], newest, width), (), height, cap),
    )
    recent = [sample.gpus[gpu.label] for sample in history[last:] if gpu.label in sample.gpus]
    if snapshot.driver.state == "ok":
        recent.append(GpuSample(gpu.used_mib, gpu.total_mib, scene.shares(gpu), gpu.util))
    level = measure.level(recent)

    def whole() -> Plot:
        now = _draw(scene, [level], past.jobs, height, cap)
        rows = [left + right for left, right in zip(past.rows, now.rows, strict=True)]
        return Plot(rows, past.amounts + now.amounts, now.jobs, past.areas)

    return scene.memo.get((measure.pane, gpu.label, "whole"), (inputs, level), whole)


def _levels(
    scene: Scene, measure: Measure, gpu: Gpu, samples: Sequence[Sample], newest: int, width: int
) -> list[Level | None]:
    """Of each column before the newest. One that falls between two close samples repeats the one before."""
    step, label = scene.span / width, gpu.label
    columns: list[Level | None] = [None] * width
    valid_for = max(2.5 * max(STEP_SECONDS, scene.view.interval), 1.9 * scene.past.step if scene.past else 0)
    last_at, last = -math.inf, 0

    def bridge(at: float, column: int) -> None:
        if at - last_at <= valid_for:
            columns[last + 1 : column] = [columns[last]] * (column - last - 1)

    for slot, same in groupby(samples, lambda sample: sample.at // step):
        within, column = [*same], int(slot) - (newest - width + 1)
        level = measure.level([sample.gpus[label] for sample in within if label in sample.gpus])
        if level and 0 <= column < width - 1:
            bridge(within[0].at, column)
            columns[column], last_at, last = level, within[-1].at, column
    bridge(newest * step, width - 1)
    return columns[:-1]


def _draw(scene: Scene, levels: Sequence[Level | None], known: Sequence[str], height: int, cap: int | None) -> Plot:
    swatches = {job: scene.swatch(job, "█") for job in known}
    unowned = scene.swatch(None, "█")
    columns = []
    areas: dict[str | None, float] = {}
    for level in levels:
        layers = []
        if level and level.total:
            for job in level.jobs:
                if job not in swatches:
                    swatches[job] = scene.swatch(job, "█")
            # Memory that no job owns seldom moves, so at the bottom it doesn't fray the outline.
            scale, stacked = 8 * height / level.total, max(0, level.amount - sum(level.jobs.values()))
            layers.append((round(stacked * scale), unowned))
            areas[None] = areas.get(None, 0) + stacked / level.total
            for job, swatch in swatches.items():
                if (part := level.jobs.get(job, 0)) > 0:
                    stacked += part
                    areas[job] = areas.get(job, 0) + part / level.total
                    layers.append((max(1, round(stacked * scale)), swatch))
        columns.append(_column(tuple(layers), height, cap))
    rows = [runs([column[y] for column in columns]) for y in range(height)]
    return Plot(rows, tuple(level.amount for level in levels if level), list(swatches), areas)


@lru_cache(maxsize=256)
def _column(layers: tuple[tuple[int, Span], ...], height: int, cap: int | None) -> list[Span]:
    """Cells from the top down, for layers given as (upper edge in eighths, swatch) from the bottom up."""
    eighths: list[Span] = []
    for edge, swatch in layers:
        eighths += [swatch] * (min(edge, 8 * height) - len(eighths))
    column = [_cell(eighths[8 * y : 8 * y + 8]) for y in reversed(range(height))]
    if cap is not None and column[cap][0] == " ":
        column[cap] = ("╌", MUTED)
    if layers and not eighths:
        column[-1] = (EIGHTHS[1], FAINT)  # a reading of nothing, as opposed to no reading
    return column


def _cell(eighths: list[Span]) -> Span:
    if not eighths:
        return " ", PLAIN
    main = max(eighths, key=eighths.count)
    others = [each for each in eighths if each != main]
    # The empty part of a cell takes one of its two colours. An eighth too much is better than a job left out.
    if len(eighths) < (7 if len(others) > 1 else 8):
        # There are no textured part blocks; a faint one comes closest.
        return EIGHTHS[len(eighths)], main[1] if main[0] == "█" else FAINT
    if not others or main[1].colour is None:
        return main
    # A cell has two colours, so a third, thinnest layer is drawn as part of the one below.
    lower, upper = sorted((main, max(others, key=others.count)), key=eighths.index)
    return EIGHTHS[eighths.index(upper)], CellStyle(lower[1].colour, upper[1].colour)
