"""Ends a job of the caller's, or for root anyone's. The mark on the ticket is the order; its keeper carries it out.

A ticket can be forged, so no process is signalled for it unless it belongs to the ticket's owner.
"""

import os
import signal
import time
from collections.abc import Callable, Sequence

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.base.units import format_span
from gputop_lock.errors import UsageError
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.bridge import bridge_name, read_bridge
from gputop_lock.jobs.cancelled_by import note_roots_cancel
from gputop_lock.jobs.logs import note_cancelled, noted_stopping
from gputop_lock.jobs.stopping import known_signal
from gputop_lock.jobs.termination import Termination
from gputop_lock.locks.board import Board
from gputop_lock.locks.owned_ticket import is_beating, mark_cancelled
from gputop_lock.locks.tickets import Pid, Ticket

_EXTRA_PATIENCE_SECONDS = 5.0
_NOTICE_SECONDS = 2.5  # a job's own grace begins only at its next tick
_LEAVING_SECONDS = 2.0  # a marked waiter is out of the queue, even if it is slow to go
_SILENT_SECONDS = 3.0


def require_right_to_cancel(ticket: Ticket) -> None:
    job = ticket.job
    if job.uid is None or os.geteuid() not in (job.uid, 0):
        raise UsageError(f"job {job.id} belongs to {job.user}; only they and root can cancel it")
    if job.kind in ("plugin", "flock"):
        raise UsageError(f"job {job.id} was not started by gpulock: end its process instead")


def cancel(
    board: Board, tickets: Sequence[Ticket], kill_grace: float, tell: Callable[[str], object] = lambda _: None
) -> list[Ticket]:
    """Cancels the jobs. Returns those that are still there in the end, as with a process stuck in the driver.

    `kill_grace` is for jobs that don't state their own grace. `tell` hears of a long wait.
    """
    for ticket in tickets:
        require_right_to_cancel(ticket)
    orders = [_Order(board, ticket, kill_grace, tell) for ticket in tickets]
    # Waiters first, and from the back, so that none starts in the place of one that was just cancelled.
    for order in reversed(orders):
        order.keep_from_starting()
    began, pending = time.monotonic(), orders
    while pending := [order for order in pending if order.advance(time.monotonic() - began)]:
        time.sleep(0.05)
    return [claim for order in orders if (claim := order.claim()) and not _is_outlasted(claim)]


def _is_outlasted(claim: Ticket) -> bool:
    """A reservation that is over, but for the jobs inside it. Ending one stops no process."""
    return claim.job.kind == "reserve" and claim.job.lingering


class _Order:
    """The cancelling of one job."""

    def __init__(self, board: Board, ticket: Ticket, kill_grace: float, tell: Callable[[str], object]) -> None:
        self._board, self._ticket, self._tell = board, ticket, tell
        self._id, self._owner = ticket.job.id, ticket.job.uid
        self._grace = kill_grace if ticket.grace is None else ticket.grace
        self._woken = self._has_told = False
        self._termination: Termination | None = None

    def keep_from_starting(self) -> None:
        folders, ticket = self._board.folders, self._ticket
        if self._owner != os.geteuid():  # before the marks, at which the job looks for it
            note_roots_cancel(folders, ticket.job)
        mark_cancelled(folders.jobs, bridge_name(self._id), self._owner)
        if ticket.turn:
            mark_cancelled(folders.waiting, ticket.file, self._owner)
        if self._is_leaving():
            process_tree.send(_alive(ticket, ticket.supervisors), signal.SIGCONT)

    def claim(self) -> Ticket | None:
        claim = self._board.claim(self._id)
        return self._board.with_live(claim) if claim and claim.job.uid == self._owner else None

    def advance(self, elapsed: float) -> bool:
        """False once the job has gone, or there is no more to be done about it."""
        is_leaving, claim = self._is_leaving(), self.claim()  # in the order in which a job that starts has them
        if claim is None or elapsed > self._grace + _EXTRA_PATIENCE_SECONDS:
            return is_leaving and elapsed < _LEAVING_SECONDS
        mark_cancelled(self._board.folders.jobs, claim.file, self._owner)
        if _is_outlasted(claim):
            self._tell(f"{self._id} keeps its GPUs until the jobs that run inside it have ended")
            return False
        self._see_to(claim, elapsed)
        if _SILENT_SECONDS < elapsed < self._grace - _SILENT_SECONDS and not self._has_told:
            self._has_told = True
            self._tell(f"waiting for {self._id}, which has {format_span(self._grace)} to save its work")
        return True

    def _is_leaving(self) -> bool:
        """Whether it still waits, or is between two attempts."""
        folders, ticket = self._board.folders, self._ticket
        return bool((ticket.turn and folders.waiting.stat(ticket.file)) or read_bridge(folders, self._id))

    def _see_to(self, claim: Ticket, elapsed: float) -> None:
        """Wakes whoever is to stop the job, or does that here if nobody is left."""
        in_time, keepers = elapsed < self._grace + _NOTICE_SECONDS, _alive(claim, claim.supervisors)
        owners = _alive(claim, claim.roots) if claim.job.kind == "python" and in_time else []
        if keepers or owners:
            if not self._woken:
                process_tree.send(keepers or owners, signal.SIGCONT)  # wakes it, stopped or not
                self._woken = True
        elif claim.job.kind != "reserve" and (claim.supervisors or not in_time or not self._beats(claim)):
            if self._termination is None:
                grace_left, only_uid = max(0.0, self._grace - elapsed), _only_uid(claim)
                self._termination = Termination(grace_left, known_signal(claim.stop_signal), only_uid)
            self._termination.advance(_orphans(claim))

    def _beats(self, claim: Ticket) -> bool:
        """Whether someone still does its upkeep, though the claim does not say who."""
        found = self._board.folders.jobs.stat(claim.file)
        return found is not None and is_beating(found)


def stop_unticketed(job_id: str, front: int, kill_grace: float) -> bool:
    """Stops a detached job that runs with the lock off, or nested. False if it would not end."""
    note_cancelled(job_id)
    started, stopping = procfs.start_of(front), noted_stopping(job_id)

    def members() -> list[Process]:
        return process_tree.with_descendants(
            [found] if (found := procfs.process(front)) and found.started == started else []
        )

    return Termination(stopping.grace_under(kill_grace), stopping.signal).run(members, _EXTRA_PATIENCE_SECONDS)


def _only_uid(ticket: Ticket) -> int | None:
    """Whose processes alone may be signalled. For the caller's own ticket, the kernel sees to that."""
    return None if ticket.job.uid == os.geteuid() else ticket.job.uid


def _alive(ticket: Ticket, pids: Sequence[Pid]) -> list[Process]:
    if ticket.namespace != procfs.pid_namespace():
        return []
    found = ((procfs.process(each.pid), each.started) for each in pids)
    alive = [process for process, started in found if process and process.started == started]
    only_uid = _only_uid(ticket)
    return [each for each in alive if only_uid is None or procfs.owner(each.pid) == only_uid]


def _orphans(claim: Ticket) -> list[Process]:
    """The processes of a job whose keeper and front are both dead."""
    marked = [each for each in procfs.own_processes(claim.job.uid) if process_tree.started_under(claim.job.id, each)]
    return process_tree.with_descendants([*_alive(claim, claim.roots), *marked])
