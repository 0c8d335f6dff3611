"""What a ticket's owner says without changing its content: that it is awake, or that it is cancelled."""

import os
import stat
import time

from gputop_lock import procfs

STALLED_AFTER_SECONDS = 5.0
MODE, CANCELLED_MODE = 0o644, 0o444
_BILLION = 10**9


def heartbeat_ns() -> int:
    """A modification time that holds two clocks: the wall's in its seconds, and the boot's tenths in its fraction."""
    return int(time.time()) * _BILLION + int(procfs.uptime() * 10) % _BILLION


def is_stalled(found: os.stat_result) -> bool:
    """Only if both clocks say so: the wall's can jump, and the boot's can differ in a container."""
    seconds, tenths = divmod(found.st_mtime_ns, _BILLION)
    by_boot = (int(procfs.uptime() * 10) - tenths) % _BILLION / 10
    return min(by_boot, abs(time.time() - seconds)) > STALLED_AFTER_SECONDS


def is_cancelled(found: os.stat_result) -> bool:
    """Only a ticket's owner can take away its write bit, so only the owner can cancel."""
    return not found.st_mode & stat.S_IWUSR
