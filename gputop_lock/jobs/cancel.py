"""Ends one of the caller's own jobs. The mark on the ticket is the order; its keeper carries it out."""

import os
import signal
import time
from collections.abc import Sequence

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.errors import UsageError
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.logs import note_cancelled
from gputop_lock.jobs.termination import Termination
from gputop_lock.locks.board import Board
from gputop_lock.locks.owned_ticket import is_beating, mark_cancelled
from gputop_lock.locks.tickets import Pid, Ticket

_EXTRA_PATIENCE_SECONDS = 5.0
_NOTICE_SECONDS = 2.5  # a job's own grace begins only at its next tick


def require_mine(ticket: Ticket) -> None:
    """Root is no exception, or a forged ticket could aim root's signals."""
    if ticket.job.uid != os.geteuid():
        raise UsageError(f"job {ticket.job.id} belongs to {ticket.job.user}; only they can cancel it")
    if ticket.job.kind in ("plugin", "flock"):
        raise UsageError(f"job {ticket.job.id} was not started by gpulock: end its process instead")


def cancel(board: Board, tickets: Sequence[Ticket], kill_grace: float) -> list[Ticket]:
    """Returns those that are still there in the end, as with a process stuck in the driver."""
    for ticket in tickets:
        require_mine(ticket)
    # Waiters first, and from the back, so that none starts in the place of one that was just cancelled.
    for ticket in reversed([ticket for ticket in tickets if ticket.turn]):
        mark_cancelled(board.folders.waiting, ticket.file)
        process_tree.send(_alive(ticket, ticket.supervisors), signal.SIGCONT)
    began, woken = time.monotonic(), set()
    orphaned: dict[str, Termination] = {}
    while True:
        overdue = time.monotonic() - began
        leaving = [each for each in tickets if each.turn and board.folders.waiting.stat(each.file) and overdue < 2]
        claims = [claim for ticket in tickets if (claim := board.claim(ticket.job.id))]
        claims = [board.with_live(claim) for claim in claims if claim.job.uid == os.geteuid()]
        if not (claims or leaving) or overdue > kill_grace + _EXTRA_PATIENCE_SECONDS:
            return claims
        in_time = overdue < kill_grace + _NOTICE_SECONDS
        for claim in claims:
            mark_cancelled(board.folders.jobs, claim.file)
            job_id, keepers = claim.job.id, _alive(claim, claim.supervisors)
            owners = _alive(claim, claim.roots) if claim.job.kind == "python" and in_time else []
            if keepers or owners:
                if job_id not in woken:
                    process_tree.send(keepers or owners, signal.SIGCONT)  # wakes it, stopped or not
                    woken.add(job_id)
            elif claim.job.kind != "reserve" and (claim.supervisors or not in_time or not _beats(board, claim)):
                termination = orphaned.setdefault(job_id, Termination(max(0.0, kill_grace - overdue)))
                termination.advance(_orphans(claim))
        time.sleep(0.05)


def _beats(board: Board, claim: Ticket) -> bool:
    """Whether someone still does its upkeep, though the claim does not say who."""
    found = board.folders.jobs.stat(claim.file)
    return found is not None and is_beating(found)


def stop_unticketed(job_id: str, front: int, kill_grace: float) -> bool:
    """Stops a detached job that runs with the lock off, or nested. False if it would not end."""
    note_cancelled(job_id)
    started = procfs.start_of(front)

    def members() -> list[Process]:
        return process_tree.with_descendants(
            [found] if (found := procfs.process(front)) and found.started == started else []
        )

    return Termination(kill_grace).run(members, _EXTRA_PATIENCE_SECONDS)


def _alive(ticket: Ticket, pids: Sequence[Pid]) -> list[Process]:
    if ticket.namespace != procfs.pid_namespace():
        return []
    found = ((procfs.process(each.pid), each.started) for each in pids)
    return [process for process, started in found if process and process.started == started]


def _orphans(claim: Ticket) -> list[Process]:
    """The processes of a job whose keeper and front are both dead."""
    marked = [each for each in procfs.own_processes() if process_tree.started_under(claim.job.id, each)]
    return process_tree.with_descendants([*_alive(claim, claim.roots), *marked])
