"""Joins the store, the tickets and the ledger into one list of jobs."""

import os
from collections.abc import Iterator, Sequence

from gputop_lock.config import Settings
from gputop_lock.jobs.bridge import bridges, runs_unclaimed
from gputop_lock.jobs.verdict import LAST_KINDS
from gputop_lock.locks.amendments import ON_HOLD
from gputop_lock.locks.stored_index import PAUSED
from gputop_lock.model import Event, Job, JobRecord, Obstacle, Snapshot
from gputop_lock.monitor.offline import offline_snapshot
from gputop_lock.records.killed import killed_jobs
from gputop_lock.records.ledger import events_since
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.endings import LOST
from gputop_lock.stored.entry import Entry, outcome_of


def list_jobs(catalog: Catalog, settings: Settings, since: float, everyones: bool) -> list[JobRecord]:
    """Those that wait or run, and those that have ended since then, in the order of their submission."""
    me, snapshot = os.geteuid(), offline_snapshot(settings, catalog.folders, every_waiter=True)
    # In the order in which a job moves, so that one which moves meanwhile is found.
    records = {(each.job.uid, each.job.id): each for each in _live(catalog, snapshot)}
    stored = catalog.entries("waiting", "started", "ended")
    events = [*events_since(catalog.folders, since, None if everyones else me), *killed_jobs(catalog.board)]
    earlier: dict[tuple[int | None, str], int] = {}
    for event in (each for each in events if each.kind != "alert"):
        key = event.uid, event.job
        earlier[key] = earlier.get(key, 0) + (event.seconds is not None)
        if event.kind in LAST_KINDS:
            records[key] = _of_event(event, earlier[key])
        elif (live := records.get(key)) and live.ended is None:
            records[key] = live._replace(attempts=earlier[key] + (live.state == "running"))
    for entry in stored:
        records[me, entry.job.id] = _of_entry(entry, records.get((me, entry.job.id)))
    chosen = (each for each in records.values() if everyones or each.job.uid == me)
    return sorted((each for each in chosen if (each.ended or since) >= since), key=lambda each: each.submitted)


def _live(catalog: Catalog, snapshot: Snapshot) -> Iterator[JobRecord]:
    for ticket in bridges(catalog.folders):
        job = ticket.job
        yield _running(job) if runs_unclaimed(ticket) else JobRecord(job, "queued", job.since or snapshot.at)
    for job in snapshot.waiting:
        job = job._replace(obstacles=tuple(_by_id(each, snapshot.waiting) for each in job.obstacles))
        yield JobRecord(job, "held" if job.delay == ON_HOLD else "queued", job.since)
    for job in snapshot.running:
        yield _running(job, tuple(gpu.label for gpu in snapshot.gpus_of(job)))


def _running(job: Job, labels: tuple[str, ...] = ()) -> JobRecord:
    return JobRecord(job, "running", job.since - (job.waited or 0), job.since, attempts=1, gpus=labels)


def _by_id(obstacle: Obstacle, waiting: Sequence[Job]) -> Obstacle:
    """Names the job that a waiter is behind, since this list has no places."""
    if obstacle.kind not in ("behind", "share") or not 0 < obstacle.place <= len(waiting):
        return obstacle
    ahead = waiting[obstacle.place - 1]
    return obstacle._replace(place=0, users=(ahead.user,), detail=ahead.id)


def _of_event(event: Event, attempts: int) -> JobRecord:
    job = Job(event.job, event.uid, event.user, cmd=event.cmd, name=event.name, cwd=event.cwd)
    outcome, started = outcome_of(event), None if event.seconds is None else event.at - event.seconds
    word, _, cause = event.cause.partition(": ")
    if word == "skipped" or cause == LOST:
        outcome = outcome._replace(state="skipped" if word == "skipped" else "lost", cause=cause)
    submitted = (started or event.at) - (event.waited or 0)
    return JobRecord(
        job, outcome.state, submitted, started, event.at, event.exit_status, attempts, outcome.cause, event.gpus
    )


def _of_entry(entry: Entry, seen: JobRecord | None) -> JobRecord:
    """`seen` has what the scheduler and the job's keeper say."""
    job, outcome = entry.job, entry.outcome if entry.stage == "ended" else None
    if seen and seen.ended is None and not outcome:
        job = seen.job._replace(priority=job.priority)
    elif entry.stage == "waiting":
        job = job._replace(obstacles=(ON_HOLD if entry.conditions.held else PAUSED,))
    record = JobRecord(job, entry.state, entry.job.since, entry.started_at, attempts=entry.attempts, gpus=entry.gpus)
    if outcome:
        record = record._replace(ended=outcome.at, exit_status=outcome.exit_status, cause=outcome.cause)
    return record._replace(
        is_stored=True,
        inside=entry.inside,
        commit=entry.commit,
        changed=entry.changed,
        after=entry.conditions.after,
        after_any=entry.conditions.after_any,
        not_before=entry.conditions.at,
    )
