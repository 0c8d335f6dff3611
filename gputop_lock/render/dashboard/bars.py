"""A GPU's memory and utilisation as bars, and its recent utilisation as a line of blocks."""

from bisect import bisect_left
from itertools import pairwise
from operator import attrgetter

from gputop_lock.model import Gpu
from gputop_lock.render.dashboard.measures import UTILISATION, largest
from gputop_lock.render.dashboard.rows import Row, fit, gap, runs
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN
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


def util_bar(scene: Scene, gpu: Gpu, width: int) -> Row:
    if gpu.util is None:
        return [gap(width)]
    filled = round(width * min(100, gpu.util) / 100) or int(bool(gpu.util))
    glyph, style = scene.swatch(largest(scene.shares(gpu)), BAR)
    return [(glyph * filled, style), (TRACK * (width - filled), FAINT)]


def trend(scene: Scene, gpu: Gpu) -> Row:
    """The mean utilisation in each of the last slices of the clock, in which a stall is a dip."""
    history, newest = scene.snapshot.history, scene.snapshot.at // TREND_STEP

    def drawn() -> Row:
        starts = ((newest - back) * TREND_STEP for back in range(TREND_CELLS, -1, -1))
        edges = [bisect_left(history, start, key=attrgetter("at")) for start in starts]
        slices = ([each.gpus[gpu.label] for each in history[a:b] if gpu.label in each.gpus] for a, b in pairwise(edges))
        return runs(
            [
                (EIGHTHS[1 + round(level.amount * 5 / 100)], MUTED if level.amount else FAINT)
                if level
                else (" ", PLAIN)
                for level in map(UTILISATION.level, slices)
            ]
        )

    settled = history[-1].at >= newest * TREND_STEP or history[-1].at if history else None
    return scene.memo.get(("trend", gpu.label), (newest, settled), drawn)
