"""Jobs that run inside another job's grant. They keep it from being released, wherever their processes are.

A nested job shares its host's presence marks, and holds byte-range locks on the host's claim: byte 0, shared, says that
it is there; byte N + 1 that it uses the claim's GPU number N; and far beyond those, a byte for each MiB that it has
declared. Where the kernel has no such locks, as in older gVisors, a flock on the file `ID.N.guest` stands for byte N.
"""

import fcntl
import os
import threading
from binascii import crc32
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from gputop_lock.base.files import Folder, closing, try_lock, unlock
from gputop_lock.base.folders import Folders
from gputop_lock.locks import presence
from gputop_lock.locks.byte_ranges import are_supported, lock_range, others_ranges
from gputop_lock.locks.tickets import Ticket


def _open_stand_in(jobs: Folder, job_id: str, byte: int) -> int:
    return jobs.open_or_make(f"{job_id}.{byte}.guest", mode=0o644)


@cache  # the claim stays closed only while this descriptor is open
def _hosts_stand_in(claim_path: str) -> int:
    """Opens the stand-in for byte 0, and removes those of jobs that have ended."""
    above, claim = os.path.split(claim_path)
    jobs = Folder(above)
    for name in jobs.names():
        if name.endswith(".guest") and not jobs.stat(f"{name.partition('.')[0]}.json"):
            jobs.remove(name)
    return _open_stand_in(jobs, claim.partition(".")[0], 0)


def close_to_nested_jobs(claim_fd: int, for_good: bool = True) -> bool:
    """Keeps further nested jobs out, unless there are some: then it returns False. Without `for_good`, only asks."""
    if are_supported(claim_fd):
        return lock_range(claim_fd, fcntl.F_WRLCK, 0) if for_good else not others_ranges(claim_fd, 0, 1)
    try:
        fd = _hosts_stand_in(os.readlink(f"/proc/self/fd/{claim_fd}"))
    except OSError:  # no nested job can have got in either
        return True
    return try_lock(fd, fcntl.LOCK_EX) and (for_good or try_lock(fd, fcntl.LOCK_UN))


class NestedHold:
    """A nested job's part in its host's grant."""

    def __init__(self, folders: Folders, host: Ticket, claim: int | None, marks: int | None) -> None:
        self.host, self._jobs, self._claim, self._marks = host.job, folders.jobs, claim, marks
        self._has_ranges = claim is not None and are_supported(claim)
        self._stand_ins: list[int] = []
        self._file, self._busy = host.file, threading.Lock()  # upkeep runs on a thread of its own
        self._choice: tuple[Mapping[str, int | None], int, int, str] | None = None

    @classmethod
    def begin(cls, folders: Folders, host: Ticket) -> "NestedHold | None":
        """Enters the host's grant. None if the host is ending."""
        marks, claim = presence.mark(folders.state, host.job.id, host.job.gpus), None
        # Asked only now that ours are in place: the host may have been killed since it was found.
        entered = marks is not None and host.job.id in presence.marks(folders.state, but=marks)
        with suppress(OSError):  # it may have been wiped
            claim = folders.jobs.open(host.file, os.O_RDWR)
        if claim is not None:
            is_open = not are_supported(claim) or lock_range(claim, fcntl.F_RDLCK, 0)
            entered = is_open and (entered or not try_lock(claim, fcntl.LOCK_SH))
        hold = cls(folders, host, claim, marks)
        if entered and (claim is None or hold._has_ranges or hold._take_stand_in(0, fcntl.LOCK_SH)):
            return hold
        hold.release()
        return None

    @property
    def descriptors(self) -> list[int]:
        return [fd for fd in (self._claim, self._marks, *self._stand_ins) if fd is not None]

    def choose(self, room: Mapping[str, int | None], count: int, need_mib: int, scope: str) -> list[str] | None:
        """Takes GPUs with `need_mib` of their room undeclared, those without a nested job first; None if too few.

        Only the jobs of one `scope` count against each other.
        """
        chosen: list[str] = []
        for alone in (True, False):
            for uuid, mib in room.items():
                if len(chosen) < count and uuid not in chosen:
                    number = self.host.gpus.index(uuid)
                    if (not alone or self._take_gpu(number)) and self._take_memory(number, need_mib, mib, scope):
                        chosen.append(uuid)
        if len(chosen) >= min(count, len(room)):
            self._choice = {uuid: room[uuid] for uuid in chosen}, count, need_mib, scope
            return [uuid for uuid in room if uuid in chosen]
        if self._claim is not None:
            lock_range(self._claim, fcntl.F_UNLCK, 1, 0)
        return None

    @property
    def host_has_gone(self) -> bool:
        """A host lets go of its claim under a nested job only when it is stopped or killed."""
        with self._busy:
            if self._claim is None or self._jobs.stat(self._file):
                return False
            return try_lock(self._claim, fcntl.LOCK_SH)  # a claim that was only wiped is still locked

    def mend(self) -> None:
        """Moves its ranges to the claim that the host has published after a wipe."""
        with self._busy, suppress(OSError):
            if self._claim is not None and self._has_ranges and not self._jobs.still_names(self._file, self._claim):
                old, self._claim = self._claim, self._jobs.open(self._file, os.O_RDWR)
                os.close(old)
                if lock_range(self._claim, fcntl.F_RDLCK, 0) and self._choice:
                    self.choose(*self._choice)

    def _take_gpu(self, number: int) -> bool:
        if self._claim is not None and self._has_ranges:
            return lock_range(self._claim, fcntl.F_WRLCK, number + 1)
        return self._take_stand_in(number + 1, fcntl.LOCK_EX)

    def _take_memory(self, number: int, need_mib: int, room_mib: int | None, scope: str) -> bool:
        if self._claim is None or not (self._has_ranges and need_mib and room_mib):
            return True
        first = at = (1 + crc32(scope.encode()) % (1 << 20)) << 40 | number << 31
        end = first + room_mib
        for taken in (*others_ranges(self._claim, first, end), range(end, end)):
            if (length := min(need_mib, taken.start - at)) and lock_range(self._claim, fcntl.F_WRLCK, at, length):
                need_mib -= length
            at = taken.stop
        if need_mib:
            lock_range(self._claim, fcntl.F_UNLCK, first, room_mib)
        return not need_mib

    def _take_stand_in(self, byte: int, mode: int) -> bool:
        if self._claim is not None:
            with suppress(OSError), closing(_open_stand_in(self._jobs, self.host.id, byte)) as fd:
                if try_lock(fd, mode):
                    self._stand_ins.append(os.dup(fd))
                    return True
        return False

    def release(self) -> None:
        """Ends the hold for every process that shares the descriptors."""
        with self._busy:
            presence.unmark(self._marks)  # first, or they would outlast a host that has waited for this job
            while self._stand_ins:
                unlock(self._stand_ins.pop())
            if self._claim is not None:
                if self._has_ranges:
                    lock_range(self._claim, fcntl.F_UNLCK, 0, 0)
                os.close(self._claim)
            self._claim = self._marks = None
