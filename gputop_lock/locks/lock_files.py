"""The lock files of the machine and of each GPU: their names, and how one is made and taken."""

import fcntl
import os
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gputop_lock.base.files import Folder, try_lock, unlock
from gputop_lock.base.folders import MACHINE_LOCK


class LockFile(NamedTuple):
    name: str
    mode: int
    uuid: str | None = None


@lru_cache(maxsize=256)
def gpu_lock_name(uuid: str) -> str:
    return f"gpu-{re.sub(r'[^A-Za-z0-9-]', '_', uuid)}.lock"


def lock_files(gpus: Sequence[str], shared: Container[str]) -> list[LockFile]:
    """The files to lock for these GPUs, of which those in `shared` admit other jobs."""
    machine = LockFile(MACHINE_LOCK, fcntl.LOCK_SH if gpus else fcntl.LOCK_EX)
    return [
        machine,
        *(LockFile(gpu_lock_name(uuid), fcntl.LOCK_SH if uuid in shared else fcntl.LOCK_EX, uuid) for uuid in gpus),
    ]


def make_lock_files(state: Folder, uuids: Sequence[str]) -> None:
    """Makes the missing ones early, or a plain `flock` would make one that is closed to everyone else."""
    with suppress(OSError):
        for name in set(map(gpu_lock_name, uuids)).difference(state.names()):
            os.close(state.open_or_make(name))


def has_other_cards(state: Folder, uuids: Sequence[str]) -> bool:
    """Whether anyone has made a lock file for a card that is not among these."""
    return any(name.startswith("gpu-GPU-") for name in set(state.names()).difference(map(gpu_lock_name, uuids)))


def take(state: Folder, file: LockFile, locked_fd: int | None = None) -> int | None:
    """Opens and locks the file. None if someone else has it. `locked_fd` is one that a watcher has locked."""
    while True:
        fd = state.open_or_make(file.name) if locked_fd is None else locked_fd
        if not try_lock(fd, file.mode):
            os.close(fd)
            return None
        if state.still_names(file.name, fd):
            return fd
        unlock(fd)  # a lock on a deleted file keeps nobody out
        locked_fd = None
