"""Which of a user's reservations a job runs inside, since in the queue it could only wait for them. Pure."""

from collections.abc import Iterable

from gputop_lock.model import Job
from gputop_lock.scheduling.request import ResolvedRequest


def reservations_for(asked: ResolvedRequest, uid: int | None, holders: Iterable[Job]) -> list[Job]:
    """Those that have room for the request, if it is confined to them. One that is over takes no further job."""
    own = [job for job in holders if job.kind == "reserve" and job.uid == uid and not job.lingering]
    if not {uuid for job in own for uuid in job.gpus}.issuperset(asked.pool):
        return []
    return [
        job
        for job in own
        if (len(set(asked.pool).intersection(job.gpus)) >= asked.wanted if asked.pool else not job.gpus)
        and not (job.shared and asked.need_mib > job.need_mib)
    ]
