"""What differs from one moment to the next: cells to repaint, and news worth a toast."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Literal, NamedTuple

from gputop_lock.model import CRITICAL, Snapshot
from gputop_lock.render.dashboard.ink import Ink
from gputop_lock.render.dashboard.rows import Row, row_text
from gputop_lock.render.dashboard.scene import viewer_login
from gputop_lock.render.wording import addressed, short_title
from gputop_lock.text import cut

# Anything but Latin letters and the dashboard's own glyphs may be wide, or combine with its neighbour.
_UNEVEN = re.compile("[^ -~\u00b0-\u024f–…←-↓⊘⏎─-◗✓✗\u2800-\u28ff]")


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
    # Most spans stay as they are, in the same place. Only the others are compared cell by cell.
    was = dict(zip(accumulate([len(text) for text, _ in old], initial=0), old, strict=False))
    inks: list[Ink] = []
    end = 0
    for span in new:
        text, ink = span
        start, end = end, end + len(text)
        if not text or (former := was.get(start)) == span:
            continue
        if former and former[1] == ink and len(former[0]) >= len(text):
            changed = [x for x in range(start, end) if before[x] != after[x]]
        else:
            inks = inks or [*chain.from_iterable([[each] * len(piece) for piece, each in old])]
            changed = [x for x in range(start, end) if before[x] != after[x] or inks[x] != ink]
        first = 0
        for at, x in enumerate(changed, 1):
            if at == len(changed) or changed[at] - x > 8:  # a jump costs about as much as eight cells
                yield changed[first], after[changed[first] : x + 1], ink
                first = at


def news(old: Snapshot, new: Snapshot) -> list[Toast]:
    """Alerts that have just turned critical, and refusals of the viewer's own jobs."""
    known = {alert.key or alert.message for alert in old.alerts if alert.severity >= CRITICAL}
    toasts = [
        Toast("◆ Critical", _worded(alert.message, new), "error")
        for alert in new.alerts
        if alert.severity >= CRITICAL and (alert.key or alert.message) not in known
    ]
    if new.events != old.events:
        seen = {(event.at, event.job) for event in old.events}
        toasts += [
            Toast(f"⊘ Refused: {short_title(event.name, event.cmd, 30)}", _worded(event.cause, new), "warning")
            for event in new.events
            if event.kind == "refused" and event.uid == new.viewer_uid and (event.at, event.job) not in seen
        ]
    return toasts


def for_height(toasts: list[Toast], height: int) -> list[Toast]:
    """As many as leave most of the page in sight. The last counts the rest."""
    *first, last = shown = toasts[: max(1, min(3, height // 18))]
    more = len(toasts) - len(shown)
    return [*first, last._replace(title=f"{last.title} · {more} more") if more else last]


def _worded(sentence: str, snapshot: Snapshot) -> str:
    return cut(addressed(sentence, viewer_login(snapshot)), 160)
