"""Keeps a batch's progress on the screen while its worker waits, or has only just started, and so tells none."""

from gputop_lock.model import Job, Progress, Snapshot

_KEPT_SECONDS = 60.0  # for which a batch may have no job


class BatchCounts:
    def __init__(self) -> None:
        self._last: dict[tuple[int | None, str], tuple[float, Progress]] = {}  # with when the batch last had a job

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        last = self._last = {key: kept for key, kept in self._last.items() if snapshot.at - kept[0] < _KEPT_SECONDS}
        untold = False
        for job in (*snapshot.running, *snapshot.waiting):
            if job.batch and job.progress.tasks_total:
                last[job.uid, job.batch] = snapshot.at, job.progress
            elif job.batch and (kept := last.get((job.uid, job.batch))):
                last[job.uid, job.batch], untold = (snapshot.at, kept[1]), True
        if not untold:
            return snapshot
        running, waiting = (tuple(map(self._counted, jobs)) for jobs in (snapshot.running, snapshot.waiting))
        return snapshot._replace(running=running, waiting=waiting)

    def _counted(self, job: Job) -> Job:
        """Without the expected end, which a wait has put off."""
        if job.progress.tasks_total or (kept := self._last.get((job.uid, job.batch))) is None:
            return job
        counts = {name: getattr(kept[1], name) for name in ("tasks_done", "tasks_failed", "tasks_total")}
        return job._replace(progress=job.progress._replace(**counts))
