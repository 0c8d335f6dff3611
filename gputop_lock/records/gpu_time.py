"""How much of the GPUs each user and each job has had in a stretch of time. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gputop_lock.model import Event, Job, Snapshot

# The others take GPUs by plain flock or through the plugin, and leave no record when they end.
_RECORDED_KINDS = ("run", "reserve", "python")


class _Run(NamedTuple):
    user: str
    title: str
    state: str  # an event's kind, "running" or "waiting"
    began: float  # when its wait ended
    ended: float
    waited: float
    gpus: tuple[str, ...] = ()
    unlocked: bool = False
    mean_util: float | None = None
    idle_seconds: float | None = None
    peak_mib: int | None = None


@dataclass(slots=True)
class Tally:
    user: str
    job: str | None = None  # a name or command; None in the tally of all that user's jobs
    runs: int = 0
    running: int = 0
    failed: int = 0
    cancelled: int = 0
    refused: int = 0
    gpu_seconds: float = 0.0
    idle_gpu_seconds: float | None = None
    waited_seconds: float = 0.0
    unlocked_seconds: float = 0.0
    peak_mib: int | None = None
    measured_gpu_seconds: float = 0.0  # the part of `gpu_seconds` whose utilisation is known
    util_seconds: float = 0.0

    @property
    def mean_util(self) -> float | None:
        return self.util_seconds / self.measured_gpu_seconds if self.measured_gpu_seconds else None


class Report(NamedTuple):
    host: str
    since: float
    until: float
    gpu_count: int
    users: list[Tally]  # most GPU time first
    jobs: list[Tally]


def sum_up(events: Iterable[Event], snapshot: Snapshot, since: float) -> Report:
    """Read the Snapshot before the events: a job that ends in between is then in both, and counts once."""
    runs = list(_runs(events, snapshot, since))
    tallies: dict[tuple[str, str | None], Tally] = {}
    for run, gpu_seconds in zip(runs, _gpu_seconds(runs, since, snapshot.at), strict=True):
        for key in ((run.user, None), (run.user, run.title)):
            if key not in tallies:
                tallies[key] = Tally(*key)
            _add(tallies[key], run, gpu_seconds, since, snapshot.at)
    ranked = sorted(tallies.values(), key=lambda each: (-each.gpu_seconds, -each.runs, each.user, each.job or ""))
    users, jobs = [each for each in ranked if each.job is None], [each for each in ranked if each.job is not None]
    return Report(snapshot.host, since, snapshot.at, len(snapshot.usable), users, jobs)


def _runs(events: Iterable[Event], snapshot: Snapshot, since: float) -> Iterator[_Run]:
    now = snapshot.at
    live = {(job.uid, job.id): job for job in (*snapshot.waiting, *snapshot.running) if job.kind in _RECORDED_KINDS}
    for event in events:
        began = event.at - (event.seconds or 0)
        if event.kind == "alert" or event.at < since or began - (event.waited or 0) > now:
            continue
        # Ids are short, and come round again. A ticket's time is in whole seconds, so a next attempt may look older.
        if (job := live.get((event.uid, event.job))) and event.at >= job.since and not _precedes(event, job):
            del live[event.uid, event.job]
        state = event.kind if event.seconds is not None or event.kind == "refused" else f"{event.kind} unstarted"
        util = None if event.mean_util is None else min(event.mean_util, 100)
        held = () if event.unlocked else event.gpus
        usage = util, event.idle_seconds, event.peak_mib
        yield _Run(event.user, event.title, state, began, event.at, event.waited or 0, held, event.unlocked, *usage)
    holders = {job.id for job in snapshot.running}
    for job in live.values():
        if job.id in holders:
            gpus = snapshot.gpus_of(job)
            fullest = max((gpu.used_by(job.id) for gpu in gpus), default=0)
            labels = tuple(gpu.label for gpu in gpus) or job.gpus
            usage = job.mean_util and min(job.mean_util, 100), job.idle_seconds, max(fullest, job.peak_mib or 0) or None
            yield _Run(job.user, job.title, "running", job.since or now, now, job.waited or 0, labels, False, *usage)
        else:
            yield _Run(job.user, job.title, "waiting", now, now, now - (job.since or now))


def _precedes(event: Event, job: Job) -> bool:
    """Whether the event ends an earlier attempt than the one that `job` stands for."""
    return event.kind == "preempted" and job.since > event.at - (event.seconds or 0)


def _gpu_seconds(runs: Sequence[_Run], since: float, until: float) -> list[float]:
    """Each run's time on its GPUs. While several share one, they have equal parts of it."""
    edges: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)
    for number, run in enumerate(runs):
        began, ended = max(run.began, since), min(run.ended, until)
        for gpu in set(run.gpus) if began < ended else ():
            edges[gpu] += (began, 1, number), (ended, -1, number)
    seconds = [0.0] * len(runs)
    for changes in edges.values():
        holders, last, each_has_had = 0, since, 0.0
        for at, change, number in sorted(changes):
            each_has_had += (at - last) / holders if holders else 0.0
            seconds[number] -= change * each_has_had
            holders, last = holders + change, at
    return seconds


def _add(tally: Tally, run: _Run, gpu_seconds: float, since: float, until: float) -> None:
    def within(began: float, ended: float) -> float:
        return max(0.0, min(ended, until) - max(began, since))

    tally.runs += run.state in ("ran", "failed", "cancelled", "running")
    tally.running += run.state == "running"
    tally.failed += run.state.startswith("failed")
    tally.cancelled += run.state.startswith("cancelled")
    tally.refused += run.state == "refused"
    tally.gpu_seconds += gpu_seconds
    tally.waited_seconds += within(run.began - run.waited, run.began)
    if run.unlocked:
        tally.unlocked_seconds += within(run.began, run.ended)
    if run.peak_mib is not None:
        tally.peak_mib = max(run.peak_mib, tally.peak_mib or 0)
    if run.mean_util is not None:
        tally.measured_gpu_seconds += gpu_seconds
        tally.util_seconds += gpu_seconds * run.mean_util
    if run.idle_seconds is not None and gpu_seconds > 0:
        idle_share = min(1.0, run.idle_seconds / (run.ended - run.began))
        tally.idle_gpu_seconds = (tally.idle_gpu_seconds or 0.0) + gpu_seconds * idle_share
