"""The line of state at the top of the screen."""

from gputop_lock.base.text import cut
from gputop_lock.base.units import format_duration
from gputop_lock.model import CRITICAL
from gputop_lock.render.dashboard.clock import spelled
from gputop_lock.render.dashboard.rows import Row, fit, gap, join, row_width, spread
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import ACCENT, ALARM, GOOD, MUTED, PLAIN, STRONG, WARN, badge
from gputop_lock.render.wording import gib

_LEFT = ("brand", "host", "simulated", "remote", "driver", "cpu", "average", "ram", "swap")
_RIGHT = ("critical", "stale", "switch", "load", "clock")
# Each mention moves that part to its next shorter form, or drops it, until the line fits.
_GIVING_WAY = (
    *("driver", "critical", "brand", "swap", "clock", "switch", "load", "load", "swap", "average", "ram", "cpu"),
    *("critical", "stale", "host", "clock", "remote", "critical", "host", "load", "stale", "switch", "simulated"),
)
# These go first on a narrow screen, and beside any trouble.
_HOST_FIGURES = ("driver", "swap", "swap", "average", "brand", "ram", "cpu", "clock")


def header(scene: Scene, width: int) -> Row:
    parts = _parts(scene)
    sizes = {name: [row_width(form) + 2 for form in forms] for name, forms in parts.items()}
    excess = sum(each[0] for each in sizes.values() if each) - width
    troubled = not scene.snapshot.enabled or "stale" in parts or "critical" in parts
    for name in (*_HOST_FIGURES, *_GIVING_WAY) if troubled or width < 72 else _GIVING_WAY:
        if excess <= 0:
            break
        if parts.get(name):
            del parts[name][0]
            excess -= sizes[name].pop(0) - sum(sizes[name][:1])
    left, right = (join((parts[name][0] for name in side if parts.get(name)), gap(2)) for side in (_LEFT, _RIGHT))
    return fit([gap(1), *spread(left, right, width - 2)], width)


def _parts(scene: Scene) -> dict[str, list[Row]]:
    """The forms of each part, longest first."""
    snapshot, driver = scene.snapshot, scene.snapshot.driver
    parts: dict[str, list[Row]] = {
        "brand": [[("gpulock", ACCENT)]],
        "host": [[(cut(snapshot.host, 32), STRONG)], [(cut(snapshot.host.partition(".")[0], 10), STRONG)]],
        "load": _load(scene),
        "clock": [[(spelled(snapshot.at // 1, "%H:%M:%S")[:size], PLAIN)] for size in (8, 5)],
    }
    if snapshot.enabled:
        parts["switch"] = [[("● ", GOOD), (words, PLAIN)] for words in ("lock on", "on", "on")]
    else:
        parts["switch"] = [[(words, badge(WARN))] for words in (" ○ lock off for you ", " ○ off ", "off")]
    if snapshot.simulated:
        parts["simulated"] = [[(words, badge(ACCENT))] for words in (" SIMULATED ", "SIMULATED")]
    if scene.view.host:
        parts["remote"] = [[("read-only", WARN)]]
    if driver.version:
        parts["driver"] = [[(f"driver {driver.version}", MUTED)]]
    if snapshot.cpu_percent is not None:
        parts["cpu"] = [[("cpu ", MUTED), (f"{snapshot.cpu_percent:2.0f}%", PLAIN)]]
    if snapshot.ram_used_mib is not None and snapshot.ram_total_mib:
        used, total = gib(snapshot.ram_used_mib, int(snapshot.ram_used_mib < 10_000)), gib(snapshot.ram_total_mib, 0)
        parts["ram"] = [[("ram ", MUTED), (used, PLAIN), (f"/{total}G", MUTED)]]
    if snapshot.load_average is not None:
        parts["average"] = [[("load ", MUTED), (f"{snapshot.load_average:.{int(snapshot.load_average < 99)}f}", PLAIN)]]
    if snapshot.swap_used_mib is not None and snapshot.swap_total_mib is not None:
        used = gib(snapshot.swap_used_mib, int(0 < snapshot.swap_used_mib < 10_000))
        forms = [f"/{gib(snapshot.swap_total_mib, 0)}G" if snapshot.swap_total_mib else "G", "G"]
        parts["swap"] = [[("swap ", MUTED), (used, PLAIN), (form, MUTED)] for form in forms]
    if driver.state != "ok" and driver.read_at is not None and snapshot.gpus:
        age = format_duration(snapshot.at - driver.read_at)
        parts["stale"] = [[(words, WARN)] for words in (f"▲ readings {age} old", f"{age} old", age)]
    if critical := [alert for alert in snapshot.alerts if alert.severity >= CRITICAL]:
        more = f" +{len(critical) - 1}" if len(critical) > 1 else ""
        forms = [f" ◆ {cut(scene.prose(critical[0].message), room)}{more} " for room in (64, 36)]
        forms += [f" ◆ {len(critical)} critical ", f"◆{len(critical)}"]
        parts["critical"] = [[(form, badge(ALARM))] for form in forms]
    return parts


def _load(scene: Scene) -> list[Row]:
    total, waiting = len(scene.usable), scene.snapshot.queue_length
    if total:
        held = sum(bool(scene.holders[gpu.uuid]) for gpu in scene.usable)
        long, short = f"{held} of {total} held", f"{held}/{total} held"
    else:
        long = short = "slot held" if scene.snapshot.running else "slot free"
    queue = f"{waiting:,} waiting"
    forms = (f"{long} · {queue}", f"{short} · {queue}", queue) if waiting else (long, short, short)
    return [[(form, PLAIN)] for form in forms]
