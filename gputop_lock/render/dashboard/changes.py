"""What has happened between two snapshots that is worth a toast."""

from typing import Literal, NamedTuple

from gputop_lock.base.text import cut
from gputop_lock.base.titles import short_title
from gputop_lock.model import CRITICAL, Snapshot
from gputop_lock.render.wording import for_viewer


class Toast(NamedTuple):
    title: str
    message: str
    level: Literal["information", "warning", "error"]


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
