"""One GPU: every reading, what slows it down, its instances, its processes and its history."""

from gputop_lock.autopilot.gpu_rules import HARDWARE_SLOWDOWN, HARDWARE_THERMAL, POWER_BRAKE, SOFTWARE_THERMAL
from gputop_lock.base.text import plural
from gputop_lock.base.units import format_size, format_span
from gputop_lock.model import Booking, Gpu
from gputop_lock.render.dashboard.bars import memory_bar, util_bar, util_swatch
from gputop_lock.render.dashboard.clock import clock
from gputop_lock.render.dashboard.figures import history_pane
from gputop_lock.render.dashboard.holders import holder_of
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, halves, ready, stacked, warnings
from gputop_lock.render.dashboard.pane import Chrome, PaneRow, listing, remark
from gputop_lock.render.dashboard.process_table import listed, sorted_pane
from gputop_lock.render.dashboard.rows import Row, fit, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.table import Facts, dotted, fact_rows
from gputop_lock.render.dashboard.targets import gpu_key
from gputop_lock.render.wording import DASH, EXCLUSIVE_PROCESS, reading, short_model
from gputop_lock.scheduling.outside import OUTSIDE_MIB

# NVML's clock event reasons.
_ALARMING = {
    SOFTWARE_THERMAL: "heat, by the driver",
    HARDWARE_THERMAL: "heat, by the hardware",
    POWER_BRAKE: "the power supply's brake",
    HARDWARE_SLOWDOWN: "hardware slowdown",
}
_HARMLESS = {0x1: "idle", 0x2: "clocks set by an admin", 0x4: "power cap", 0x10: "sync boost", 0x100: "display clock"}


def gpu_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome, snapshot = chrome_for(width, height), scene.snapshot
    inner = chrome.inner(width)
    gpu = next((each for each in snapshot.gpus if gpu_key(each) == scene.view.page.key), None)
    if gpu is None:
        gone = remark("facts", "GPU", "The driver no longer lists it.", inner)
        return chrome, stacked([[ready(gone, width, 1)]], chrome, height - 2)

    parts = [each for each in snapshot.gpus if gpu.split and each.index == gpu.index and each.instance is not None]
    if sides := halves(inner):
        use, health = fact_rows(_use(scene, gpu, parts, sides[0] - 2), sides[0] - 2), fact_rows(_health(gpu), sides[1])
        count = max(len(use), len(health))
        use, health = (rows + [[]] * (count - len(rows)) for rows in (use, health))
        rows = [[*fit(left, sides[0] - 2), gap(2), *right] for left, right in zip(use, health, strict=True)]
    else:
        rows = fact_rows([*_use(scene, gpu, parts, inner), *_health(gpu)], inner)
    facts = listing("facts", f"GPU {gpu.label} · {gpu.name.removeprefix('NVIDIA ') or DASH}", rows)

    here = (each._replace(uses=[use for use in each.uses if use[0] in (gpu, *parts)]) for each in listed(scene))
    processes = [each for each in here if each.uses]
    table = sorted_pane(scene, "Processes", processes, inner) if processes else None
    alerts = [alert for alert in snapshot.alerts if alert.gpu == gpu.index]
    pane_rows = [
        [ready(facts, width, 14)],
        warnings(scene, alerts, chrome, width),
        [ready(table or remark("processes", "Processes", "None", inner), width, 5)],
        [Part(lambda lines: history_pane(scene, "History", gpu, inner, lines), width, (4, 8, 16))],
    ]
    return chrome, stacked(pane_rows, chrome, height - 2)


def _of(value: str, limit: float | None, words: str) -> Row:
    return [(value, MUTED if value == DASH else PLAIN), (words.format(limit) if limit else "", MUTED)]


def _use(scene: Scene, gpu: Gpu, instances: list[Gpu], width: int) -> Facts:
    free = "" if gpu.free_mib is None else f" · {format_size(gpu.free_mib)} free"
    free += f" · {format_size(gpu.unlisted_mib)} unlisted" * (gpu.unlisted_mib > OUTSIDE_MIB)
    total = " of the host's memory" if gpu.unified else f" of {format_size(gpu.total_mib)}"
    holder = [(f"MIG · {plural(len(instances), 'instance')}", PLAIN)] if gpu.split else holder_of(scene, gpu, width - 8)
    bookings = [each for each in scene.snapshot.bookings if gpu.uuid in each.gpus]
    return [
        ("Holder", [(f"✗ {gpu.error}", BAD)] if gpu.error else holder),
        ("Drained", "" if gpu.drain is None else gpu.drain or "no reason given"),
        *(("" if at else "Booked", _booking(scene, each)) for at, each in enumerate(bookings)),
        *((each.label, _instance(scene, each, width - 8)) for each in instances),
        ("Memory", [(format_size(gpu.used_mib), PLAIN), (total + free, MUTED)]),
        ("", memory_bar(scene, gpu, max(0, min(40, width - 10))) if gpu.used_mib is not None and gpu.total_mib else ""),
        ("Util", _of(reading(gpu.util, "%"), None, "")),
        ("", util_bar(gpu.util, util_swatch(scene, gpu), max(0, min(40, width - 10))) if gpu.util is not None else ""),
        ("Power", _of(reading(gpu.power_w, "W"), gpu.power_limit_w, " of {:.0f}W")),
        ("UUID", gpu.uuid),
    ]


def _booking(scene: Scene, booking: Booking) -> Row:
    slot = f"{clock(booking.at, scene.snapshot.at)} for {format_span(booking.time_limit)}"
    return dotted(slot, [scene.in_full(booking.uid, booking.user)], booking.name, [(booking.id, MUTED)])


def _instance(scene: Scene, gpu: Gpu, width: int) -> Row:
    memory = f"{format_size(gpu.used_mib)}/{format_size(gpu.total_mib)}"
    return dotted(short_model(gpu.name), memory, holder_of(scene, gpu, max(6, width - 26)))


def _health(gpu: Gpu) -> Facts:
    errors, mode = gpu.ecc_errors, gpu.compute_mode or ""
    ecc = (DASH, MUTED) if errors is None else (plural(errors, "uncorrected error"), BAD if errors else PLAIN)
    return [
        ("Temp", _of(reading(gpu.temp_c, "°C"), gpu.slowdown_c, " · slows down at {}°C")),
        ("Fan", _of(reading(gpu.fan_percent, "%"), None, "")),
        ("Clocks", [("core ", MUTED), *_of(reading(gpu.core_mhz, " MHz"), gpu.core_max_mhz, " of {}")]),
        ("", [("memory ", MUTED), *_of(reading(gpu.memory_mhz, " MHz"), gpu.memory_max_mhz, " of {}")]),
        *(("" if at else "Slowed", reason) for at, reason in enumerate(_slowdowns(gpu.clock_reasons))),
        ("ECC", [ecc]),
        ("Mode", {"exclusive": f"{EXCLUSIVE_PROCESS}: never shared", "prohibited": "prohibited"}.get(mode, "")),
        ("Needs", [(f"a {gpu.recovery}", BAD)] if gpu.recovery else ""),
    ]


def _slowdowns(reasons: int | None) -> list[Row]:
    if reasons is None:
        return [[(DASH, MUTED)]]
    rows: list[Row] = [[(f"▲ {words}", WARN)] for bit, words in _ALARMING.items() if reasons & bit]
    rows += [[(words, PLAIN)] for bit, words in _HARMLESS.items() if reasons & bit]
    return rows or [[(f"for reason {reasons:#x}" if reasons else "no", PLAIN)]]
