"""Lays the panes out for a terminal of any size."""

from typing import NamedTuple

from gputop_lock.model import Snapshot
from gputop_lock.render.dashboard.alerts import alerts_pane, full_length, shown_alerts
from gputop_lock.render.dashboard.bars import footer, header
from gputop_lock.render.dashboard.budget import Needs, share_out
from gputop_lock.render.dashboard.charts import charts_pane, lines_used, wanted_lines
from gputop_lock.render.dashboard.help import help_pane
from gputop_lock.render.dashboard.ink import MUTED
from gputop_lock.render.dashboard.log import log_pane, shown_events
from gputop_lock.render.dashboard.meters import meters_pane
from gputop_lock.render.dashboard.pane import Area, Chrome, Pane, frame
from gputop_lock.render.dashboard.queue import queue_entries, queue_pane
from gputop_lock.render.dashboard.rows import Row, fit
from gputop_lock.render.dashboard.scene import Memo, Scene
from gputop_lock.render.dashboard.view import Placed, View

SMALLEST = (20, 5)

# Panes that stand side by side, each with its width, and the lines of content that they get.
Shelf = tuple[list[tuple[Pane, int]], int]


class Frame(NamedTuple):
    rows: list[Row]  # exactly as many as the screen is high, each exactly as wide as the screen
    panes: list[Placed]


def draw(snapshot: Snapshot, view: View, width: int, height: int, memo: Memo | None = None) -> Frame:
    """The whole screen. A `memo` kept between calls makes them cheaper and changes nothing else."""
    if width < SMALLEST[0] or height < SMALLEST[1]:
        return notice("Too small", width, height)
    scene = Scene(snapshot, view, memo or Memo())
    if view.help:
        chrome = Chrome.BOX if width >= 60 else Chrome.RULE
        shelves: list[Shelf] = [([(help_pane(chrome.inner(width)), width)], height - 2 - chrome)]
    else:
        chrome, shelves = _arrange(scene, width, height)
    names = [pane.name for panes, _ in shelves for pane, _ in panes]
    focus = view.focus if view.focus in names else names[0]

    rows = [header(scene, width)]
    placed = []
    for panes, lines in shelves:
        x, y = 0, len(rows)
        rows += [[] for _ in range(lines + chrome)]
        for pane, pane_width in panes:
            drawn, place = frame(pane, Area(x, y, pane_width, lines), chrome, view, pane.name == focus)
            for row, part in zip(rows[y:], drawn, strict=True):
                row += part
            placed.append(place)
            x += pane_width
    return Frame([*rows, footer(scene, width)], placed)


def notice(words: str, width: int, height: int) -> Frame:
    return Frame([fit([(f" {words}", MUTED)] if y == 0 else [], width) for y in range(height)], [])


def _arrange(scene: Scene, width: int, height: int) -> tuple[Chrome, list[Shelf]]:
    count = len(scene.snapshot.gpus)
    columns = 2 if width >= 72 and count > max(4, height * 0.36) else 1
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
        gpus=-(-meters.count // columns),
        charts=wanted_lines(charted, inner) if charted else (0, 0, 0, 0),
        queue=len(entries),
        alerts=len(alerts),
        advice=full_length(alerts, chrome.inner(left)),
        log=len(events),
    )
    lines = share_out(height - 2, needs, chrome, paired, lambda offer: lines_used(charted, inner, offer, chrome))

    shelves: list[Shelf] = [([(meters, width)], lines["gpus"])]
    if "charts" in lines:
        shelves.append(([(charts_pane(scene, inner, lines["charts"], chrome), width)], lines["charts"]))
    if "queue" in lines:
        shelves.append(([(queue_pane(scene, entries, inner, lines["queue"]), width)], lines["queue"]))
    if "alerts" in lines:
        shelves.append(([(alerts_pane(scene, alerts, chrome.inner(left), lines["alerts"]), left)], lines["alerts"]))
        if paired:
            shelves[-1][0].append((log_pane(scene, events, chrome.inner(right)), right))
    if "log" in lines:
        shelves.append(([(log_pane(scene, events, inner), width)], lines["log"]))
    return chrome, shelves
