"""Waits for a job to end, and learns how it did."""

import fcntl
import os
import signal
import time
from contextlib import suppress

from gputop_lock.base.files import Folder, closing
from gputop_lock.errors import EXIT_FAILED, shell_status
from gputop_lock.jobs.bridge import is_bridge
from gputop_lock.jobs.logs import is_being_written, log_path, logged_ids, saved_status
from gputop_lock.jobs.lookup import live_tickets
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.verdict import LAST_KINDS
from gputop_lock.locks.board import Board
from gputop_lock.records.ledger import RECORD_LAG_SECONDS, events_of

_BRIDGE_SECONDS = 0.1  # it may be removed while a stopped front still has its lock


def await_end(board: Board, job_id: str, uid: int | None) -> int:
    """The job's exit status, as a shell would give it."""
    while (ticket := live_tickets(board).get(job_id)) and ticket.job.uid in (uid, None):
        if ticket.job.kind == "plugin" or ticket.job.uid is None or ticket.job.stored:
            time.sleep(1)
        elif is_bridge(ticket):
            time.sleep(_BRIDGE_SECONDS)
        else:
            _block_on(board.folders.waiting if ticket.turn else board.folders.jobs, ticket.file)
    deadline, logged = time.monotonic() + RECORD_LAG_SECONDS, logged_ids()
    while True:
        # As with the lock off, when there is no ticket.
        running_unlocked = job_id in logged and is_being_written(log_path(job_id))
        status = saved_status(job_id) if uid == os.geteuid() else None
        if status is None and not running_unlocked:
            events = list(events_of(board.folders, job_id, uid))
            status = next((event.exit_status for event in events if event.kind in LAST_KINDS), None)
        if status is not None:
            return status
        if running_unlocked:
            deadline = time.monotonic() + RECORD_LAG_SECONDS
        elif time.monotonic() > deadline:
            if any(event.kind == "preempted" for event in events):  # a batch's task goes on in another job
                say(f"{job_id} was preempted, and did not finish under this id")
                return shell_status(-signal.SIGTERM)
            say(f"{job_id} has ended without a record: its gpulock was killed")
            return EXIT_FAILED
        time.sleep(0.05)


def _block_on(folder: Folder, name: str) -> None:
    with suppress(OSError), closing(folder.open(name)) as fd:
        fcntl.flock(fd, fcntl.LOCK_SH)
