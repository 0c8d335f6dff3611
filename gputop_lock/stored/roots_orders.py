"""How root cancels a stored job, which has no ticket to mark: by the file `jobs/ID.cancel`, which root owns."""

import os
from collections.abc import Iterable

from gputop_lock.base.folders import Folders

_SUFFIX = ".cancel"


def order_cancel(folders: Folders, job_id: str) -> None:
    """Leaves root's order to cancel the job. Raises OSError."""
    folders.jobs.replace(job_id + _SUFFIX, b"")


def withdraw_order(folders: Folders, job_id: str) -> None:
    folders.jobs.remove(job_id + _SUFFIX)


def is_cancelled_by_root(folders: Folders, job_id: str) -> bool:
    found = folders.jobs.stat(job_id + _SUFFIX)
    return found is not None and found.st_uid == 0 and found.st_nlink == 1 and os.geteuid() != 0


def cancelled_by_root(folders: Folders, listing: Iterable[str]) -> list[str]:
    """The ids, given the names in `jobs/`."""
    ids = (name.removesuffix(_SUFFIX) for name in listing if name.endswith(_SUFFIX))
    return [job_id for job_id in ids if is_cancelled_by_root(folders, job_id)]
