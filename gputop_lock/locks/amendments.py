"""What a job's owner has changed since its ticket was written, in the file `jobs/ID.amend`.

A ticket is never rewritten, since a reader could find it torn. Every reader lays the amendment over it instead.
"""

import os

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.folders import Folders
from gputop_lock.locks.tickets import FORMAT
from gputop_lock.model import Job

SUFFIX = ".amend"
_MAX_BYTES = 4096


def amended(folders: Folders, job: Job) -> Job:
    """The job itself if it has no amendment from its owner."""
    read = folders.jobs.read(job.id + SUFFIX, _MAX_BYTES)
    limit = Fields.parse(read[0]).number("time") if read and read[1].st_uid == job.uid else None
    return job._replace(time_limit=limit) if limit and limit != job.time_limit else job


def amend(folders: Folders, job: Job) -> None:
    """Publishes the job's limit. Raises OSError."""
    folders.jobs.replace(job.id + SUFFIX, compact({"gpulock": FORMAT, "time": job.time_limit}))


def forget(folders: Folders, job_id: str) -> None:
    folders.jobs.remove(job_id + SUFFIX)


def own_ids(folders: Folders) -> list[str]:
    names = (name for name in folders.jobs.names() if name.endswith(SUFFIX))
    return [
        name.removesuffix(SUFFIX)
        for name in names
        if (found := folders.jobs.stat(name)) and found.st_uid == os.geteuid()
    ]
