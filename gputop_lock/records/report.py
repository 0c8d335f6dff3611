"""The values of a usage report, and how they add up. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The fields of a Tally that add up.
COUNTS = "runs", "running", "failed", "cancelled", "refused"
SECONDS = "gpu_seconds", "waited_seconds", "unlocked_seconds", "measured_gpu_seconds", "util_seconds"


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
    # Only of a user:
    outside_gpu_seconds: float | None = None  # None if nothing was sampled
    waits: Sequence[float] = ()  # one for each start; a host gives them in order, which makes each median cheap
    worst_wait: float | None = None  # also of requests that never started

    @property
    def mean_util(self) -> float | None:
        return self.util_seconds / self.measured_gpu_seconds if self.measured_gpu_seconds else None

    def add(self, other: "Tally") -> None:
        # Spelled out, since a year has tens of thousands of jobs.
        self.runs += other.runs
        self.running += other.running
        self.failed += other.failed
        self.cancelled += other.cancelled
        self.refused += other.refused
        self.gpu_seconds += other.gpu_seconds
        self.waited_seconds += other.waited_seconds
        self.unlocked_seconds += other.unlocked_seconds
        self.measured_gpu_seconds += other.measured_gpu_seconds
        self.util_seconds += other.util_seconds
        if other.idle_gpu_seconds is not None:
            self.idle_gpu_seconds = (self.idle_gpu_seconds or 0.0) + other.idle_gpu_seconds
        if other.outside_gpu_seconds is not None:
            self.outside_gpu_seconds = (self.outside_gpu_seconds or 0.0) + other.outside_gpu_seconds
        if other.peak_mib is not None:
            self.peak_mib = max(self.peak_mib or 0, other.peak_mib)
        if other.worst_wait is not None:
            self.worst_wait = max(self.worst_wait or 0.0, other.worst_wait)
        if other.waits:
            self.waits = [*self.waits, *other.waits]


class GpuTime(NamedTuple):
    """In seconds."""

    host: str
    label: str
    name: str  # empty for one that the machine no longer has
    held: float
    sampled: float
    metered: float  # the part of `sampled` with a reading of utilisation, which a MIG instance lacks
    busy: float

    @property
    def busy_share(self) -> float | None:
        return min(1.0, self.busy / self.metered) if self.metered else None


class Report(NamedTuple):
    host: str
    since: float
    until: float
    gpu_count: int  # 0 if it is unknown
    users: list[Tally]  # most GPU time first
    jobs: list[Tally]
    gpus: Sequence[GpuTime] = ()
    sampled_seconds: float = 0.0  # of several hosts, their mean
    records_begin: float | None = None  # set if that is after the period's start

    def share(self, seconds: float) -> float:
        """Of the period."""
        return min(1.0, seconds / (self.until - self.since)) if self.until > self.since else 0.0

    def total(self) -> Tally:
        total = Tally("")
        for each in self.users:
            total.add(each)
        return total


def median(values: Sequence[float]) -> float | None:
    ordered = sorted(values)  # `statistics` takes longer to import than a week's report does to sum
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2 if ordered else None


def ranked(tallies: Iterable[Tally]) -> list[Tally]:
    return sorted(
        tallies,
        key=lambda each: (-each.gpu_seconds, -each.runs, -(each.outside_gpu_seconds or 0), each.user, each.job or ""),
    )


def by_user(tallies: Iterable[Tally]) -> list[Tally]:
    """One for each user, ranked."""
    sums: dict[str, Tally] = {}
    for each in tallies:
        if each.user not in sums:
            sums[each.user] = Tally(each.user)
        sums[each.user].add(each)
    return ranked(sums.values())


def _by_job(tallies: Iterable[Tally]) -> list[Tally]:
    """One for each job of each user, ranked. Most have run on only one host, and are not copied."""
    sums: dict[tuple[str, str | None], Tally] = {}
    for each in tallies:
        if (earlier := sums.setdefault(key := (each.user, each.job), each)) is not each:
            both = sums[key] = Tally(*key)
            both.add(earlier)
            both.add(each)
    return ranked(sums.values())


def merged(reports: Sequence[Report], since: float, until: float) -> Report:
    """Several hosts as one. A login that they share is one user."""
    users = by_user(each for report in reports for each in report.users)
    jobs = _by_job(each for report in reports for each in report.jobs)
    counts = [report.gpu_count for report in reports]
    return Report(
        ",".join(report.host for report in reports),
        since,
        until,
        sum(counts) if all(counts) else 0,
        users,
        jobs,
        [gpu for report in reports for gpu in report.gpus],
        sum(report.sampled_seconds for report in reports) / max(1, len(reports)),
    )
