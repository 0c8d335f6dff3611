"""Jobs that run inside another job's grant. They keep it from being released, wherever their processes are.

A guest marks itself with byte-range locks on the host's claim, which are independent of the flock that keeps it alive:
byte 0, shared, says that it is there, and byte N + 1 that it uses the claim's GPU number N. Where the kernel has no
open file description locks, as in older gVisors, a flock on the file `ID.N.guest` stands for byte N.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from gputop_lock.base.files import Folder, closing, try_lock, unlock
from gputop_lock.locks.tickets import Ticket


def _byte_range(kind: int, byte: int) -> bytes:
    return struct.pack("hhqqi", kind, os.SEEK_SET, byte, 1, 0)


def _lock_byte(fd: int, kind: int, byte: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _byte_range(kind, byte))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _has_byte_locks(fd: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _byte_range(fcntl.F_RDLCK, 0))
    except OSError as error:
        return error.errno != errno.EINVAL
    return True


def _open_stand_in(jobs: Folder, job_id: str, byte: int) -> int:
    return jobs.open_or_make(f"{job_id}.{byte}.guest", mode=0o644)


@cache  # the door stays shut only while this descriptor is open
def _hosts_door(claim_path: str) -> int:
    """Opens the stand-in for byte 0, and removes those of jobs that have ended."""
    above, claim = os.path.split(claim_path)
    jobs = Folder(above)
    for name in jobs.names():
        if name.endswith(".guest") and not jobs.stat(f"{name.partition('.')[0]}.json"):
            jobs.remove(name)
    return _open_stand_in(jobs, claim.partition(".")[0], 0)


def close_to_nested_jobs(claim_fd: int) -> bool:
    """False while there are guests. Once it is true, none can come in."""
    if _has_byte_locks(claim_fd):
        return _lock_byte(claim_fd, fcntl.F_WRLCK, 0)
    try:
        return try_lock(_hosts_door(os.readlink(f"/proc/self/fd/{claim_fd}")), fcntl.LOCK_EX)
    except OSError:  # no guest can have got in either
        return True


class NestedHold:
    def __init__(self, fd: int, gpus: Sequence[str]) -> None:
        self.fd, self._gpus = fd, gpus

    @staticmethod
    def begin(jobs: Folder, host: Ticket) -> "NestedHold | None":
        """None if the host is ending."""
        with suppress(OSError), closing(jobs.open(host.file, os.O_RDWR)) as claim:
            if not _has_byte_locks(claim):
                with closing(_open_stand_in(jobs, host.job.id, 0)) as door:
                    return _FlockHold(os.dup(door), jobs, host) if try_lock(door, fcntl.LOCK_SH) else None
            if _lock_byte(claim, fcntl.F_RDLCK, 0):
                return NestedHold(os.dup(claim), host.job.gpus)
        return None

    def choose(self, pool: Sequence[str], count: int) -> list[str]:
        """GPUs that no other guest has, as far as there are any."""
        chosen: list[str] = []
        for uuid in pool:
            if len(chosen) < count and self._take(self._gpus.index(uuid) + 1):
                chosen.append(uuid)
        chosen += [uuid for uuid in pool if uuid not in chosen][: count - len(chosen)]
        return [uuid for uuid in pool if uuid in chosen]

    def _take(self, byte: int) -> bool:
        return _lock_byte(self.fd, fcntl.F_WRLCK, byte)

    def end(self) -> None:
        """For every process that shares the descriptor."""
        for byte in range(len(self._gpus) + 1):
            _lock_byte(self.fd, fcntl.F_UNLCK, byte)


class _FlockHold(NestedHold):
    def __init__(self, door: int, jobs: Folder, host: Ticket) -> None:
        super().__init__(door, host.job.gpus)
        self._jobs, self._host_id = jobs, host.job.id
        self._taken: list[int] = []

    def _take(self, byte: int) -> bool:
        with suppress(OSError), closing(_open_stand_in(self._jobs, self._host_id, byte)) as fd:
            if try_lock(fd, fcntl.LOCK_EX):
                self._taken.append(os.dup(fd))
                return True
        return False

    def end(self) -> None:
        while self._taken:
            unlock(self._taken.pop())
        fcntl.flock(self.fd, fcntl.LOCK_UN)
