"""Cancels jobs of any kind: stored, with a ticket, or running without one."""

import os
import time
from collections.abc import Callable, Sequence

from gputop_lock.base.files import describe
from gputop_lock.errors import GpulockError
from gputop_lock.jobs.cancel import cancel, require_right_to_cancel, stop_unticketed
from gputop_lock.jobs.cancelled_by import note_roots_cancel
from gputop_lock.jobs.logs import front_of
from gputop_lock.jobs.lookup import live_tickets
from gputop_lock.locks.board import Board
from gputop_lock.locks.stored_index import PAUSED
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Job
from gputop_lock.records.ledger import RECORD_LAG_SECONDS
from gputop_lock.stored import link
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.endings import end_waiting
from gputop_lock.stored.roots_orders import order_cancel, withdraw_order


def cancel_jobs(
    board: Board, jobs: Sequence[Job], kill_grace: float, tell: Callable[[str], object] = lambda _: None
) -> list[str]:
    """Cancels the jobs, and returns the ids of those that would not end. Raises UsageError first for another's."""
    for job in jobs:
        require_right_to_cancel(Ticket(job))
    catalog, ids = Catalog(board), [job.id for job in jobs]
    others = [job for job in jobs if job.uid != os.geteuid()]
    stored = _end_the_waiting(catalog, ids)
    _order(board, others)
    live = live_tickets(board, with_own_stored=False)
    tickets = [ticket for job in jobs if (ticket := live.get(job.id)) and ticket.file and ticket.job.uid == job.uid]
    left = [ticket.job.id for ticket in cancel(board, tickets, kill_grace, tell)]
    for job_id in (each for each in ids if each not in live and each not in stored):
        if (front := front_of(job_id)) and not stop_unticketed(job_id, front, kill_grace):
            left.append(job_id)
    deadline = time.monotonic() + RECORD_LAG_SECONDS
    pending = [job_id for job_id in ids if job_id not in stored and job_id not in left]
    while pending := [each for each in pending if (entry := catalog.entry(each)) and entry.stage != "ended"]:
        _end_the_waiting(catalog, pending)  # one may have been between two attempts
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    _await_orders(board, others)
    return left + pending


def _end_the_waiting(catalog: Catalog, ids: Sequence[str]) -> set[str]:
    """Ends the stored jobs that wait: the latest first, or it would be skipped for the end of an earlier one."""
    if (store := catalog.store) is None:
        return set()
    waiting = [entry for entry in map(store.read, ids) if entry and entry.stage == "waiting"]
    waiting.sort(key=lambda entry: -entry.job.since)
    ended = {each.job.id for each in waiting if end_waiting(store, each, "cancelled", "cancelled while waiting", False)}
    if ended:
        store.sync("ended")
        link.ring(store, ended, start=not link.is_paused_by_a_reboot(store))
    return ended


def _order(board: Board, others: Sequence[Job]) -> None:
    """Leaves root's orders to cancel, also for jobs that have a ticket now: they may lose it at any moment."""
    for job in others:
        if job.stored:
            note_roots_cancel(board.folders, job)
        try:
            order_cancel(board.folders, job.id)
        except OSError as error:
            if job.stored:
                raise GpulockError(f"can't cancel {job.id}: {describe(error)}") from None


def _await_orders(board: Board, others: Sequence[Job]) -> None:
    """Waits until root's orders are obeyed. One for a paused job stays until its queue resumes."""
    deadline, pending = time.monotonic() + RECORD_LAG_SECONDS, [job.id for job in others]
    while pending:
        live = live_tickets(board)
        for job_id in (each for each in pending if each not in live):
            withdraw_order(board.folders, job_id)
        pending = [
            each for each in pending if each in live and live[each].job.stored and live[each].job.delay != PAUSED
        ]
        if time.monotonic() > deadline:
            break
        time.sleep(0.1 * bool(pending))
