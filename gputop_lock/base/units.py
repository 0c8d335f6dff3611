"""Sizes and durations, as people type them and as they are shown."""

import math
import re

from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError

MAX_MIB = 2**30
MAX_SECONDS = 3650 * 86400

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = rf"{_NUMBER}\s*(?:([kmgt])(?:i?b?))?"
_MIB_PER_UNIT = {None: 1, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_DURATION_PART = rf"{_NUMBER}\s*([a-z]+)\s*"
_SECONDS_PER_UNIT = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w week weeks"),
    )
    for name in names.split()
}


def parse_size(size: str | float) -> int:
    """Reads a size as MiB, rounded up. G, GB and GiB all mean 1024 MiB, as they do on a GPU's box."""
    found = re.fullmatch(_SIZE, str(size).strip().lower())
    if not found:
        raise UsageError(f"'{clean(str(size), 40)}' is not a size: write 8g, 1.5gb, 512m or a number of MiB")
    mib = math.ceil(float(found[1]) * _MIB_PER_UNIT[found[2]])
    if mib > MAX_MIB:
        raise UsageError(f"'{clean(str(size), 40)}' is too large a size: a bare number counts MiB, not bytes")
    return mib


def parse_duration(duration: str | float) -> float:
    """Reads a duration such as 90, 1h30m or 01:30:00, as seconds."""
    spelled = str(duration).strip().lower()
    spelled = f"{spelled}s" if re.fullmatch(_NUMBER, spelled) else _from_slurms_form(spelled)
    parts = re.findall(_DURATION_PART, spelled) if len(spelled) < 80 else []
    if not parts or re.sub(_DURATION_PART, "", spelled) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise UsageError(f"'{clean(str(duration), 40)}' is not a duration: write 90, 90s, 10m, 1h30m, 2d or 01:30:00")
    seconds: float = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    if seconds > MAX_SECONDS:
        raise UsageError(f"'{clean(str(duration), 40)}' is too long a duration: the limit is ten years")
    return seconds


def _from_slurms_form(spelled: str) -> str:
    """Gives units to H:M:S, D-H, D-H:M and D-H:M:S. Slurm's M:S is refused, since people mean H:M by it as often."""
    if pair := re.fullmatch(r"([0-9]{1,9}):([0-9]{2})", spelled):
        first, second = map(int, pair.groups())
        raise UsageError(f"'{spelled}' is ambiguous: write {first}h{second}m, or {first}m{second}s as Slurm reads it")
    found = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?", spelled)
    if found is None or not (found[1] or found[4]):
        return spelled
    return "".join(number + unit for number, unit in zip(found.groups(), "dhms", strict=True) if number)


def format_size(mib: float | None) -> str:
    if mib is None:
        return "–"
    return f"{mib:.0f}M" if mib < 1000 else f"{mib / 1024:.1f}G"


def format_duration(seconds: float) -> str:
    """The two largest units: 12s, 6m03s, 1h12m, 2d04h."""
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h"
    if hours:
        return f"{hours}h{minute:02}m"
    return f"{minutes}m{second:02}s" if minutes else f"{second}s"


def format_span(seconds: float) -> str:
    """A set length of time, without the parts that are zero: 0.5s, 10m, 1h30m."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    return re.sub(r"00[a-z]$", "", format_duration(seconds))
