"""When a job is expected to end or start. A limit is never given as an expectation."""

from gputop_lock.model import Job, Snapshot
from gputop_lock.render.dashboard.clock import clock_by, moment
from gputop_lock.render.dashboard.rows import Row
from gputop_lock.render.dashboard.style import GOOD, MUTED, PLAIN, STRONG, WARN
from gputop_lock.render.when import LATEST, has_a_gpu_now


def expected_end(job: Job) -> float | None:
    """When a holder's work is expected to be done, even if its limit comes first."""
    if job.lingering or job.stalled:
        return None
    if job.batch:  # its own past runs are those of single grants
        return job.progress.tasks_end_at
    return job.progress.ends_at or (job.ends_at if job.length_by in ("progress", "history") else None)


def limit_at(job: Job) -> float | None:
    return job.since + job.time_limit if job.time_limit and not job.lingering else None


def when_it_ends(job: Job, now: float) -> Row:
    """Whichever comes first: the expected end or the limit. Empty if there is neither."""
    end, limit = expected_end(job), limit_at(job)
    if limit is not None and (end is None or limit < end):
        return [(f"limit {moment(limit, now)}", MUTED if end is None else WARN)]
    return [] if end is None else [("ends ", MUTED), (moment(end, now, "~"), PLAIN)]


def when_it_starts(job: Job, now: float) -> Row:
    """A waiter's start. One that rests on a limit, or leaves out unknown ends, is given as the latest."""
    if job.starts_at is None:
        return []
    if job.starts_by in LATEST and job.starts_at > now:
        return [("starts by ", MUTED), (clock_by(job.starts_at, now), PLAIN)]
    return [("starts ", MUTED), (moment(job.starts_at, now, "~"), PLAIN)]


def when_free(snapshot: Snapshot) -> Row:
    """When one more job of the viewer's would start. Empty if nobody can know."""
    if (at := snapshot.free_at) is None:
        return []
    if snapshot.free_by in LATEST and at > snapshot.at + 1:
        return [("by ", MUTED), (clock_by(at, snapshot.at), STRONG)]
    return [("now", GOOD) if has_a_gpu_now(snapshot) else (moment(at, snapshot.at, "~"), STRONG)]


def next_gpu(snapshot: Snapshot) -> Row:
    return [("a GPU for you: ", MUTED), *when] if (when := when_free(snapshot)) else []
