"""The GPU pane: a line for each GPU with its memory by job, its readings and who has it."""

from functools import lru_cache
from typing import NamedTuple

from gputop_lock.base.text import pad, plural
from gputop_lock.base.units import format_span
from gputop_lock.model import WARNING, Alert, Gpu, Snapshot
from gputop_lock.render.dashboard.bars import TREND_CELLS, TREND_STEP, memory_bar, trends, util_bar, util_swatch
from gputop_lock.render.dashboard.holders import holder_of
from gputop_lock.render.dashboard.pane import COLUMN_GAP, Pane, column_width, listing
from gputop_lock.render.dashboard.rows import Row, Span, cells, fit, fold, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, MUTED, PLAIN, STRONG, CellStyle, severity_mark
from gputop_lock.render.dashboard.targets import gpu_key
from gputop_lock.render.wording import DASH, gib, reading, short_model


class Columns(NamedTuple):
    """Cells for each part of a line; 0 leaves the part out."""

    space: int
    model: int
    bar: int
    memory: int
    util_bar: int
    trend: int
    temp: int
    power: int
    holder: int


def meter_columns(scene: Scene, width: int, height: int) -> int:
    return 2 if width >= 72 and len(scene.snapshot.gpus) > max(4, height * 0.36) else 1


def meters_pane(scene: Scene, inner: int, columns: int) -> Pane:
    gpus = scene.snapshot.gpus
    if not gpus:
        return listing("gpus", "GPUs", _no_readings(scene, inner))
    pane, plan = scene.memo.get("meters", (scene.holdings, inner, columns), lambda: _laid_out(scene, inner, columns))
    recent = trends(scene) if plan.trend else {}
    return pane._replace(line=lambda at: _line(scene, gpus[at], plan, recent))


def _laid_out(scene: Scene, inner: int, columns: int) -> tuple[Pane, Columns]:
    """The pane without its lines, and its columns."""
    gpus, width = scene.snapshot.gpus, column_width(inner, columns)
    common = common_model(scene.snapshot)
    plan = _plan(width, scene.label_width, min(12, max([cells(short_model(gpu.name)) for gpu in gpus])), bool(common))
    captions = [
        (column * (width + COLUMN_GAP) + at, caption)
        for column in range(columns)
        for at, caption in _captions(scene.label_width, plan)
    ]
    model = "" if plan.model else common
    title = f"{sum(gpu.instance is None for gpu in gpus)}× {model}" if model else "GPUs"
    return Pane("gpus", title, len(gpus), lambda _: [], [*map(gpu_key, gpus)], columns, captions=captions), plan


def common_model(snapshot: Snapshot) -> str:
    models = {short_model(gpu.name) for gpu in snapshot.gpus if gpu.name}
    return models.pop() if len(models) == 1 else ""


def _no_readings(scene: Scene, width: int) -> list[Row]:
    for_good = scene.snapshot.driver.state != "stale" and not scene.snapshot.driver.lost
    paragraphs = (
        (f"No readings: {scene.snapshot.driver.message or 'the driver lists no GPU'}", PLAIN),
        ("The queue works as one slot. To see a simulated server, run gpulock-tui --demo" * for_good, MUTED),
    )
    return [[(line, style)] for prose, style in paragraphs for line in fold(prose, width)]


