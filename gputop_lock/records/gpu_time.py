"""How much of the GPUs each user and each job has had in a stretch of time. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gputop_lock.base.procfs import user_name
from gputop_lock.model import EARLIER_ATTEMPTS, Job, Snapshot
from gputop_lock.records.report import GpuTime, Report, Tally, by_user, ranked
from gputop_lock.records.runs import Run
from gputop_lock.records.sample_days import NOBODY_KNOWN
from gputop_lock.records.sampled_time import Sampled

# The others take GPUs by plain flock or through the plugin, and leave no record when they end.
_RECORDED_KINDS = ("run", "reserve", "python")
_LABEL = re.compile(r"[0-9]{1,4}(:[0-9]{1,4})?")
MOST_GPUS = 256

# Its start and end within the period, its job's tally, its mean utilisation, and the share of it that was idle.
_Hold = tuple[float, float, Tally, float | None, float | None]


def sum_up(runs: Iterable[Run], snapshot: Snapshot, since: float, until: float, sampled: Sampled) -> Report:
    """Read the Snapshot before the runs: a job that ends in between is then in both, and counts once."""
    sums = _Sums(since, until)
    for run in _with_live(runs, snapshot):
        sums.add(run)
    held = {label: _share_out(holds) for label, holds in sums.holds.items()}
    users = [Tally(user, waits=sorted(sums.waits[user]), worst_wait=worst) for user, worst in sums.worst_waits.items()]
    users += (
        Tally(user_name(None if uid == NOBODY_KNOWN else uid), outside_gpu_seconds=seconds)
        for uid, seconds in sampled.outside.items()
        if seconds
    )
    users = by_user([*sums.jobs.values(), *users])
    for each in users if sampled.machine else ():
        each.outside_gpu_seconds = each.outside_gpu_seconds or 0.0
    first = min(sums.first_at, sampled.first_at or sums.first_at)
    return Report(
        *(snapshot.host, since, until, len(snapshot.usable), users, ranked(sums.jobs.values())),
        *(_gpus(snapshot, held, sampled), sampled.machine, first if since < first <= snapshot.at else None),
    )


def _with_live(runs: Iterable[Run], snapshot: Snapshot) -> Iterator[Run]:
    now = snapshot.at
    live = {(job.uid, job.id): job for job in (*snapshot.waiting, *snapshot.running) if job.kind in _RECORDED_KINDS}
    for run in runs:
        # Ids are short, and come round again. A ticket's time is in whole seconds, so a next attempt may look older.
        if (job := live.get((run.uid, run.job))) and run.ended >= job.since and not _precedes(run, job):
            del live[run.uid, run.job]
        yield run
    holders = {job.id for job in snapshot.running}
    for job in live.values():
        run, age = Run(job.uid, job.user, now, "waiting", job.id, job.title), max(0.0, now - (job.since or now))
        if job.id not in holders:
            yield run._replace(waited=age)
            continue
        gpus = snapshot.gpus_of(job)
        yield run._replace(
            kind="running",
            gpus=tuple(gpu.label for gpu in gpus) or job.gpus,
            seconds=age,
            waited=job.waited or 0,
            mean_util=job.mean_util,
            idle_seconds=job.idle_seconds,
            peak_mib=max([job.peak_mib or 0, *(gpu.used_by(job.id) for gpu in gpus)]) or None,
        )


def _precedes(run: Run, job: Job) -> bool:
    """Whether the run is an earlier attempt than the one that `job` stands for."""
    return run.kind in EARLIER_ATTEMPTS and job.since > run.ended - (run.seconds or 0)


class _Sums:
    """All that follows from each run by itself. Only its holds are kept, since a year has many runs."""

    def __init__(self, since: float, until: float) -> None:
        self._since, self._until = since, until
        self.first_at = float("inf")
        self.jobs: dict[tuple[str, str], Tally] = {}
        self.holds: defaultdict[str, list[_Hold]] = defaultdict(list)  # by label
        self.waits: defaultdict[str, list[float]] = defaultdict(list)  # by user
        self.worst_waits: dict[str, float] = {}

    def add(self, run: Run) -> None:
        _, user, ended, kind, _, title, gpus, seconds, waited, unlocked, util, idle, peak = run
        since, until, began = self._since, self._until, ended - (seconds or 0)
        if (asked := began - waited) < self.first_at:
            self.first_at = asked
        if ended <= since or (asked >= until and ended > until):
            return
        if (tally := self.jobs.get((user, title))) is None:
            tally = self.jobs[user, title] = Tally(user, title)
        started = seconds is not None and (began < until or ended <= until)
        if began >= since and not unlocked:
            wait = (began if began < until else until) - (asked if asked > since else since)
            tally.waited_seconds += wait
            if wait > self.worst_waits.get(user, -1):
                self.worst_waits[user] = wait
            if started:
                self.waits[user].append(wait)
        if kind != "ran" and ended <= until:
            tally.failed += kind == "failed"
            tally.cancelled += kind == "cancelled"
            tally.refused += kind == "refused"
        if seconds is None or not started:
            return
        tally.runs += kind not in EARLIER_ATTEMPTS
        tally.running += kind == "running"
        if peak is not None and peak >= (tally.peak_mib or 0):
            tally.peak_mib = peak
        start, end = began if began > since else since, ended if ended < until else until
        if unlocked:
            tally.unlocked_seconds += end - start
        elif start < end:
            util = 100 if util and util > 100 else util
            hold = start, end, tally, util, idle and (idle / seconds if idle < seconds else 1.0)
            for label in gpus:
                self.holds[label].append(hold)


def _share_out(holds: Sequence[_Hold]) -> float:
    """Adds one GPU's time to its holders' tallies, in equal parts while several share it. Gives its time held."""
    changes: defaultdict[float, int] = defaultdict(int)
    for hold in holds:
        changes[hold[0]] += 1
        changes[hold[1]] -= 1
    holders, last, held, part, part_by = 0, 0.0, 0.0, 0.0, {}  # `part` is what one who was always there has had
    for at in sorted(changes):
        if holders:
            held += at - last
            part += (at - last) / holders
        holders, last, part_by[at] = holders + changes[at], at, part
    for start, end, tally, util, idle_share in holds:
        seconds = part_by[end] - part_by[start]
        tally.gpu_seconds += seconds
        if util is not None:
            tally.measured_gpu_seconds += seconds
            tally.util_seconds += seconds * util
        if idle_share is not None:
            tally.idle_gpu_seconds = (tally.idle_gpu_seconds or 0.0) + seconds * idle_share
    return held


def _gpus(snapshot: Snapshot, held: Mapping[str, float], sampled: Sampled) -> list[GpuTime]:
    """Those that the machine has, and those that only the records know."""
    names = {gpu.label: gpu.name for gpu in snapshot.usable}
    recorded = {*held, *(label for (label, _), seconds in sampled.activities.items() if seconds)}
    labels = [*names, *sorted(filter(_LABEL.fullmatch, recorded - names.keys()))][:MOST_GPUS]
    gpus = []
    for label in sorted(labels, key=lambda label: [int(part) for part in label.split(":")]):
        busy, idle, unknown = (sampled.activities.get((label, each), 0.0) for each in ("busy", "idle", "unknown"))
        times = held.get(label, 0.0), busy + idle + unknown, busy + idle, busy
        gpus.append(GpuTime(snapshot.host, label, names.get(label, ""), *times))
    return gpus
