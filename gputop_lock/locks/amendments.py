"""What a job's owner has changed since its ticket was written, in the file `jobs/ID.amend`.

A ticket is never rewritten, since a reader could find it torn. Every reader lays the amendment over it instead.
"""

import os

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.folders import Folders
from gputop_lock.locks.tickets import FORMAT, known_priority
from gputop_lock.model import Job, Obstacle

SUFFIX = ".amend"
ON_HOLD = Obstacle("on_hold")
_MAX_BYTES = 4096


def amended(folders: Folders, job: Job) -> Job:
    """Lays its owner's amendment over the job. Returns the very same job if that changes nothing."""
    read = folders.jobs.read(job.id + SUFFIX, _MAX_BYTES)
    if not (read and read[1].st_uid == job.uid and (fields := Fields.parse(read[0]))):
        return job
    limit, priority = fields.number("time") or job.time_limit, known_priority(fields.raw.get("priority"))
    delay = ON_HOLD if fields.flag("hold") else None
    if (limit, priority, delay) == (job.time_limit, job.priority, job.delay):
        return job
    return job._replace(time_limit=limit, priority=priority, delay=delay)


def amend(folders: Folders, job: Job) -> None:
    """Publishes the job's limit and priority, and whether it is on hold. Raises OSError."""
    terms = {"time": job.time_limit, "priority": job.priority, "hold": job.delay == ON_HOLD}
    folders.jobs.replace(job.id + SUFFIX, compact({"gpulock": FORMAT} | terms))


def forget(folders: Folders, job_id: str) -> None:
    folders.jobs.remove(job_id + SUFFIX)


def own_ids(folders: Folders) -> list[str]:
    names = (name for name in folders.jobs.names() if name.endswith(SUFFIX))
    return [
        name.removesuffix(SUFFIX)
        for name in names
        if (found := folders.jobs.stat(name)) and found.st_uid == os.geteuid()
    ]
