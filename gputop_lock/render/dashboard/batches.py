"""The workers of one batch or sweep, seen as one job."""

from collections.abc import Iterable, Sequence

from gputop_lock.model import Job, Progress


def grouped(jobs: Iterable[Job]) -> list[list[Job]]:
    """The workers of each batch together, at the place of the first, and every other job alone."""
    groups: dict[object, list[Job]] = {}
    for at, job in enumerate(jobs):
        groups.setdefault((job.uid, job.batch) if job.batch else at, []).append(job)
    return [*groups.values()]


def as_one(holders: Sequence[Job]) -> Job:
    """The first of them, with everyone's GPUs, the newest count of tasks, and no single task's step or loss."""
    first = holders[0]
    if len(holders) == 1:
        return first
    newest = max((job.progress for job in holders), key=lambda progress: progress.tasks_done or 0)
    progress = Progress(
        findings=tuple(finding for job in holders for finding in job.progress.findings),
        note=newest.note,
        tasks_done=newest.tasks_done,
        tasks_failed=newest.tasks_failed,
        tasks_total=newest.tasks_total,
        tasks_end_at=newest.tasks_end_at,
    )
    gpus = tuple(dict.fromkeys(uuid for job in holders for uuid in job.gpus))
    return first._replace(gpus=gpus, progress=progress, stalled=all(job.stalled for job in holders), ends_at=None)
