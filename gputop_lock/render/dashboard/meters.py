"""The GPU pane: a line for each GPU with its memory by job, its readings and who has it."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop_lock.base.text import pad, plural
from gputop_lock.base.titles import nickname
from gputop_lock.model import WARNING, Alert, Gpu, Job, Snapshot
from gputop_lock.render.dashboard.pane import COLUMN_GAP, Pane, column_width, listing
from gputop_lock.render.dashboard.rows import Row, Span, cells, first_fitting, fit, fold, gap, join, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, FAINT, GOOD, MUTED, PLAIN, STRONG, WARN, CellStyle, severity_mark
from gputop_lock.render.dashboard.targets import gpu_key
from gputop_lock.render.wording import DASH, EXCLUSIVE_PROCESS, LOGIN_CELLS, OUTSIDE_MIB, gib, reading, short_model
from gputop_lock.scheduling.fit import is_worked_unlisted

BAR = "▆"
TRACK = "▁"


class Columns(NamedTuple):
    """Cells for each part of a line; 0 leaves the part out."""

    space: int
    model: int
    bar: int
    memory: int
    util_bar: int
    temp: int
    power: int
    holder: int


def meter_columns(scene: Scene, width: int, height: int) -> int:
    return 2 if width >= 72 and len(scene.snapshot.gpus) > max(4, height * 0.36) else 1


def meters_pane(scene: Scene, inner: int, columns: int) -> Pane:
    gpus = scene.snapshot.gpus
    if not gpus:
        return listing("gpus", "GPUs", _no_readings(scene, inner))
    width = column_width(inner, columns)
    plan = _plan(scene, width)
    captions = [
        (column * (width + COLUMN_GAP) + at, caption)
        for column in range(columns)
        for at, caption in _captions(scene, plan)
    ]
    model = "" if plan.model else common_model(scene.snapshot)
    title = f"{sum(gpu.instance is None for gpu in gpus)}× {model}" if model else "GPUs"
    keys = [gpu_key(gpu) for gpu in gpus]
    return Pane("gpus", title, len(gpus), lambda at: _line(scene, gpus[at], plan), keys, columns, captions=captions)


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


def _plan(scene: Scene, width: int) -> Columns:
    model = min(12, max(cells(short_model(gpu.name)) for gpu in scene.snapshot.gpus))
    if width >= 104:
        plan = Columns(2, model, 0, 10, min(16, width // 12), 4, 8, min(48, width * 26 // 100))
    elif width >= 70:
        plan = Columns(1, 0 if common_model(scene.snapshot) else min(8, model), 0, 10, 6, 4, 5, width * 26 // 100)
    elif width >= 50:
        plan = Columns(1, 0, 0, 4, 0, 4, 5, width * 32 // 100)
    else:
        plan = Columns(1, 0, 0, 4, 0, 4 if width >= 32 else 0, 0, max(5, width * 24 // 100))
    parts = [plan.model, plan.memory, plan.util_bar + 4 + bool(plan.util_bar), plan.temp, plan.power, plan.holder]
    taken = scene.label_width + sum(part + plan.space for part in parts if part) + plan.space + (width >= 50)
    return plan._replace(bar=max(0, width - taken))


def _captions(scene: Scene, plan: Columns) -> list[tuple[int, str]]:
    if not plan.util_bar:
        return []
    memory = scene.label_width + plan.space + (plan.model and plan.model + plan.space)
    util = memory + plan.bar + plan.memory + 2 * plan.space
    temp = util + plan.util_bar + 5 + plan.space
    power = temp + plan.temp + plan.space + plan.power - 5
    holder = power + 5 + plan.space + 1
    return [
        (util - plan.space - 6, "memory"),
        (util + plan.util_bar + 1, "util"),
        (temp, "temp"),
        (power, "power"),
        (holder, "holder"),
    ]


def _line(scene: Scene, gpu: Gpu, plan: Columns) -> Row:
    space = gap(plan.space)
    row: Row = [(gpu.label.rjust(scene.label_width), STRONG if gpu.instance is None else PLAIN), space]
    if plan.model:
        row += [(pad(short_model(gpu.name), plan.model), MUTED), space]
    if gpu.error:
        return [*row, (f"✗ {gpu.error}", BAD)]
    live = scene.snapshot.driver.state == "ok"

    alerts = [each for each in scene.snapshot.alerts if each.gpu == gpu.index and each.severity >= WARNING]

    def figure(text: str, size: int, *kinds: str) -> Row:
        """In 'reading/limit', the limit steps back."""
        if not size:
            return []
        now, slash, limit = text.rjust(size).partition("/")
        row = [space, (now, _alert_style(alerts, kinds) if live and text != DASH else MUTED)]
        return [*row, (slash + limit, MUTED)] if slash else row

    if gpu.split:
        instances = sum(other.index == gpu.index for other in scene.usable)
        row += fit([(f"MIG · {plural(instances, 'instance')}", MUTED)], plan.bar + plan.space + plan.memory)
    else:
        row += memory_bar(scene, gpu, plan.bar)
        row += figure(_used(gpu, plan), plan.memory, "memory")
    if plan.util_bar:
        filled = round(plan.util_bar * min(100, max(0, gpu.util or 0)) / 100) or int(bool(gpu.util))
        row += [space, ("━" * filled, PLAIN if live else MUTED), ("─" * (plan.util_bar - filled), FAINT), gap(1)]
    row += figure(reading(gpu.util, "%"), 4, "idle", "starved", "hang")[bool(plan.util_bar) :]
    row += figure(reading(gpu.temp_c, "°"), plan.temp, "thermal")
    power = reading(gpu.power_w, "W")
    if plan.power >= 8 and gpu.power_w is not None and gpu.power_limit_w and gpu.power_limit_w < 999.5:
        power = f"{gpu.power_w:.0f}/{gpu.power_limit_w:.0f}W"
    row += figure(power, plan.power, "power")
    return row if gpu.split else [*row, gap(plan.space + bool(plan.power)), *holder_of(scene, gpu, plan.holder)]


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


def holder_of(scene: Scene, gpu: Gpu, width: int) -> Row:
    holders = scene.holders[gpu.uuid]
    if not gpu.uuid:
        return [(DASH, MUTED)]
    if holders:
        named = [(job.id, job.title, job.shared, job.stalled) for job in holders]
        inputs = named, scene.owner(holders[0]), width, scene.view.job_colours, scene.logins
        return scene.memo.get(
            ("holder", gpu.label),
            inputs,
            lambda: _sharers(scene, holders, width) if holders[1:] else _sole_holder(scene, holders[0], width),
        )
    if gpu.withheld:
        forms = f"✗ {gpu.withheld}", f"✗ {gpu.recovery or gpu.compute_mode}"
        return first_fitting(([(words, BAD)] for words in forms), width) or [("✗", BAD)]
    outside = [process for process in gpu.processes if process.compute and not process.job]
    if sum(process.used_mib or 0 for process in outside) > OUTSIDE_MIB:
        user = scene.person(outside[0].uid, outside[0].user, room=min(width - 2, LOGIN_CELLS))
        choices = [[("◇ ", WARN), user, (note, MUTED)] for note in (" · outside the lock", " · no lock", "")]
        return first_fitting(choices, width) or [("◇ ", WARN), user]
    if is_worked_unlisted(gpu, OUTSIDE_MIB):
        unlisted = ("◇ unlisted process · no lock", "◇ unlisted process", "◇ unlisted", "◇ used")
        return first_fitting(([(words, WARN)] for words in unlisted), width) or [("◇", WARN)]
    if scene.snapshot.is_silent(gpu):
        return first_fitting(([(words, WARN)] for words in ("▲ not answering", "▲ silent")), width) or [("▲", WARN)]
    if scene.snapshot.is_faulty(gpu):
        return first_fitting(([(words, BAD)] for words in ("○ free, but faulty", "○ faulty")), width) or [("○", BAD)]
    if place := scene.snapshot.kept.get(gpu.uuid):
        words = (f"○ free · kept for #{place}", f"○ kept for #{place}", f"○ for #{place}")
        return first_fitting(([(each, MUTED)] for each in words), width) or [(f"○ #{place}", MUTED)]
    free = ("○ free" if width >= 6 else "free", GOOD)
    notes = (f" · {EXCLUSIVE_PROCESS}", " · exclusive", " · excl") if gpu.compute_mode == "exclusive" else ()
    return first_fitting(([free, (note, MUTED)] for note in notes), width) or [free]


def _sharers(scene: Scene, holders: list[Job], width: int) -> Row:
    """Who they are matters more than what they run."""
    by_person: dict[Span, list[Row]] = {}
    for job in holders:
        style = WARN if job.stalled else scene.style(job.id)
        by_person.setdefault(scene.person(job.uid, job.user), []).append([(nickname(job.name, job.cmd, 14), style)])
    mark, plus, people = ("◐ ", PLAIN), (" + ", MUTED), [[person] for person in by_person]

    def forms() -> Iterator[Row]:
        yield join(([person, gap(1), *join(jobs, (", ", MUTED))] for person, jobs in by_person.items()), plus)
        if len(people) == 1:
            yield [*people[0], (f" · {len(holders)} jobs", MUTED)]
        yield join(people, plus)
        yield join(people, ("+", MUTED))
        yield [*people[0], (f" +{len(people) - 1}", MUTED)]

    return [mark, *(first_fitting(forms(), width - 2) or [(f"×{len(holders)}", PLAIN)])]


def _sole_holder(scene: Scene, job: Job, width: int) -> Row:
    style = scene.style(job.id)
    row: Row = [("◐ " if job.shared else "● ", style), scene.owner(job)]
    if row_width(row) > width - 8:
        row[1] = scene.person(job.uid, job.user, room=min(width - 2, LOGIN_CELLS))
    room = width - row_width(row) - 1
    if job.stalled and room >= 7:
        row, room = [*row, (" stopped", WARN)], room - 8
    title = job.title or job.kind
    return [*row, gap(1), (nickname(job.name, title, room), style)] if room >= 7 else row
