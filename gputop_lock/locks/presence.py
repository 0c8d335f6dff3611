"""Marks that show which job is on which GPU when its claim can't: the folder has been wiped, or the disk is full.

A mark is a shared lock on one byte of the state folder's parent, so it needs no file. From the top, its offset holds
14 bits of the folder's name, 16 of the GPU's UUID and 32 of the job's id.
"""

import fcntl
import os
from binascii import crc32
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from gputop_lock.base.files import Folder, closing
from gputop_lock.locks.byte_ranges import lock_range, others_ranges

_ID_BITS, _GPU_BITS = 32, 16
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
WHOLE_MACHINE = 0  # the key of no GPU


def gpu_key(uuid: str) -> int:
    return 1 + crc32(uuid.encode()) % ((1 << _GPU_BITS) - 1)


def _base(state: Folder) -> int:
    return (crc32(os.fsencode(os.path.basename(state.path))) & 0x3FFF) << (_GPU_BITS + _ID_BITS)


def _open_parent(state: Folder) -> int:
    return os.open(os.path.dirname(state.path), os.O_RDONLY | os.O_DIRECTORY)


def mark(state: Folder, job_id: str, uuids: Iterable[str]) -> int | None:
    """Returns the descriptor that holds the marks, or None where they can't be had."""
    with suppress(OSError, ValueError), closing(_open_parent(state)) as fd:
        for key in [*map(gpu_key, uuids)] or [WHOLE_MACHINE]:
            lock_range(fd, fcntl.F_RDLCK, _base(state) | key << _ID_BITS | int(job_id, 36) % (1 << _ID_BITS))
        return os.dup(fd)
    return None


def unmark(fd: int | None) -> None:
    """Takes the marks away from every process that shares the descriptor, and closes it."""
    if fd is not None:
        lock_range(fd, fcntl.F_UNLCK, 0, 0)
        os.close(fd)


def marks(state: Folder, but: int | None = None) -> dict[str, set[int]]:
    """The keys of each job's GPUs, by its id. Marks that only the descriptor `but` holds are left out."""
    found: dict[str, set[int]] = {}
    with suppress(OSError), closing(_open_parent(state) if but is None else os.dup(but)) as fd:
        base = _base(state)
        for locked in others_ranges(fd, base, base + (1 << (_GPU_BITS + _ID_BITS))):
            if len(locked) == 1:  # anything longer is some other program's
                key, number = divmod(locked.start - base, 1 << _ID_BITS)
                found.setdefault(_id_of(number), set()).add(key)
    return found


@lru_cache(maxsize=1024)
def _id_of(number: int) -> str:
    return "".join(_DIGITS[number // 36**place % 36] for place in range(6, -1, -1)).lstrip("0")
