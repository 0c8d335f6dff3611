"""Finds a job by the start of its id."""

import os
from collections.abc import Iterable

from gputop_lock.errors import UsageError
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Ticket
from gputop_lock.text import clean


def live_tickets(board: Board) -> dict[str, Ticket]:
    """By id. Waiters are read first, so one that starts meanwhile is seen. A forged twin can't hide my own."""
    found = [*board.waiting(), *board.claims()]
    return {ticket.job.id: ticket for ticket in sorted(found, key=lambda ticket: ticket.job.uid == os.geteuid())}


def complete_id(prefix: str, ids: Iterable[str]) -> str | None:
    start = prefix.strip().lower()
    matches = sorted({each for each in ids if start and each.startswith(start)})
    if len(matches) > 1 and start not in matches:
        shown = ", ".join(matches[:6]) + (", …" if len(matches) > 6 else "")
        raise UsageError(f"'{clean(prefix, 40)}' begins several ids: {shown}")
    return matches[0] if matches else None


def no_such_job(prefix: str, among: str, lister: str = "status") -> UsageError:
    return UsageError(f"no {among} has an id that starts with '{clean(prefix, 40)}'; `gpulock {lister}` lists the ids")
