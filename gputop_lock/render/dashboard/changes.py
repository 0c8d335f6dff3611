"""What differs from one moment to the next: cells to repaint, and news worth a toast."""

from collections.abc import Iterator
from itertools import accumulate, chain, compress, takewhile
from operator import eq, ne
from typing import Literal, NamedTuple

from gputop_lock.base.text import cut, is_even
from gputop_lock.base.titles import short_title
from gputop_lock.model import CRITICAL, Snapshot
from gputop_lock.render.dashboard.rows import Row, row_text
from gputop_lock.render.dashboard.style import CellStyle
from gputop_lock.render.wording import for_viewer


class Toast(NamedTuple):
    title: str
    message: str
    level: Literal["information", "warning", "error"]


def patches(old: Row, new: Row) -> Iterator[tuple[int, str, CellStyle]]:
    """Text to write that turns one row into another of the same width, each at its column; -1 follows the last."""
    same = sum(takewhile(bool, map(eq, old, new)))
    same_at_the_end = sum(takewhile(bool, map(eq, reversed(old[same:]), reversed(new[same:]))))
    was, now = (row[same : len(row) - same_at_the_end] for row in (old, new))
    lead, before, after = row_text(new[:same]), row_text(was), row_text(now)
    if not is_even(lead + before + after + row_text(new[same + len(now) :])[:1]):
        yield from ((-1 if at else 0, text, style) for at, (text, style) in enumerate(new))
        return
    # Most spans stay as they are, in the same place. Only the others are compared cell by cell.
    by_start = dict(zip(accumulate([len(text) for text, _ in was], initial=0), was, strict=False))
    styles: list[CellStyle] = []
    end = 0
    for span in now:
        text, style = span
        start, end = end, end + len(text)
        if not text or (former := by_start.get(start)) == span:
            continue
        if former and former[1] == style and len(former[0]) >= len(text):
            changed = [*compress(range(start, end), map(ne, former[0], text))]
        else:
            styles = styles or [*chain.from_iterable([[each] * len(piece) for piece, each in was])]
            changed = [x for x in range(start, end) if before[x] != after[x] or styles[x] != style]
        first = 0
        for at, x in enumerate(changed, 1):
            if at == len(changed) or changed[at] - x > 8:  # a jump costs about as much as eight cells
                yield len(lead) + changed[first], after[changed[first] : x + 1], style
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
    return cut(for_viewer(sentence, snapshot), 160)
