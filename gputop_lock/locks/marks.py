"""What a ticket's owner says without changing its content: that it is awake, blocked or cancelled."""

import os
import stat
import time

from gputop_lock.base import procfs

STALLED_AFTER_SECONDS = 5.0
MODE, CANCELLED_MODE = 0o644, 0o444
_BILLION = 10**9
# A blocked waiter's heartbeat runs this far ahead. To 0.1.0 it then looks stopped, and is passed over as it should be.
_BLOCKED_LEAD_SECONDS = 86400


def heartbeat_ns(blocked: bool = False) -> int:
    """A modification time that holds two clocks: the wall's in its seconds, and the boot's tenths in its fraction."""
    lead = _BLOCKED_LEAD_SECONDS * blocked
    return int(time.time() + lead) * _BILLION + int((procfs.uptime() + lead) * 10) % _BILLION


def is_beating(found: os.stat_result, blocked: bool = False) -> bool:
    """Whether the heartbeat is recent by either clock: the wall's can jump, and the boot's differ in a container."""
    lead = _BLOCKED_LEAD_SECONDS * blocked
    seconds, tenths = divmod(found.st_mtime_ns, _BILLION)
    by_boot = (int((procfs.uptime() + lead) * 10) - tenths) % _BILLION / 10
    return min(by_boot, abs(time.time() + lead - seconds)) <= STALLED_AFTER_SECONDS


def is_cancelled(found: os.stat_result) -> bool:
    """Only a ticket's owner can take away its write bit, so only the owner can cancel."""
    return not found.st_mode & stat.S_IWUSR
