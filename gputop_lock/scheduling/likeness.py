"""Which of a user's jobs are alike, and so keep their order. Pure."""

from collections.abc import Hashable, Iterable
from math import inf

from gputop_lock.model import Job


def goes_by_arrival(job: Job) -> bool:
    return job.legacy or job.kind == "flock"


def shape_of(job: Job) -> Hashable:
    """Gives a key that like jobs share. Of the jobs of one shape, each `precedes` the later ones."""
    terms = job.shared, job.need_mib, job.cap_percent, job.time_limit, job.ignore_busy, job.preemptible, job.legacy
    return job.uid, job.gpus, job.count, job.priority, terms


def precedes(earlier: Job, job: Job) -> bool:
    """Whether `earlier` is the same user's, for as many GPUs, and no harder to place. Then the job waits for it."""
    return (
        (earlier.uid, earlier.count, earlier.preemptible) == (job.uid, job.count, job.preemptible)
        and not (earlier.stalled or goes_by_arrival(earlier))
        and (earlier.time_limit or inf) <= (job.time_limit or inf)
        and earlier.priority >= job.priority
        and earlier.need_mib <= job.need_mib
        and earlier.shared >= job.shared
        and earlier.cap_percent >= job.cap_percent
        and earlier.ignore_busy >= job.ignore_busy
        and (earlier.gpus == job.gpus or set(earlier.gpus) >= set(job.gpus) > set())
    )


def predecessor(job: Job, nearest_first: Iterable[Job]) -> Job | None:
    """Finds the first that `precedes` the job, and reads no further, so a long queue costs each waiter one ticket."""
    return next((each for each in nearest_first if precedes(each, job)), None)
