"""A ticket as its owner holds it."""

import os
from contextlib import suppress

from gputop_lock.base.files import Folder, closing, fill, unlock
from gputop_lock.locks.marks import CANCELLED_MODE, MODE, heartbeat_ns, is_cancelled
from gputop_lock.locks.tickets import Ticket, encode_ticket


class OwnedTicket:
    def __init__(self, folder: Folder, ticket: Ticket) -> None:
        self._folder, self.ticket, self.blocked = folder, ticket, False
        self.fd = folder.publish(ticket.file, encode_ticket(ticket), MODE, locked=True)

    @property
    def cancelled(self) -> bool:
        return is_cancelled(os.fstat(self.fd))

    @property
    def blank(self) -> bool:
        """The disk was full."""
        return os.fstat(self.fd).st_size == 0

    @property
    def vanished(self) -> bool:
        return not self._folder.still_names(self.ticket.file, self.fd)

    def touch(self) -> None:
        now = heartbeat_ns(self.blocked)
        with suppress(OSError):
            os.utime(self.fd, ns=(now, now))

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


def mark_cancelled(folder: Folder, file: str) -> None:
    """Does nothing if the ticket has gone, or is not the caller's."""
    with suppress(OSError), closing(folder.open(file, os.O_WRONLY)) as fd:
        if os.fstat(fd).st_uid == os.geteuid():
            os.fchmod(fd, CANCELLED_MODE)
