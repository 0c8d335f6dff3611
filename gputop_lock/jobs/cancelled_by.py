"""Who has cancelled a job. Root notes that in its own ledger, where the job's owner can read it and nobody forge it."""

import os
import time

from gputop_lock.base.failures import surviving
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.model import Event, Job
from gputop_lock.records import ledger

_WORDS = "cancelled by root"
_SEVERITY = 30  # a notice
_LOOKBACK_SECONDS = 7 * 86400  # a stopped waiter learns of it only when it goes on


def note_roots_cancel(folders: Folders, job: Job, sort: str = "") -> None:
    """Logs a notice about the job, which is all that the owner of a 0.1.0 job learns of who it was."""
    person = clean(os.environ.get("SUDO_USER", ""), 40)
    message = f"{sort}{job.id} of {job.user} was {_WORDS}" + (f" ({person})" if person not in ("", "root") else "")
    event = Event(time.time(), "alert", job=job.id, name=job.name, cmd=job.cmd, cause=message)
    ledger.record(folders, event._replace(severity=_SEVERITY, owner_uid=job.uid))


def cause_of_cancel(folders: Folders, job: Job) -> str:
    """For one of the caller's own jobs: "cancelled", or such as "cancelled by root (ana)"."""
    with surviving("learning who has cancelled a job"):
        for event in ledger.events_since(folders, time.time() - _LOOKBACK_SECONDS, 0, _WORDS.encode()):
            if (event.kind, event.job, event.owner_uid) == ("alert", job.id, job.uid):
                return _WORDS + event.cause.partition(_WORDS)[2]
    return "cancelled"
