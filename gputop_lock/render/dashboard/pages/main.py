"""The dashboard proper: meters, charts, queue, autopilot and log."""

from gputop_lock.render.dashboard.alerts import alerts_pane, full_length, shown_alerts
from gputop_lock.render.dashboard.budget import Needs, share_out
from gputop_lock.render.dashboard.chart_band import Band, band_for
from gputop_lock.render.dashboard.log import log_pane, shown_events
from gputop_lock.render.dashboard.meters import meter_columns, meters_pane
from gputop_lock.render.dashboard.pane import Chrome, PaneRow
from gputop_lock.render.dashboard.queue import queue_pane
from gputop_lock.render.dashboard.queue_entries import queue_entries
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.view import PaneName

# Lines that a queue keeps, however much a second chart could use them.
_QUEUE_BEFORE_CHARTS = 10
# What a narrow screen needs besides the meters and the queue: header, footer, a small chart and the warnings.
_LINES_BESIDE_QUEUE = 13


def main_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    count, chosen = len(scene.snapshot.gpus), scene.view.chart
    # The timeline needs a line for each GPU too.
    columns = meter_columns(scene, width, height - count * (chosen == "timeline" and height < 36))
    beside_meters = height - -(-count // columns)
    chrome = Chrome.BOX if width >= 72 and beside_meters >= 27 else Chrome.RULE if height >= 13 else Chrome.BARE
    inner = chrome.inner(width)
    paired = width >= 100
    left = width // 2 if paired else width
    right = width - left if paired else width

    meters = meters_pane(scene, inner, columns)
    entries = queue_entries(scene, inner, room := beside_meters - _LINES_BESIDE_QUEUE)
    alerts, events = shown_alerts(scene), shown_events(scene)
    charted = len(scene.usable)
    # Jobs were given two lines because those fit, so they must not cost any job its place.
    first = min(len(entries), max(8, room) if any(entry.line for entry in entries) else 8)
    needs = Needs(meters.height, len(entries), len(alerts), full_length(alerts, chrome.inner(left)), len(events), first)
    band, lines = scene.memo.get(
        "budget",
        (width, height, needs, chrome, charted, chosen),
        lambda: _shared_out(chosen, charted, width, height - 2, needs, chrome, paired),
    )

    pane_rows: list[PaneRow] = [([(meters, width)], lines["gpus"])]
    if "charts" in lines:
        pane_rows += band.rows(scene, lines["charts"])
    if "queue" in lines:
        pane_rows.append(([(queue_pane(scene, entries, inner, lines["queue"]), width)], lines["queue"]))
    if "alerts" in lines:
        pane_rows.append(([(alerts_pane(scene, alerts, chrome.inner(left), lines["alerts"]), left)], lines["alerts"]))
        if paired:
            pane_rows[-1][0].append((log_pane(scene, events, chrome.inner(right)), right))
    if "log" in lines:
        pane_rows.append(([(log_pane(scene, events, inner), width)], lines["log"]))
    return chrome, pane_rows


def _shared_out(
    chosen: PaneName, charted: int, width: int, height: int, needs: Needs, chrome: Chrome, paired: bool
) -> tuple[Band, dict[PaneName, int]]:
    below = 2 + chrome if paired else min(needs.advice, 2) + 1 + 2 * chrome
    left = height - (needs.gpus + chrome) - below - chrome
    queue = max(1, needs.queue)
    kept = min(queue, _QUEUE_BEFORE_CHARTS) if paired else min(queue, 2 * _QUEUE_BEFORE_CHARTS)
    band = band_for(chosen, max(1, charted), width, chrome, left - queue, left - kept)
    wants = band.wants if charted else (0, 0, 0, 0)
    return band, share_out(height, needs, wants, chrome, paired, band.lines_used)
