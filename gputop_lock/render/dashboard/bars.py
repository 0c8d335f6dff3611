"""A GPU's memory and utilisation as bars, and its recent utilisation as a line of blocks."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter

from gputop_lock.model import Gpu, Sample
from gputop_lock.render.dashboard.measures import largest
from gputop_lock.render.dashboard.rows import Row, Span, fit, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED
from gputop_lock.render.wording import EIGHTHS

BAR = "▆"
TRACK = "▁"
TREND_CELLS, TREND_STEP = 20, 6.0


def memory_bar(scene: Scene, gpu: Gpu, width: int) -> Row:
    if gpu.used_mib is None or not gpu.total_mib:
        return fit([("unified memory" if gpu.unified else "", MUTED)], width)
    shares: list[tuple[str | None, int]] = [*scene.shares(gpu).items()]
    shares.append((None, gpu.used_mib - sum(mib for _, mib in shares)))
    row: Row = []
    filled = stacked = 0
    for job, mib in shares:
        if mib > 0:
            stacked += mib
            end = min(width, max(round(width * stacked / gpu.total_mib), filled + (job is not None)))
            glyph, style = scene.swatch(job, BAR)
            row.append((glyph * (end - filled), style))
            filled = end
    cap = scene.cap_percent(gpu) if scene.holders[gpu.uuid] else None
    mark = width if cap is None else round(width * cap / 100)
    if filled <= mark < width:
        return [*row, (TRACK * (mark - filled), FAINT), ("╎", MUTED), (TRACK * (width - mark - 1), FAINT)]
    return [*row, (TRACK * (width - filled), FAINT)]


def util_swatch(scene: Scene, gpu: Gpu) -> Span:
    return scene.swatch(largest(scene.shares(gpu)), BAR)


def util_bar(util: int | None, swatch: Span, width: int) -> Row:
    if util is None:
        return [gap(width)]
    filled = round(width * min(100, util) / 100) or int(bool(util))
    return [(swatch[0] * filled, swatch[1]), (TRACK * (width - filled), FAINT)]


def trends(scene: Scene) -> dict[str, Row]:
    """By GPU label, the mean utilisation in each of the last slices of the clock. A stall is a dip."""
    history, newest = scene.snapshot.history, scene.snapshot.at // TREND_STEP

    def drawn() -> dict[str, Row]:
        starts = [(newest - back) * TREND_STEP for back in range(TREND_CELLS, -1, -1)]
        edges = [bisect_left(history, start, key=attrgetter("at")) for start in starts]
        columns = [_blocks(scene, start, history[a:b]) for start, (a, b) in zip(starts, pairwise(edges), strict=False)]
        return {label: [("".join([column.get(label, " ") for column in columns]), MUTED)] for label in labels}

    labels = [gpu.label for gpu in scene.snapshot.gpus]
    last_sampled = min(history[-1].at, newest * TREND_STEP) if history else None
    return scene.memo.get("trends", (newest, last_sampled, labels), drawn)


def _blocks(scene: Scene, start: float, samples: Sequence[Sample]) -> dict[str, str]:
    """One slice of every GPU. They stop short of a cell's top, so that the lines don't run together."""

    def made() -> dict[str, str]:
        utils: dict[str, list[int]] = {}
        for sample in samples:
            for label, gpu in sample.gpus.items():
                if gpu.util is not None:
                    utils.setdefault(label, []).append(min(100, gpu.util))
        return {label: EIGHTHS[1 + round(sum(each) / len(each) / 20)] for label, each in utils.items()}

    return scene.memo.get(("trend", start // TREND_STEP % TREND_CELLS), samples, made)
