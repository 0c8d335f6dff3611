"""Jobs that run inside another job's grant. They keep it from being released, wherever their processes are.

A guest marks itself with byte-range locks on the host's claim, which are independent of the flock that keeps it alive:
byte 0, shared, says that it is there, and byte N + 1 that it uses the claim's GPU number N.
"""

import fcntl
import os
import struct
from collections.abc import Sequence

from gputop_lock.files import Folder
from gputop_lock.locks.tickets import Ticket


def _lock_byte(fd: int, kind: int, byte: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", kind, os.SEEK_SET, byte, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def shut_the_door(claim_fd: int) -> bool:
    """False while there are guests. Once it is true, none can come in."""
    return _lock_byte(claim_fd, fcntl.F_WRLCK, 0)


class Visit:
    def __init__(self, fd: int, gpus: Sequence[str]) -> None:
        self.fd, self._gpus = fd, gpus

    @classmethod
    def begin(cls, jobs: Folder, host: Ticket) -> "Visit | None":
        """None if the host is ending."""
        try:
            fd = jobs.open(host.file, os.O_RDWR)
        except OSError:
            return None
        if _lock_byte(fd, fcntl.F_RDLCK, 0):
            return cls(fd, host.job.gpus)
        os.close(fd)
        return None

    def choose(self, pool: Sequence[str], count: int) -> list[str]:
        """GPUs that no other guest has, as far as there are any."""
        chosen: list[str] = []
        for uuid in pool:
            if len(chosen) < count and _lock_byte(self.fd, fcntl.F_WRLCK, self._gpus.index(uuid) + 1):
                chosen.append(uuid)
        chosen += [uuid for uuid in pool if uuid not in chosen][: count - len(chosen)]
        return [uuid for uuid in pool if uuid in chosen]

    def end(self) -> None:
        """For every process that shares the descriptor."""
        for byte in range(len(self._gpus) + 1):
            _lock_byte(self.fd, fcntl.F_UNLCK, byte)
