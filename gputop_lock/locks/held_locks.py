"""The kernel locks behind a running job."""

import fcntl
import os
import threading
from contextlib import suppress
from typing import Any

from gputop_lock.base.fields import Fields
from gputop_lock.base.files import try_lock, unlock
from gputop_lock.base.folders import Folders
from gputop_lock.errors import GpulockError
from gputop_lock.locks import presence
from gputop_lock.locks.amendments import amended
from gputop_lock.locks.live import Live, encode_live
from gputop_lock.locks.lock_files import LockFile, take
from gputop_lock.locks.nested import close_to_nested_jobs
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket, decode_ticket, encode_ticket

_MOST_HELD_FILES = 256


class HeldLocks:
    """A published claim and its locks. They last until `release`, or until every process that has them is gone."""

    def __init__(self, folders: Folders, claim: OwnedTicket, held: dict[LockFile, int], marks: int | None) -> None:
        self._folders, self._claim, self._held, self._marks = folders, claim, held, marks
        self._replaced: list[int] = []  # someone may be blocked on a deleted lock file, so those stay locked
        self._pinned: int | None = None
        self._live = b""
        self._busy = threading.Lock()  # upkeep runs on a thread of its own
        self.released = False

    @property
    def ticket(self) -> Ticket:
        return self._claim.ticket

    @property
    def descriptors(self) -> list[int]:
        return [*self._held.values(), self._claim.fd, *([] if self._marks is None else [self._marks])]

    def handover(self) -> dict[str, Any]:
        """What a program that inherits `descriptors` needs for `inherit`, as JSON values."""
        files = [[*file, fd] for file, fd in self._held.items()]
        ticket = encode_ticket(self.ticket).decode()
        return {
            "ticket": ticket,
            "file": self.ticket.file,
            "claim": self._claim.fd,
            "marks": self._marks,
            "files": files,
        }

    @classmethod
    def inherit(cls, folders: Folders, handover: dict[str, Any]) -> "HeldLocks":
        ticket = decode_ticket(Fields.parse(handover["ticket"].encode()), handover["file"], os.geteuid())
        assert ticket is not None
        held = {LockFile(*file): fd for *file, fd in handover["files"]}
        return cls(folders, OwnedTicket(folders.jobs, ticket, handover["claim"]), held, handover["marks"])

    @property
    def cancelled(self) -> bool:
        with self._busy:
            return not self.released and self._claim.cancelled

    def time_limit(self) -> float | None:
        """Reads the job's limit as last amended. The claim remembers it, in case the folder is wiped."""
        claim = self._claim
        if (job := amended(self._folders, claim.ticket.job)) is not claim.ticket.job:
            claim.ticket = claim.ticket._replace(job=job)
        return job.time_limit

    def has_nested_jobs(self, close: bool) -> bool:
        """Whether jobs run inside this grant. If none do, `close` keeps any more from coming in."""
        with self._busy:
            if self.released:
                return False
            # After a wipe, only their marks tell of those that have yet to find the new claim.
            marked = self._marks is not None and self.ticket.job.id in presence.marks(self._folders.state, self._marks)
            return marked or not close_to_nested_jobs(self._claim.fd, close)

    def mend(self) -> None:
        """Gives a sign of life, and makes and locks again whatever has been deleted. What fails is tried next time."""
        state = self._folders.state
        with self._busy, suppress(OSError, GpulockError):
            if self.released:
                return
            self._claim.touch()
            lost = [file for file, fd in self._held.items() if not state.still_names(file.name, fd)]
            if lost or self._pinned is None or self._claim.vanished:
                self._folders.prepare()
                self._pin()
                self._live = b""
            self._claim.restore()
            for file in lost:
                if (fd := take(state, file)) is not None:
                    self._replaced.append(self._held[file])
                    self._held[file] = fd
            while len(self._replaced) > _MOST_HELD_FILES:
                os.close(self._replaced.pop())

    def _pin(self) -> None:
        """Flocks the state folder, so that systemd-tmpfiles leaves it alone."""
        old, self._pinned = self._pinned, self._folders.state.descriptor()
        try_lock(self._pinned, fcntl.LOCK_SH)
        if old is not None:
            os.close(old)

    def publish(self, live: Live) -> None:
        content, name = encode_live(live), f"{self.ticket.job.id}.live"
        with self._busy, suppress(OSError):
            if not self.released and (content != self._live or not self._folders.jobs.stat(name)):
                self._folders.jobs.replace(name, content)
                self._live = content

    def release(self) -> None:
        """Unlocks for every process that shares the descriptors. The claim goes last, as that wakes the next job."""
        with self._busy:
            if self.released:
                return
            self.released = True
            for fd in (*self._replaced, *reversed(self._held.values())):
                unlock(fd)
            presence.unmark(self._marks)
            self._claim.withdraw()
            self._folders.jobs.remove(f"{self.ticket.job.id}.live")
            if self._pinned is not None:
                os.close(self._pinned)

    def let_go(self) -> None:
        """Closes this process's descriptors, and leaves the locks with the others that have them."""
        with self._busy:
            if not self.released:
                self.released = True
                for fd in (*self._replaced, *self.descriptors, *([] if self._pinned is None else [self._pinned])):
                    os.close(fd)
