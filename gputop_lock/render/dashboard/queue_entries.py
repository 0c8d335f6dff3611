"""What the queue pane lists: holders, then waiters in order, then GPU processes outside any job."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from gputop_lock.model import GpuProcess, Job
from gputop_lock.render.dashboard.batches import as_one, batch_key, grouped, is_runner
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.targets import BATCH, UNLISTED, process_key

NARROW = 70


class Entry(NamedTuple):
    """One line."""

    key: str
    job: Job | None = None
    place: int = 0  # in the queue; 0 for a holder
    uses: tuple[tuple[str, GpuProcess], ...] = ()  # of a process outside any job, by GPU label
    line: int = 0  # 1 and 2 for a job that has two lines
    workers: tuple[Job, ...] = ()  # the jobs of a batch that it stands for, if they are several
    waiting_workers: int = 0  # of a batch that has begun
    unlisted: tuple[str, int] | None = None  # a user, and how many of their stored jobs are too far back to be listed


def queue_entries(scene: Scene, width: int, room: int = 0) -> list[Entry]:
    """The pane's lines. In a narrow one with `room` to spare, all jobs get a second line, or else some waiters."""
    return scene.memo.get("entries", (scene.jobs_state, width, room), lambda: _entries(scene, width, room))


def _entries(scene: Scene, width: int, room: int) -> list[Entry]:
    entries = _jobs(scene)
    outside: dict[str, list[tuple[str, GpuProcess]]] = {}
    for gpu in scene.usable:
        for process in gpu.processes:
            if not process.job and scene.passes(process.uid, process.user, process.cmd, process.pid):
                outside.setdefault(process_key(process), []).append((gpu.label, process))
    if width < NARROW and room >= 6:
        roomy = 2 * len(entries) + len(outside) <= room
        entries = [
            entry._replace(line=line)
            for entry in entries
            for line in ((1, 2) if _has_more_to_say(scene, entry, roomy) else (0,))
        ]
    entries += [
        Entry(UNLISTED + user, unlisted=(user, count))
        for user, count in scene.snapshot.more_waiting.items()
        if user == scene.login or not scene.view.mine_only
    ]
    return entries + [Entry(key, uses=tuple(uses)) for key, uses in outside.items()]


def _jobs(scene: Scene) -> list[Entry]:
    """A batch's workers share a line, except under a filter."""
    snapshot, view = scene.snapshot, scene.view
    entries = [Entry(job.id, job) for job in (*snapshot.running, *snapshot.without_gpu)]
    entries += [Entry(job.id, job, place) for place, job in enumerate(snapshot.waiting, 1)]
    if view.mine_only or view.filter:
        entries = [
            entry
            for entry in entries
            if (job := entry.job) and scene.passes(job.uid, job.id, job.user, job.session, job.name, job.cmd, job.pid)
        ]
    if view.filter or not any(entry.job and entry.job.batch for entry in entries):
        return entries
    places = {id(entry.job): entry.place for entry in entries}
    batches = []
    for jobs in grouped(entry.job for entry in entries if entry.job):
        jobs = [job for job in jobs if not is_runner(job)] or jobs
        holders = [job for job in jobs if not places[id(job)]]
        job, workers = as_one(holders) if holders else jobs[0], tuple(holders or jobs)
        key = BATCH + batch_key(job) if job.batch else job.id
        entry = Entry(key, job, places[id(jobs[0])], waiting_workers=len(jobs) - len(workers))
        batches.append(entry._replace(workers=workers) if workers[1:] else entry)
    return batches


def _has_more_to_say(scene: Scene, entry: Entry, roomy: bool) -> bool:
    if (job := entry.job) is None:
        return False
    if not entry.place:
        return roomy
    telling = job.obstacles[0].kind not in ("behind", "share") if job.obstacles else bool(job.reason)
    return roomy or job.blocked or job.stalled or (telling and (job.starts_at is None or scene.is_mine(job.uid)))


def digest(scene: Scene, entries: list[Entry], lines: int) -> list[Entry]:
    """What matters most of a queue too long for its pane, until the viewer moves through it.

    The meters already name the holders, so a long row of them must not push every waiter out of sight.
    """
    mine = [entry for entry in entries if entry.job and scene.is_mine(entry.job.uid) and not entry.job.delay]
    waiters = [entry for entry in entries if entry.job and entry.place and not entry.job.delay]
    holders = [entry for entry in entries if entry.job and not entry.place]
    in_trouble = [
        entry
        for entry in holders
        if entry.job and any(job.id in scene.warnings or job.stalled for job in entry.workers or (entry.job,))
    ]
    each_users_first: dict[int | None, Entry] = {}
    for entry in waiters:
        each_users_first.setdefault(entry.job and entry.job.uid, entry)
    wishes = [
        entries[:1],
        [entry for entry in mine if entry.place][:1],
        waiters[:1],
        sorted(in_trouble, key=lambda entry: not (entry.job and scene.is_mine(entry.job.uid))),
        [*each_users_first.values()][: lines // 2],
        [entry for entry in entries if entry.unlisted],
        mine[: lines // 2],
        waiters[: lines // 2],
        [entry for entry in mine if not entry.place],
        holders,
        [entry for entry in entries if entry.job and scene.is_mine(entry.job.uid)],
        entries,
    ]
    heights = Counter(entry.key for entry in entries)
    chosen: set[str] = set()
    for entry in chain.from_iterable(wishes):
        if entry.key not in chosen and (heights[entry.key] <= lines or not chosen):
            chosen.add(entry.key)
            if (lines := lines - heights[entry.key]) <= 0:
                break
    return [entry for entry in entries if entry.key in chosen]
