"""A ticket that stands for a job between two attempts, when it has neither a claim nor a place in the queue.

It is the file `jobs/ID.bridge`, which the scheduler and 0.1.0 don't see. The process that would queue the job again
holds it from the first attempt to the last, so it is there for as long as another attempt can follow.
It also stands for a foreground job that is not ready. If that then runs without a claim, a second line says since when.
"""

import fcntl
import os
import time
from contextlib import suppress

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import closing, try_lock
from gputop_lock.base.folders import Folders
from gputop_lock.errors import GpulockError
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import MAX_READ_BYTES, Ticket, decode_ticket

_SUFFIX = ".bridge"


def bridge_name(job_id: str) -> str:
    return job_id + _SUFFIX


def is_bridge(ticket: Ticket) -> bool:
    return ticket.file.endswith(_SUFFIX)


def runs_unclaimed(ticket: Ticket) -> bool:
    """Whether it is the bridge of a job that runs without a GPU, nested, or with the lock off."""
    return is_bridge(ticket) and ticket.job.waited is not None


class Bridge:
    """A job's bridge, as its front holds it. The job runs on without it if the folder can't be written."""

    def __init__(self, folders: Folders, ticket: Ticket) -> None:
        self._folders, self._ticket = folders, ticket._replace(file=bridge_name(ticket.job.id))
        self._own: OwnedTicket | None = None

    @property
    def cancelled(self) -> bool:
        return self._own is not None and self._own.cancelled

    def ensure(self) -> None:
        """Publishes it, for the first time or after a wipe."""
        with suppress(OSError, GpulockError):
            if self._own is None or self._own.vanished:
                self._folders.prepare()
            if self._own:
                self._own.restore()
            else:
                self._own = OwnedTicket(self._folders.jobs, self._ticket)

    def note_start(self) -> None:
        """Adds that the job runs without a claim, if the bridge has been published."""
        with suppress(OSError):
            if self._own:
                os.pwrite(self._own.fd, compact({"started": time.time()}) + b"\n", os.fstat(self._own.fd).st_size)

    def remove(self) -> None:
        """Takes it away, from whichever process learns first that no attempt will follow."""
        self._folders.jobs.remove(self._ticket.file)


def read_bridge(folders: Folders, job_id: str) -> Ticket | None:
    """Reads a job's bridge; None unless it is held. The caller's own is removed if its process was killed."""
    name = bridge_name(job_id)
    with suppress(OSError):
        fd, found = folders.jobs.open_and_stat(name)
        with closing(fd):
            if not try_lock(fd, fcntl.LOCK_SH):
                return _decoded(os.read(fd, MAX_READ_BYTES), job_id, found.st_uid)
            if found.st_uid == os.geteuid():
                folders.jobs.remove(name)
    return None


def _decoded(content: bytes, job_id: str, uid: int) -> Ticket | None:
    first, _, second = content.partition(b"\n")
    if (ticket := decode_ticket(Fields.parse(first), f"{job_id}.json", uid)) is None:
        return None
    job = ticket.job
    if started := min(Fields.parse(second.partition(b"\n")[0]).number("started") or 0, 2**33):
        job = job._replace(since=started, waited=max(0.0, started - job.since))
    return ticket._replace(job=job, file=bridge_name(job_id))


def bridges(folders: Folders) -> list[Ticket]:
    ids = (name.removesuffix(_SUFFIX) for name in folders.jobs.names() if name.endswith(_SUFFIX))
    return [ticket for job_id in ids if (ticket := read_bridge(folders, job_id))]
