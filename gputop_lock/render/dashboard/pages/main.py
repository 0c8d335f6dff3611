"""The dashboard proper: meters, charts, queue, autopilot and log."""

from gputop_lock.render.dashboard.alerts import alerts_pane, full_length, shown_alerts
from gputop_lock.render.dashboard.budget import Needs, share_out
from gputop_lock.render.dashboard.charts import charts_pane, lines_used, wanted_lines
from gputop_lock.render.dashboard.log import log_pane, shown_events
from gputop_lock.render.dashboard.meters import meter_columns, meters_pane
from gputop_lock.render.dashboard.pane import Chrome, PaneRow
from gputop_lock.render.dashboard.queue import queue_entries, queue_pane
from gputop_lock.render.dashboard.scene import Scene


def main_page(scene: Scene, width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    count = len(scene.snapshot.gpus)
    columns = meter_columns(scene, width, height)
    beside_meters = height - -(-count // columns)
    chrome = Chrome.BOX if width >= 72 and beside_meters >= 27 else Chrome.RULE if height >= 13 else Chrome.BARE
    inner = chrome.inner(width)
    paired = width >= 100
    left = width // 2 if paired else width
    right = width - left if paired else width

    meters = meters_pane(scene, inner, columns)
    entries = queue_entries(scene, inner, tall=beside_meters >= 18)
    alerts, events = shown_alerts(scene), shown_events(scene)
    charted = len(scene.usable)
    needs = Needs(
        gpus=meters.height,
        charts=wanted_lines(charted, inner) if charted else (0, 0, 0, 0),
        queue=len(entries),
        alerts=len(alerts),
        advice=full_length(alerts, chrome.inner(left)),
        log=len(events),
    )
    lines = scene.memo.get(
        "budget",
        (width, height, needs, chrome, charted),
        lambda: share_out(height - 2, needs, chrome, paired, lambda offer: lines_used(charted, inner, offer, chrome)),
    )

    pane_rows: list[PaneRow] = [([(meters, width)], lines["gpus"])]
    if "charts" in lines:
        pane_rows.append(([(charts_pane(scene, inner, lines["charts"], chrome), width)], lines["charts"]))
    if "queue" in lines:
        pane_rows.append(([(queue_pane(scene, entries, inner, lines["queue"]), width)], lines["queue"]))
    if "alerts" in lines:
        pane_rows.append(([(alerts_pane(scene, alerts, chrome.inner(left), lines["alerts"]), left)], lines["alerts"]))
        if paired:
            pane_rows[-1][0].append((log_pane(scene, events, chrome.inner(right)), right))
    if "log" in lines:
        pane_rows.append(([(log_pane(scene, events, inner), width)], lines["log"]))
    return chrome, pane_rows
