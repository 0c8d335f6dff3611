"""The autopilot pane: what is wrong, most severe first, and what to do about it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from gputop_lock.base.text import index_ranges, plural
from gputop_lock.model import CRITICAL, WARNING, Alert
from gputop_lock.render.dashboard.pane import Pane
from gputop_lock.render.dashboard.rows import Row, fold, gap, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.stretches import drained
from gputop_lock.render.dashboard.style import GOOD, MUTED, PLAIN, severity_mark

_OF_A_GPU = re.compile(r"GPU ([0-9:]+) (.*)")
_NONE = Pane("alerts", "Autopilot", 1, lambda _: [("✓ ", GOOD), ("No warnings", MUTED)])


def shown_alerts(scene: Scene) -> list[Alert]:
    """The autopilot's alerts, after any trouble with gpulock itself or with the driver, and before the drains."""
    snapshot = scene.snapshot
    troubles = list(snapshot.problems)
    if snapshot.gpus and snapshot.driver.state != "ok" and snapshot.driver.message:
        troubles.append(snapshot.driver.message)
    drains = [Alert("drain", 0, f"GPU {gpu.label} is {drained(gpu)}") for gpu in scene.usable if gpu.drain is not None]
    alerts = as_addressed(scene, (*snapshot.alerts, *drains))
    return [*(Alert("gpulock", WARNING, trouble) for trouble in troubles), *alerts]


def as_addressed(scene: Scene, alerts: Iterable[Alert]) -> list[Alert]:
    return _merged(tuple(alert._replace(message=scene.prose(alert.message)) for alert in alerts))


@lru_cache(maxsize=4)
def _merged(alerts: tuple[Alert, ...]) -> list[Alert]:
    """What is said alike of several GPUs is said once."""
    groups: dict[object, tuple[Alert, str, list[str]]] = {}
    for at, alert in enumerate(alerts):
        found = _OF_A_GPU.fullmatch(message := alert.message)
        key = (alert.kind, alert.severity, alert.advice, found[2]) if found else at
        groups.setdefault(key, (alert, found[2] if found else message, []))[2].extend(
            found.groups()[:1] if found else ()
        )
    return [
        alert._replace(message=f"GPU {index_ranges(labels)} {words}" if labels else words)
        for alert, words, labels in groups.values()
    ]


def full_length(alerts: list[Alert], width: int) -> int:
    return sum(max(1, len(fold(alert.message, width - 2))) + len(fold(alert.advice, width - 2)) for alert in alerts)


def alerts_pane(scene: Scene, alerts: list[Alert], width: int, lines: int) -> Pane:
    """Every alert gets a line. With the focus, all is spelled out and the pane scrolls."""
    if not alerts:
        return _NONE
    room = full_length(alerts, width) if scene.view.focus == "alerts" else lines
    return scene.memo.get("alerts", (alerts, width, room), lambda: _pane(alerts, width, room))


def _pane(alerts: list[Alert], width: int, room: int) -> Pane:
    rows: list[Row] = []
    for alert, (message_lines, advice_lines) in zip(alerts, _allot(alerts, width - 2, room), strict=True):
        mark, style = severity_mark(alert.severity)
        text_style = PLAIN if WARNING <= alert.severity < CRITICAL else style
        message = _within(alert.message, width - 2, message_lines) or [""]
        rows += [[gap(2) if at else (f"{mark} ", style), (line, text_style)] for at, line in enumerate(message)]
        rows += [[gap(2), (line, MUTED)] for line in _within(alert.advice, width - 2, advice_lines)]
        if alert.advice and not advice_lines and width - row_width(rows[-1]) >= 24:
            rows[-1].append((f" – {alert.advice}", MUTED))
    levels = Counter(alert.level for alert in alerts)
    counts = [f"{count} {level}" if level == "critical" else plural(count, level) for level, count in levels.items()]
    return Pane("alerts", "Autopilot", len(rows), rows.__getitem__, note=[(" · ".join(counts), MUTED)])


def _allot(alerts: list[Alert], width: int, lines: int) -> list[list[int]]:
    """Lines for each alert's message and advice. Every warning has some advice before any has all of it."""
    shares = [[1, 0] for _ in alerts]
    spare = lines - len(alerts)
    for serious in (True, False):
        for part, most in ((0, 2), (1, 1), (0, lines), (1, lines)):
            for alert, share in zip(alerts, shares, strict=True):
                if spare > 0 and (alert.severity >= WARNING) == serious:
                    wanted = min(most, len(fold(alert.advice if part else alert.message, width)))
                    extra = max(0, min(spare, wanted - share[part]))
                    share[part] += extra
                    spare -= extra
    return shares


def _within(prose: str, width: int, lines: int) -> list[str]:
    """At most so many lines. The last takes all that remains, for the frame to cut."""
    if lines <= 0:
        return []
    folded = fold(prose, width)
    return list(folded) if len(folded) <= lines else [*folded[: lines - 1], " ".join(folded[lines - 1 :])]
