"""A ticket as its owner holds it, and what its times and mode say: awake, blocked, deferring or cancelled."""

import os
import stat
import time
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.files import Folder, closing, fill, unlock
from gputop_lock.locks.tickets import Ticket, encode_ticket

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


def is_deferring(found: os.stat_result) -> bool:
    """Whether the waiter has seen room for itself, and takes that for a rival's. Its access time then runs ahead."""
    return found.st_atime > found.st_mtime + _BLOCKED_LEAD_SECONDS / 2


def is_cancelled(found: os.stat_result) -> bool:
    """Whether the ticket lacks its write bit, which only its owner and root can take away."""
    return not found.st_mode & stat.S_IWUSR


class OwnedTicket:
    def __init__(self, folder: Folder, ticket: Ticket, fd: int | None = None) -> None:
        """Publishes the ticket, unless `fd` already holds it."""
        self._folder, self.ticket, self.blocked, self.deferring = folder, ticket, False, False
        self.fd = folder.publish(ticket.file, encode_ticket(ticket), MODE, locked=True) if fd is None else fd

    @property
    def cancelled(self) -> bool:
        return is_cancelled(os.fstat(self.fd))

    @property
    def blank(self) -> bool:
        """Whether the ticket's file is empty, because the disk was full."""
        return os.fstat(self.fd).st_size == 0

    @property
    def vanished(self) -> bool:
        return not self._folder.still_names(self.ticket.file, self.fd)

    def touch(self) -> None:
        now = heartbeat_ns(self.blocked)
        with suppress(OSError):
            os.utime(self.fd, ns=(now + self.deferring * _BLOCKED_LEAD_SECONDS * _BILLION, now))

    def restore(self) -> None:
        """Publishes the ticket again if it was deleted, and fills it in if it is blank."""
        if self.vanished:
            self._folder.remove(self.ticket.file)  # a dead keeper's copy
            mode = CANCELLED_MODE if self.cancelled else MODE
            old, self.fd = (
                self.fd,
                self._folder.publish(self.ticket.file, encode_ticket(self.ticket), mode, locked=True),
            )
            os.close(old)
        elif self.blank:
            fill(self.fd, encode_ticket(self.ticket))

    def withdraw(self) -> None:
        if not self.vanished:
            self._folder.remove(self.ticket.file)
        unlock(self.fd)


def mark_cancelled(folder: Folder, file: str, owner: int | None) -> None:
    """Takes away the ticket's write bit, unless it has gone or is not that user's."""
    with suppress(OSError), closing(folder.open(file, os.O_WRONLY)) as fd:
        if os.fstat(fd).st_uid == owner:
            os.fchmod(fd, CANCELLED_MODE)
