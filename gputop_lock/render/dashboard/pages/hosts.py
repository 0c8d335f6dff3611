"""Several servers: where GPUs are free, above a look at the one under the cursor."""

from collections.abc import Sequence

from gputop_lock.base.text import cut, plural
from gputop_lock.base.units import format_duration
from gputop_lock.model import WARNING, Gpu, Snapshot
from gputop_lock.monitor.remote.host import Host
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.alerts import shown_alerts
from gputop_lock.render.dashboard.footer import footer
from gputop_lock.render.dashboard.meters import common_model, meter_columns, meters_pane
from gputop_lock.render.dashboard.outlook import when_free
from gputop_lock.render.dashboard.pages.help import help_page
from gputop_lock.render.dashboard.pages.layout import Part, chrome_for, ready, stacked, warnings
from gputop_lock.render.dashboard.pane import Chrome, Pane, remark
from gputop_lock.render.dashboard.queue import queue_pane
from gputop_lock.render.dashboard.queue_entries import queue_entries
from gputop_lock.render.dashboard.rows import Row, Span, cells, first_fitting, fit, gap, row_width, spread
from gputop_lock.render.dashboard.scene import Memo, Scene
from gputop_lock.render.dashboard.screen import SMALLEST, Frame, assembled, notice
from gputop_lock.render.dashboard.style import ACCENT, BAD, GOOD, MUTED, PLAIN, STRONG, WARN, badge, severity_mark
from gputop_lock.render.dashboard.table import Column, Table, dotted
from gputop_lock.render.dashboard.view import View
from gputop_lock.render.hosts import free_gpus, most_room
from gputop_lock.render.wording import DASH, for_viewer, reading

_MOST_MARKS = 16


def as_heard(host: Host, now: float) -> Snapshot | None:
    """Its last Snapshot under the name that the user gave it. That of a silent host shows as old readings."""
    if (snapshot := host.snapshot) is None:
        return None
    if host.state == "ok":
        return snapshot._replace(host=host.name)
    read_at = (snapshot.driver.read_at or snapshot.at) - (now - (host.heard_at or now))
    message = f"{host.name} is {_trouble(host)}"
    driver = snapshot.driver._replace(state="stale", message=message, read_at=read_at)
    return snapshot._replace(host=host.name, driver=driver)


def _trouble(host: Host) -> str:
    state = "of another version" if host.state == "other version" else host.state
    return f"{state}: {host.cause}" if host.cause else state


def draw_hosts(hosts: Sequence[Host], view: View, now: float, own_release: str, width: int, height: int) -> Frame:
    if width < SMALLEST[0] or height < SMALLEST[1]:
        return notice("Too small", width, height)
    bars = _header(hosts, width), footer(view, True, width)
    if view.page.kind == "help":
        return assembled(bars, *help_page(width, height), view)
    chrome = chrome_for(width, height)
    inner, title = chrome.inner(width), f"Servers · /{view.filter}" if view.filter else "Servers"
    # A release is worth naming only where it differs from ours.
    hosts = [host._replace(release="") if host.release == own_release else host for host in hosts]
    shown = [host for host in hosts if view.matches(host.name, host.state, _model(host))]
    chosen = next((host for host in shown if host.name == view.cursors.get("hosts")), shown[0] if shown else None)
    table = _table(shown, title, now, inner) if shown else remark("hosts", title, "Nothing matches", inner)
    lines = table.length + bool(table.head)
    pane_rows = [[Part(lambda _: table, width, (min(lines, max(1, height - 10)), lines, lines))]]
    pane_rows += _preview(chosen, view, now, chrome, width, height) if chosen else []
    return assembled(bars, chrome, stacked(pane_rows, chrome, height - 2), view)


def _header(hosts: Sequence[Host], width: int) -> Row:
    live = [host.snapshot for host in hosts if host.snapshot and host.state == "ok"]
    free, total = sum(len(free_gpus(each)) for each in live), sum(len(each.usable) for each in live)
    simulated = [(" SIMULATED ", badge(ACCENT))] if any(each.simulated for each in live) else []
    count: Row = [(f"{free} of {plural(total, 'GPU')} free", GOOD if free else PLAIN)]
    away: Row = [(f"{len(hosts) - len(live)} not answering", WARN)] if len(live) < len(hosts) else []
    left = [("gpulock  ", ACCENT), (f"{plural(len(hosts), 'server')}  ", STRONG)][(width < 72) + (width < 32) :]
    room = width - 3 - row_width(left + simulated)
    right = first_fitting([dotted(count, away), count, [(f"{free} free", count[0][1])]], room)
    return fit([gap(1), *spread(left + simulated, right, width - 2)], width)


def _model(host: Host) -> str:
    return (common_model(host.snapshot) or "mixed") if host.snapshot and host.snapshot.gpus else ""


