"""What differs from one moment to the next: cells to repaint, and news worth a toast."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputop_lock.model import CRITICAL, Snapshot
from gputop_lock.render.dashboard.ink import Ink
from gputop_lock.render.dashboard.rows import Row, row_text
from gputop_lock.render.dashboard.wording import short_title
from gputop_lock.text import cut

MOST_TOASTS = 3
# Anything but Latin letters and the dashboard's own glyphs may be wide, or combine with its neighbour.
_UNEVEN = re.compile("[^ -~\u00b0-\u024f–…←-↓⊘─-◗✓✗]")


class Toast(NamedTuple):
    title: str
    message: str
    level: Literal["information", "warning", "error"]


def patches(old: Row, new: Row) -> Iterator[tuple[int, str, Ink]]:
    """Text to write that turns one row into another of the same width, each at its column; -1 follows the last."""
    before, after = row_text(old), row_text(new)
    if _UNEVEN.search(before) or _UNEVEN.search(after):
        yield from ((-1 if at else 0, text, ink) for at, (text, ink) in enumerate(new))
        return
    inks: list[Ink] = []
    for text, ink in old:
        inks += [ink] * len(text)
    end = 0
    for text, ink in new:
        start, end = end, end + len(text)
        if before[start:end] == text and inks[start:end].count(ink) == len(text):
            continue
        first = last = -1
        for x in range(start, end):
            if before[x] != after[x] or inks[x] != ink:
                if first >= 0 and x - last > 8:  # a jump costs about as much as eight cells
                    yield first, after[first : last + 1], ink
                    first = -1
                first, last = x if first < 0 else first, x
        yield first, after[first : last + 1], ink


def news(old: Snapshot, new: Snapshot) -> list[Toast]:
    """Alerts that have just turned critical, and refusals of the viewer's own jobs."""
    known = {alert.key or alert.message for alert in old.alerts if alert.severity >= CRITICAL}
    toasts = [
        Toast("◆ Critical", cut(alert.message, 160), "error")
        for alert in new.alerts
        if alert.severity >= CRITICAL and (alert.key or alert.message) not in known
    ]
    if new.events != old.events:
        seen = {(event.at, event.job) for event in old.events}
        toasts += [
            Toast(f"⊘ Refused: {short_title(event.name, event.cmd, 30)}", cut(event.cause, 160), "warning")
            for event in new.events
            if event.kind == "refused" and event.uid == new.viewer_uid and (event.at, event.job) not in seen
        ]
    return toasts[:MOST_TOASTS]
