"""What differs from one moment to the next: cells to repaint, and news worth a toast."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, repeat, takewhile
from operator import eq, itemgetter
from typing import Literal, NamedTuple

from gputop_lock.base.text import cut, is_even
from gputop_lock.base.titles import short_title
from gputop_lock.model import CRITICAL, Snapshot
from gputop_lock.render.dashboard.rows import Row, row_text
from gputop_lock.render.dashboard.style import PLAIN, CellStyle
from gputop_lock.render.wording import for_viewer

_is_even, _text_of = lru_cache(maxsize=1024)(is_even), itemgetter(0)


class Toast(NamedTuple):
    title: str
    message: str
    level: Literal["information", "warning", "error"]


def patches(old: Row, new: Row) -> list[tuple[int, str, CellStyle]]:
    """Text to write that turns one row into another of the same width, each at its column; -1 follows the last."""
    if not all(map(_is_even, map(_text_of, chain(old, new)))):
        return [(-1 if at else 0, text, style) for at, (text, style) in enumerate(new)]
    before, after, written = row_text(old), row_text(new), []
    # What the rows begin and end with is passed over at once.
    head = _alike(old, new)
    tail = _alike(reversed(old[head:]), reversed(new[head:]))
    start = old_start = len(row_text(new[:head]))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    # Spans are paired by their place in the row. Most are the same, and of the others only a part has changed.
    for former, span in zip(chain(old, repeat(("", PLAIN))), new, strict=False):
        end, old_end = start + len(span[0]), old_start + len(former[0])
        if start != old_start or former != span:
            first, last = start, end
            if former[1] == span[1]:
                if old_start <= start:
                    first += _alike(before[start:old_end], span[0])
                if end <= old_end:
                    last -= _alike(reversed(before[max(first, old_start) : end]), reversed(span[0]))
            if first < last:
                written.append((first, after[first:last], span[1]))
        start, old_start = end, old_end
    return written


def _alike(one: Iterable[object], other: Iterable[object]) -> int:
    """How many of their first items are equal."""
    return sum(takewhile(bool, map(eq, one, other)))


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
