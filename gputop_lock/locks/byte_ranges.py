"""Byte-range locks that belong to an open file, as flocks do, and are independent of any flock on it."""

import errno
import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")
_MOST_RANGES = 4096


def lock_range(fd: int, kind: int, start: int, length: int = 1) -> bool:
    """Locks or unlocks a range; False if someone else is in the way. A length of 0 reaches to the end."""
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def others_ranges(fd: int, start: int, end: int) -> list[range]:
    """What other open files have locked between these offsets, in order."""
    found: list[range] = []
    unsearched = [(start, end)]
    while unsearched and len(found) < _MOST_RANGES:
        low, high = unsearched.pop()
        answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, low, high - low, 0))
        kind, _, first, length, _ = _FLOCK.unpack(answer)
        if kind != fcntl.F_UNLCK:
            found.append(locked := range(max(low, first), min(high, first + length) if length else high))
            unsearched += [part for part in ((low, locked.start), (locked.stop, high)) if part[0] < part[1]]
    return sorted(found, key=lambda each: each.start)


def are_supported(fd: int) -> bool:
    """Whether the kernel has these locks. Older gVisors don't."""
    try:
        others_ranges(fd, 0, 1)
    except OSError as error:
        return error.errno != errno.EINVAL
    return True
