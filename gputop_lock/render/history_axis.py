"""Where the marks of a plot's axes go, and what they say. Pure."""

import math
import time

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * each for each in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * each for each in (1, 2, 3, 6, 12)),
    *(_DAY * each for each in (1, 2, 3, 7, 14)),
)


def time_marks(start: float, end: float, cells: int) -> list[tuple[float, str]]:
    """Round times of the local clock, as many as fit. Midnight is marked with its date."""
    span = end - start
    step = next((each for each in _TIME_STEPS if each / span * cells >= (11 if each < _MINUTE else 8)), _TIME_STEPS[-1])
    # Every zone's offset is a multiple of a quarter of an hour, also across a change to summer time.
    probe = min(step, 15 * _MINUTE)
    marks = []
    for at in range(math.ceil(start / probe) * probe, int(end) + 1, probe):
        local = time.localtime(at)
        if (at + local.tm_gmtoff) % step == 0:
            midnight = (at + local.tm_gmtoff) % _DAY == 0
            form = "%b %-d" if midnight else "%H:%M:%S" if step < _MINUTE else "%H:%M"
            marks.append((float(at), time.strftime(form, local)))
    return marks or [(end, "now")]


def level_marks(rows: int) -> list[float]:
    """The shares of the scale that get a figure."""
    parts = 4 if rows >= 9 else 2 if rows >= 5 else 1
    return [at / parts for at in range(parts + 1)]
