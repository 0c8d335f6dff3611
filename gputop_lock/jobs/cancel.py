"""Ends one of the caller's own jobs. The mark on the ticket is the order; its keeper carries it out."""

import os
import signal
import time
from collections.abc import Sequence

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.errors import UsageError
from gputop_lock.jobs import process_tree
from gputop_lock.locks.board import Board
from gputop_lock.locks.owned_ticket import mark_cancelled
from gputop_lock.locks.tickets import Pid, Ticket

_EXTRA_PATIENCE_SECONDS = 5.0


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
    began, told = time.monotonic(), set()
    while True:
        overdue = time.monotonic() - began
        leaving = [each for each in tickets if each.turn and board.folders.waiting.stat(each.file) and overdue < 2]
        claims = [claim for ticket in tickets if (claim := board.claim(ticket.job.id))]
        claims = [board.with_live(claim) for claim in claims if claim.job.uid == os.geteuid()]
        if not (claims or leaving) or overdue > kill_grace + _EXTRA_PATIENCE_SECONDS:
            return claims
        for claim in claims:
            mark_cancelled(board.folders.jobs, claim.file)
            keepers = _alive(claim, claim.supervisors)
            if keepers or (claim.job.kind == "python" and _alive(claim, claim.roots) and overdue < kill_grace):
                if claim.job.id not in told:
                    process_tree.send(keepers or _alive(claim, claim.roots), signal.SIGCONT)  # wakes it, stopped or not
                    told.add(claim.job.id)
            elif claim.job.kind != "reserve" and (overdue > kill_grace or f"{claim.job.id} itself" not in told):
                process_tree.send(_orphans(claim), signal.SIGKILL if overdue > kill_grace else signal.SIGTERM)
                told.add(f"{claim.job.id} itself")
        time.sleep(0.05)


def stop_unticketed(front: int, kill_grace: float) -> bool:
    """A detached job that runs with the lock off, or as a guest. False if it would not end."""
    began, number = time.monotonic(), signal.SIGTERM
    keepers = [each.pid for each in procfs.descendants(front) if each.parent == front]
    while members := [each for keeper in keepers for each in procfs.descendants(keeper)]:
        overdue = time.monotonic() - began - kill_grace
        if overdue > _EXTRA_PATIENCE_SECONDS:
            return False
        if number == signal.SIGTERM or overdue > 0:
            process_tree.send(members, number)
        number = signal.SIGKILL
        time.sleep(0.05)
    return True


def _alive(ticket: Ticket, pids: Sequence[Pid]) -> list[Process]:
    if ticket.namespace != procfs.pid_namespace():
        return []
    found = ((procfs.process(each.pid), each.started) for each in pids)
    return [process for process, started in found if process and process.started == started]


def _orphans(claim: Ticket) -> list[Process]:
    """The processes of a job whose keeper and front are both dead."""
    roots = _alive(claim, claim.roots)
    for pid in map(int, filter(str.isdigit, procfs.listing(""))):
        marked = procfs.owner(pid) == os.geteuid() and procfs.environment(pid).get("GPULOCK_JOB") == claim.job.id
        if marked and (process := procfs.process(pid)):
            roots.append(process)
    members = {each.pid: each for root in roots for each in (root, *procfs.descendants(root.pid))}
    return [each for each in members.values() if each.pid != os.getpid()]
