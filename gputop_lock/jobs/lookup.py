"""Finds a job by the start of its id, or by its name."""

import os
import time
from collections.abc import Iterable, Mapping

from gputop_lock.base.fields import compact
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError
from gputop_lock.jobs.bridge import bridges
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Ticket
from gputop_lock.records.ledger import events_since

_NAMES_SECONDS = 7 * 86400


def live_tickets(board: Board) -> dict[str, Ticket]:
    """By id. Waiters are read first, so one that starts meanwhile is seen. A forged twin can't hide my own."""
    queued = [*board.waiting(), *(claims := board.claims()), *board.unclaimed(claims)]
    found = [*bridges(board.folders), *queued]  # a bridge counts only for a job that has nothing else
    return {ticket.job.id: ticket for ticket in sorted(found, key=lambda ticket: ticket.job.uid == os.geteuid())}


def complete_id(word: str, ids: Iterable[str]) -> str | None:
    return _only(word, _begun_by(word, ids))


def find_id(word: str, ids: Iterable[str], live: Mapping[str, Ticket], folders: Folders) -> str | None:
    """Among `ids`, by its start, or by the name of one of the caller's own jobs that waits or runs.

    The name of one that has ended is refused: its last record may be an earlier run's.
    """
    matches = _begun_by(word, ids)
    if matches == {word.strip().lower()} or not word:
        return _only(word, matches)
    named = {each for each, ticket in live.items() if ticket.job.name == word and ticket.job.uid == os.geteuid()}
    if not named and (ended := _last_named(word, folders)):
        if not matches:
            raise UsageError(f"no job of yours named '{clean(word, 40)}' waits or runs; the last to end was {ended}")
        named = {ended}
    return _only(word, matches | named)


def _begun_by(word: str, ids: Iterable[str]) -> set[str]:
    start = word.strip().lower()
    matches = {each for each in ids if start and each.startswith(start)}
    return {start} if start in matches else matches


def _only(word: str, matches: set[str]) -> str | None:
    if len(matches) > 1:
        shown = ", ".join(sorted(matches)[:6]) + (", …" if len(matches) > 6 else "")
        raise UsageError(f"'{clean(word, 40)}' could mean several ids: {shown}")
    return next(iter(matches), None)


def _last_named(name: str, folders: Folders) -> str | None:
    ended = events_since(folders, time.time() - _NAMES_SECONDS, os.geteuid(), b'"name":' + compact(name))
    last = max((each for each in ended if each.kind != "alert" and each.job), key=lambda each: each.at, default=None)
    return last.job if last else None


def no_such_job(word: str, among: str, lister: str = "status") -> UsageError:
    return UsageError(
        f"no {among} has an id that starts with '{clean(word, 40)}', or that name; `gpulock {lister}` lists them"
    )
