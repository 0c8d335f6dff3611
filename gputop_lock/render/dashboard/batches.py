"""The workers of one batch or sweep, seen as one job."""

from collections.abc import Iterable, Sequence

from gputop_lock.model import Job, Progress, Snapshot


def batch_key(job: Job) -> str:
    """Names the job's batch together with its owner, as anyone can write any batch into a ticket."""
    return f"{job.uid} {job.batch}"


def batch_in(key: str) -> str:
    """The batch that a `batch_key` names. For a detached one, this is its runner's id."""
    return key.partition(" ")[2]


def jobs_of_batch(snapshot: Snapshot, key: str) -> list[Job]:
    jobs = *snapshot.running, *snapshot.waiting, *snapshot.without_gpu
    return [job for job in jobs if job.batch and batch_key(job) == key]


def needs_no_gpu(job: Job) -> bool:
    return not (job.count or job.gpus)


def is_runner(job: Job) -> bool:
    """Whether it is the stored job of a detached batch, and not one of its workers."""
    return job.batch == job.id and needs_no_gpu(job)


def task_of(worker: Job) -> str:
    """The name in its note, "task 12 of 400: NAME"."""
    return worker.progress.note.partition(": ")[2]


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
