"""Moments in a few cells, by the viewer's clock."""

import time
from functools import lru_cache

from gputop_lock.render.when import next_minute

_SOON_SECONDS = 600
_DAY = 86400


def clock(at: float, now: float) -> str:
    """18:40 while that can't be mistaken, then Sat 09:00, then Jan 04."""
    away = abs(at - now)
    return spelled(at // 60 * 60, "%H:%M" if away < 0.75 * _DAY else "%a %H:%M" if away < 6 * _DAY else "%b %d")


def clock_by(at: float, now: float) -> str:
    """The clock for a latest time."""
    return clock(next_minute(at), now)


def moment(at: float, now: float, about: str = "") -> str:
    """A time to come, to follow a verb: "in 4m" or "18:40". `about` goes before the figure of an estimate."""
    left = at - now
    if left < 60:
        return "in <1m" if left > 0 else "soon"
    return f"in {about}{left / 60:.0f}m" if left < _SOON_SECONDS - 30 else about + clock(at, now)


@lru_cache(maxsize=256)
def spelled(at: float, form: str) -> str:
    return time.strftime(form, time.localtime(at))
