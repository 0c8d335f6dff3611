"""Finds a job by the start of its id, or by its name."""

import os
from collections.abc import Iterable, Mapping

from gputop_lock.errors import UsageError
from gputop_lock.folders import Folders
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Ticket
from gputop_lock.records.ledger import events_since
from gputop_lock.text import clean


def live_tickets(board: Board) -> dict[str, Ticket]:
    """By id. Waiters are read first, so one that starts meanwhile is seen. A forged twin can't hide my own."""
    found = [*board.waiting(), *board.claims()]
    return {ticket.job.id: ticket for ticket in sorted(found, key=lambda ticket: ticket.job.uid == os.geteuid())}


def my_names(live: Mapping[str, Ticket]) -> dict[str, str]:
    """By id. Only the caller's own jobs go by their names, or a colleague's could stand in for one."""
    return {job_id: ticket.job.name for job_id, ticket in live.items() if ticket.job.uid == os.geteuid()}


def complete_id(word: str, ids: Iterable[str], names: Mapping[str, str]) -> str | None:
    start = word.strip().lower()
    matches = {each for each in ids if start and each.startswith(start)}
    if start in matches:
        return start
    matches |= {each for each, name in names.items() if start and name.lower() == start}
    if len(matches) > 1:
        shown = ", ".join(sorted(matches)[:6]) + (", …" if len(matches) > 6 else "")
        raise UsageError(f"'{clean(word, 40)}' could mean several ids: {shown}")
    return matches.pop() if matches else None


def last_named(word: str, folders: Folders) -> str | None:
    """The last of the caller's jobs of that name to have ended."""
    ended = (each for each in events_since(folders, 0, os.geteuid(), b'"name":') if each.seconds is not None)
    named = [each for each in ended if each.name.lower() == word.strip().lower()]
    return max(named, key=lambda event: event.at).job if named else None


def no_such_job(word: str, among: str, lister: str = "status") -> UsageError:
    return UsageError(
        f"no {among} has an id that starts with '{clean(word, 40)}', or that name; `gpulock {lister}` lists them"
    )