def _table(hosts: Sequence[Host], title: str, now: float, width: int) -> Pane:
    most = max((len(host.snapshot.usable) for host in hosts if host.snapshot), default=0)
    spaced = width >= 70 and most <= 8
    columns = [
        Column("host", min(max(4, *(cells(host.name) for host in hosts)), max(8, width // 4))),
        Column("free", 5 + (most > 9) * 2 + (width >= 60), True),
        Column("for you", max([7, *(row_width(when_free(host.snapshot)) for host in hosts if host.snapshot)])),
        Column("GPUs", max(4, min(most, _MOST_MARKS + 1) * (1 + spaced) - spaced)),
        Column("model", min(12, max(5, *(cells(_model(host)) for host in hosts)))),
        Column("room", 6, True),
        Column("util", 4, True),
        Column("running", 7, True),
        Column("waiting", 7, True),
        Column("state", 10),
    ]
    table = Table(columns, ("running", "util", "room", "waiting", "model", "GPUs"), width)

    def line(at: int) -> Row:
        host = hosts[at]
        if host.snapshot and host.state == "ok":
            return table.line(_live(host, host.snapshot, spaced, table.rest))
        mark, style = {"connecting": ("…", MUTED), "slow": ("▲", WARN)}.get(host.state, ("✗", BAD))
        age = f"last heard {format_duration(now - host.heard_at)} ago" if host.heard_at else ""
        name = fit([(host.name, STRONG)], table.columns[0].width)
        return [
            *name,
            gap(2),
            *dotted([(f"{mark} {host.state}", style)], *([(each, MUTED)] for each in (age, host.cause) if each)),
        ]

    return Pane("hosts", title, len(hosts), line, [host.name for host in hosts], head=table.head())


def _live(host: Host, snapshot: Snapshot, spaced: bool, spare: int) -> dict[str, Row]:
    gpus, free = snapshot.usable, free_gpus(snapshot)
    marks = [span for gpu in gpus[:_MOST_MARKS] for span in (_mark(snapshot, gpu, gpu in free), gap(spaced))][:-1]
    utils = [gpu.util for gpu in gpus if gpu.util is not None]
    alerts = [alert for alert in snapshot.alerts if alert.severity >= WARNING]
    mark, style = severity_mark(max((alert.severity for alert in alerts), default=0))
    spelled = len(alerts) == 1 and spare >= 30 and not host.release
    trouble = for_viewer(alerts[0].message, snapshot) if spelled else plural(len(alerts), "alert")
    notes: list[Row] = [
        [("▲ no readings", WARN)] if snapshot.driver.state != "ok" else [],
        [(f"{mark} {trouble}", style)] if alerts else [],
        [(f"gpulock {host.release}", MUTED)] if host.release else [],
    ]
    room = most_room(free)
    return {
        "host": [(host.name, STRONG)],
        "free": [(str(len(free)), GOOD._replace(bold=True) if free else PLAIN), (f"/{len(gpus)}", MUTED)],
        "for you": when_free(snapshot) or [("?", MUTED)],
        "GPUs": [*marks, ("…" * (len(gpus) > _MOST_MARKS), MUTED)],
        "model": [(_model(host), PLAIN)],
        "room": [(room, MUTED if room == DASH else PLAIN)],
        "util": [(reading(sum(utils) / len(utils) if utils else None, "%"), PLAIN)],
        "running": [(str(len(snapshot.running)), PLAIN if snapshot.running else MUTED)],
        "waiting": [(f"{snapshot.queue_length:,}", PLAIN if snapshot.waiting else MUTED)],
        "state": dotted(*notes) or [("ok", MUTED)],
    }


def _mark(snapshot: Snapshot, gpu: Gpu, free: bool) -> Span:
    if free or gpu.withheld:
        return ("○", GOOD._replace(bold=True)) if free else ("✗", BAD)
    if gpu.drain is not None:
        return "⊘", WARN
    if holders := snapshot.holders(gpu):
        return "◐" if all(job.shared for job in holders) else "●", MUTED
    if snapshot.is_silent(gpu):
        return "▲", WARN
    return ("◌", MUTED) if gpu.uuid in snapshot.kept else ("◇", WARN)


def _preview(host: Host, view: View, now: float, chrome: Chrome, width: int, height: int) -> list[list[Part]]:
    inner, name = chrome.inner(width), cut(host.name, 24)
    if (snapshot := as_heard(host, now)) is None:
        words = f"{host.name} is {_trouble(host)}." + " Press r to try again now." * bool(host.cause)
        return [[ready(remark("facts", name, words, inner)._replace(inert=True), width, 4)]]
    job_colours = colours.assign({}, snapshot._replace(history=()))
    scene = Scene(snapshot, View(colour=view.colour, job_colours=job_colours), Memo())
    meters = meters_pane(scene, inner, meter_columns(scene, width, height))
    entries = queue_entries(scene, inner)
    wants = 1, min(max(1, len(entries)), 6), len(entries)
    parts = [
        ready(meters._replace(title=name), width, 16),
        Part(lambda lines: queue_pane(scene, entries, inner, lines), width, wants),
        *warnings(scene, shown_alerts(scene), chrome, width),
    ]
    return [[_inert(part)] for part in parts]


def _inert(part: Part) -> Part:
    return part._replace(make=lambda lines: part.make(lines)._replace(inert=True))
