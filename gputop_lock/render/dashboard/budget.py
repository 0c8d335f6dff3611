"""Shares the screen's height among the panes."""

from collections.abc import Callable
from typing import NamedTuple

from gputop_lock.render.dashboard.pane import Chrome
from gputop_lock.render.dashboard.view import PaneName


class Needs(NamedTuple):
    """Lines that each pane could fill."""

    gpus: int
    queue: int
    alerts: int  # at one line each
    advice: int  # with every alert spelled out
    log: int
    queue_first: int  # of the queue's, those that come before larger charts


def share_out(
    height: int,
    needs: Needs,
    charts: tuple[int, int, int, int],
    chrome: Chrome,
    paired: bool,
    chart_use: Callable[[int], int],
) -> dict[PaneName, int]:
    """Lines of content for each pane that has room. Alerts and log are one row of panes when `paired`.

    Each round gives the panes a little more, most important first, so that none starves the rest.
    `charts` is `Band.wants`.
    """
    least, fair, good, most = charts
    lines: dict[PaneName, int] = {}

    def grow(name: PaneName, wanted: int, at_least: int = 1) -> None:
        nonlocal height
        name = "alerts" if paired and name == "log" else name
        has = lines.get(name, 0)
        frame = 0 if has else int(chrome)
        granted = min(wanted, has + height - frame)
        if name == "charts" and granted > 0:
            granted = chart_use(granted)
        if granted > has and granted >= at_least:
            lines[name] = granted
            height -= granted - has + frame

    grow("gpus", min(needs.gpus, max(1, height * 2 // 3 - chrome)))
    grow("queue", 1)
    grow("alerts", min(needs.alerts, 1))
    grow("gpus", needs.gpus)
    grow("queue", min(needs.queue, 3))
    grow("alerts", min(needs.alerts, 2))
    grow("charts", least, at_least=min(least, 2))
    grow("queue", needs.queue_first)
    grow("charts", min(fair, 4), at_least=2)
    grow("log", min(needs.log, 1))
    grow("alerts", min(needs.advice, 4))
    grow("charts", fair)
    grow("log", max(1, min(needs.log, 2)))
    grow("queue", min(needs.queue, 12))
    grow("alerts", max(1, min(needs.advice, 5)))
    grow("queue", min(needs.queue, 18))
    grow("log", min(needs.log, 4))
    grow("queue", min(needs.queue, 24))
    grow("charts", good)
    grow("alerts", min(needs.advice, 8))
    grow("log", min(needs.log, 6))
    grow("queue", needs.queue)
    grow("alerts", needs.advice)
    grow("charts", most)
    # What is still over goes to the lowest pane, so that the keys stay at the bottom.
    order: tuple[PaneName, ...] = ("log", "alerts", "queue", "gpus")
    for name in order:
        if name in lines:
            lines[name] += height
            break
    return lines