def _plan(width: int, label_width: int, model: int, alike: bool) -> Columns:
    """The bars of memory and utilisation share alike what the rest leaves."""
    if width >= 104:
        plan = Columns(2, model, 0, 10, 0, TREND_CELLS * (width >= 140), 4, 8, min(48, width * 25 // 100))
    elif width >= 70:
        plan = Columns(1, 0 if alike else min(8, model), 0, 10, 0, 0, 4, 5, width * 26 // 100)
    elif width >= 50:
        plan = Columns(1, 0, 0, 4, 0, 0, 4, 5, width * 30 // 100)
    else:
        plan = Columns(1, 0, 0, 4, 0, 0, 4 if width >= 32 else 0, 0, max(5, width * 24 // 100))
    parts = [plan.model, plan.memory, 4, plan.trend, plan.temp, plan.power, plan.holder]
    left = width - label_width - sum(part + plan.space for part in parts if part) - plan.space - (width >= 50)
    each = (left - 1) // 2
    return plan._replace(bar=left - each - 1, util_bar=each) if each >= 4 else plan._replace(bar=max(0, left))


def _captions(label_width: int, plan: Columns) -> list[tuple[int, str]]:
    if plan.memory < 10:
        return []
    memory = label_width + plan.space + (plan.model and plan.model + plan.space)
    util = memory + plan.bar + plan.memory + 2 * plan.space
    trend = util + plan.util_bar + 5 + plan.space
    temp = trend + (plan.trend and plan.trend + plan.space)
    power = temp + plan.temp + plan.space + plan.power - 5
    return [
        (util - plan.space - 6, "memory"),
        (util + plan.util_bar + 1, "util"),
        *[(trend, f"last {format_span(TREND_CELLS * TREND_STEP)}")] * bool(plan.trend),
        (temp, "temp"),
        (power, "power"),
        (power + 5 + plan.space + 1, "holder"),
    ]


def _line(scene: Scene, gpu: Gpu, plan: Columns, recent: dict[str, Row]) -> Row:
    label, snapshot = gpu.label, scene.snapshot
    if gpu.error:
        return [*_name(scene, gpu, plan), (f"✗ {gpu.error}", BAD)]
    live, space = snapshot.driver.state == "ok", " " * plan.space
    alerts = [each for each in snapshot.alerts if each.gpu == gpu.index and each.severity >= WARNING]
    usual = PLAIN if live else MUTED

    def style(*kinds: str) -> CellStyle:
        return _alert_style(alerts, kinds) if live and alerts else usual

    def memory() -> Row:
        if not gpu.split:
            return memory_bar(scene, gpu, plan.bar) + _figure(_used(gpu, plan), plan.memory, space, style("memory"))
        instances = sum(other.index == gpu.index for other in scene.usable)
        return fit([(f"MIG · {plural(instances, 'instance')}", MUTED)], plan.bar + plan.space + plan.memory)

    def steady() -> tuple[Row, Span]:
        return _name(scene, gpu, plan) + memory(), util_swatch(scene, gpu)

    # Memory seldom moves, unlike the readings that follow it.
    start, swatch = scene.memo.get(("meter", label), (scene.holdings, live, alerts, plan), steady)
    row = start + _utilisation(gpu.util, swatch, style("idle", "starved", "hang"), plan)
    if plan.trend:
        row += [gap(plan.space), *recent[label]]
    row += _figure(reading(gpu.temp_c, "°"), plan.temp, space, style("thermal"))
    if plan.power >= 8 and gpu.power_w is not None and gpu.power_limit_w and gpu.power_limit_w < 999.5:
        row += _figure(f"{gpu.power_w:.0f}/{gpu.power_limit_w:.0f}W", plan.power, space, style("power"))
    else:
        row += _figure(reading(gpu.power_w, "W"), plan.power, space, style("power"))
    return row if gpu.split else [*row, gap(plan.space + bool(plan.power)), *holder_of(scene, gpu, plan.holder)]


@lru_cache(maxsize=512)
def _utilisation(util: int | None, swatch: Span, style: CellStyle, plan: Columns) -> Row:
    if not plan.util_bar:
        return _figure(reading(util, "%"), 4, " " * plan.space, style)
    return [gap(plan.space), *util_bar(util, swatch, plan.util_bar), *_figure(reading(util, "%"), 4, " ", style)]


def _name(scene: Scene, gpu: Gpu, plan: Columns) -> Row:
    row = [(gpu.label.rjust(scene.label_width), STRONG if gpu.instance is None else PLAIN), gap(plan.space)]
    return [*row, (pad(short_model(gpu.name), plan.model), MUTED), gap(plan.space)] if plan.model else row


@lru_cache(maxsize=512)
def _figure(text: str, size: int, lead: str, style: CellStyle) -> Row:
    """In 'reading/limit', the limit steps back."""
    now, slash, limit = text.rjust(size).partition("/")
    style = MUTED if text == DASH else style
    return [] if not size else [(lead + now, style), (slash + limit, MUTED)] if slash else [(lead + now, style)]


def _used(gpu: Gpu, plan: Columns) -> str:
    if gpu.used_mib is None:
        return DASH
    if plan.memory < 10:
        return gib(gpu.used_mib, 0) + "G"
    return f"{gib(gpu.used_mib)}/{gib(gpu.total_mib)}G" if gpu.total_mib else gib(gpu.used_mib) + "G"


def _alert_style(alerts: list[Alert], kinds: tuple[str, ...]) -> CellStyle:
    """A reading takes colour only from the autopilot, so the two never disagree."""
    for alert in alerts:
        if alert.kind in kinds:
            return severity_mark(alert.severity)[1]
    return PLAIN
