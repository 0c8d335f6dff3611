"""Ends stored jobs, and learns how any job has ended."""

import os
import time
from contextlib import suppress

from gputop_lock.base.files import closing
from gputop_lock.errors import EXIT_BUSY, EXIT_FAILED, GpulockError
from gputop_lock.jobs import logs
from gputop_lock.jobs.verdict import LAST_KINDS
from gputop_lock.locks import amendments
from gputop_lock.locks.board import Board
from gputop_lock.model import Event, JobState
from gputop_lock.records import ledger
from gputop_lock.records.killed import ALL_KILLED, record_killed_jobs
from gputop_lock.stored.entry import Entry, Outcome, outcome_of
from gputop_lock.stored.store import Store

LOST = "it died with the machine, or its gpulock was killed"


def has_front(job_id: str) -> bool:
    """Whether a process waits for the job or keeps it. Its pid counts where the home folder has no locks."""
    return logs.is_being_written(logs.log_path(job_id)) or logs.front_of(job_id) is not None


def end_waiting(store: Store, entry: Entry, state: JobState, cause: str, durably: bool = True) -> bool:
    """Ends a job that has not started, and records that. False if it has started or ended meanwhile."""
    event = ledger.event_for(entry.job, "failed" if state == "failed" else "cancelled", cause)
    waited = max(0.0, event.at - entry.queued_at)
    event = event._replace(exit_status=EXIT_FAILED if state == "failed" else EXIT_BUSY, waited=waited)
    if ended := record_unstarted(store, event, state, durably):
        _append_to_log(entry.job.id, f"was skipped: {cause}" if state == "skipped" else cause)
    return ended


def record_unstarted(store: Store, event: Event, state: JobState | None = None, durably: bool = True) -> bool:
    outcome = outcome_of(event)
    if not store.end(event.job, "waiting", outcome._replace(state=state or outcome.state), durably):
        return False
    ledger.record(store.folders, event._replace(cause=f"skipped: {event.cause}") if state == "skipped" else event)
    logs.save_status(event.job, event.exit_status or EXIT_FAILED)
    amendments.forget(store.folders, event.job)
    return True


def settled(store: Store, board: Board, entry: Entry) -> Entry:
    """The entry, ended first if it was started and nothing is left of it."""
    job = entry.job
    if entry.stage == "ended" and entry.outcome is None:  # another process is recording it, or was killed at that
        time.sleep(0.05)
        if (now := store.read(job.id)) and now.outcome:
            return now
        found = recorded_end(board, job.id, job.uid, job.since)
        return entry._replace(outcome=outcome_of(found) if found else Outcome("cancelled", job.since, EXIT_BUSY))
    if entry.stage != "started" or has_front(job.id) or board.claim(job.id):
        return entry
    if (now := store.read(job.id)) is None or now.stage != "started":
        return settled(store, board, now) if now else entry
    board.claims()
    record_killed_jobs(board)
    found = recorded_end(board, job.id, job.uid, job.since)
    outcome = now.outcome or (outcome_of(found) if found and found.cause != ALL_KILLED else None)
    if store.end(job.id, "started", outcome or Outcome("lost", time.time(), None, LOST)) and outcome is None:
        if found is None and job.count and not now.inside:
            ledger.record(store.folders, _loss_of(now))
        _append_to_log(job.id, f"lost: {LOST}")
    return store.read(job.id) or entry


def _loss_of(entry: Entry) -> Event:
    """Its GPU time counts up to its last output, which is all that a reboot leaves of its run."""
    event = ledger.event_for(entry.job, "failed", f"lost: {LOST}")
    with suppress(OSError):
        if entry.started_at and entry.started_at < (last := logs.log_path(entry.job.id).stat().st_mtime) <= event.at:
            return event._replace(at=last, seconds=last - entry.started_at, gpus=entry.gpus)
    return event


def recorded_end(board: Board, job_id: str, uid: int | None, since: float = 0.0) -> Event | None:
    """The ledger's line for a job's last attempt."""
    events = ledger.events_of(board.folders, job_id, uid, since - 1)
    return next((event for event in events if event.kind in LAST_KINDS), None)


def _append_to_log(job_id: str, message: str) -> None:
    with suppress(OSError, GpulockError), closing(logs.open_log(job_id)) as log:
        os.write(log, f"gpulock: {job_id} {message}\n".encode(errors="replace"))
