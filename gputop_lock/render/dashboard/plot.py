"""One GPU's memory over time, stacked by job and drawn in eighth blocks."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from gputop_lock.model import Gpu, GpuSample, Sample
from gputop_lock.records.history import STEP_SECONDS
from gputop_lock.render.dashboard.rows import Row, Span, runs
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, CellStyle
from gputop_lock.render.wording import EIGHTHS

_at = attrgetter("at")


class Plot(NamedTuple):
    rows: list[Row]
    peak_mib: int | None
    jobs: Sequence[str]  # in order of first appearance
    areas: Mapping[str | None, float]  # in full columns, by job id or None, without the newest column


def cap_row(scene: Scene, gpu: Gpu, height: int) -> int | None:
    """The row of the dashed line, counted from the top. A low plot has one only while jobs share the GPU."""
    cap_percent = scene.cap_percent(gpu)
    if cap_percent is None or cap_percent >= 100 or height < (2 if scene.holders[gpu.uuid] else 3):
        return None
    return min(height - 1, height * (100 - cap_percent) // 100)


def plot(scene: Scene, gpu: Gpu, width: int, height: int) -> Plot:
    """Columns are fixed slices of the clock, so all but the newest stay as they are until the chart moves on."""
    snapshot, view = scene.snapshot, scene.view
    step = view.span / width
    newest = int(snapshot.at // step)
    history = scene.past.samples if scene.past else ()
    first = bisect_left(history, (newest - width + 1) * step, key=_at)
    last = bisect_left(history, newest * step, key=_at)
    closed = history[first:last]
    cap = cap_row(scene, gpu, height)
    inputs = (newest, step, width, height, cap, len(closed), closed[:1], closed[-1:], view.job_colours, view.colour)
    past = scene.memo.get(
        ("plot", gpu.label), inputs, lambda: _draw(scene, _fullest(scene, gpu, closed, newest, width), (), height, cap)
    )
    recent = [sample.gpus[gpu.label] for sample in history[last:] if gpu.label in sample.gpus]
    if snapshot.driver.state == "ok":
        recent.append(GpuSample(gpu.used_mib, gpu.total_mib, scene.shares(gpu)))
    fullest = max((each for each in recent if each.used_mib is not None), key=_used, default=None)

    def whole() -> Plot:
        now = _draw(scene, [fullest], past.jobs, height, cap)
        peak = max((mib for mib in (past.peak_mib, now.peak_mib) if mib is not None), default=None)
        return Plot([left + right for left, right in zip(past.rows, now.rows, strict=True)], peak, now.jobs, past.areas)

    return scene.memo.get(("whole plot", gpu.label), (inputs, fullest and fullest[:3]), whole)


def _used(sample: GpuSample) -> int:
    return sample.used_mib or 0


def _fullest(scene: Scene, gpu: Gpu, samples: Sequence[Sample], newest: int, width: int) -> list[GpuSample | None]:
    """The fullest sample of each column before the newest."""
    step, label = scene.view.span / width, gpu.label
    columns: list[GpuSample | None] = [None] * (width - 1)
    valid_for = max(2.5 * max(STEP_SECONDS, scene.view.interval), 1.9 * scene.past.step if scene.past else 0)
    oldest = newest - width + 1
    before: tuple[float, int, GpuSample] | None = None

    def bridge(at: float, column: int) -> None:
        if before and column > before[1] + 1 and at - before[0] <= valid_for:
            columns[before[1] + 1 : column] = [before[2]] * (column - before[1] - 1)

    for sample in samples:
        found, column = sample.gpus.get(label), int(sample.at // step) - oldest
        if found and found.used_mib is not None and 0 <= column < width - 1:
            best = columns[column]
            if best is None:
                bridge(sample.at, column)
            if best is None or found.used_mib >= _used(best):
                columns[column] = found
            before = (sample.at, column, found)
    bridge(newest * step, width - 1)
    return columns


def _draw(
    scene: Scene, samples: Sequence[GpuSample | None], known: Sequence[str], height: int, cap: int | None
) -> Plot:
    swatches = {job: scene.swatch(job, "█") for job in known}
    unowned = scene.swatch(None, "█")
    columns = []
    areas: dict[str | None, float] = {}
    for sample in samples:
        layers = []
        if sample and sample.total_mib:
            for job in sample.jobs:
                if job not in swatches:
                    swatches[job] = scene.swatch(job, "█")
            # Memory that no job owns seldom moves, so at the bottom it doesn't fray the outline.
            scale, stacked = 8 * height / sample.total_mib, max(0, _used(sample) - sum(sample.jobs.values()))
            layers.append((round(stacked * scale), unowned))
            areas[None] = areas.get(None, 0) + stacked / sample.total_mib
            for job, swatch in swatches.items():
                if (mib := sample.jobs.get(job, 0)) > 0:
                    stacked += mib
                    areas[job] = areas.get(job, 0) + mib / sample.total_mib
                    layers.append((max(1, round(stacked * scale)), swatch))
        columns.append(_column(tuple(layers), height, cap))
    rows = [runs([column[y] for column in columns]) for y in range(height)]
    return Plot(rows, max((_used(sample) for sample in samples if sample), default=None), list(swatches), areas)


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
