"""Finds a job by the start of its id, or by its name."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping

from gputop_lock.base.fields import compact
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError
from gputop_lock.jobs.bridge import bridges
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import Ticket
from gputop_lock.records.ledger import events_since

_NAMES_SECONDS = 30 * 86400


class NoSuchJobError(UsageError):
    pass


def live_tickets(board: Board, with_own_stored: bool = True) -> dict[str, Ticket]:
    """Lists all jobs by id. Waiters are read first, so one that starts is seen. A forged twin can't hide my own.

    A stored job's has no file.
    """
    waiting, me = board.waiting(), os.geteuid()
    stored = map(Ticket, board.stored(whole=True, but_uid=None if with_own_stored else me)[0])
    queued = [*stored, *waiting, *(claims := board.claims()), *board.unclaimed(claims)]
    found = [*bridges(board.folders), *queued]  # a bridge counts only for a job that has nothing else
    return {ticket.job.id: ticket for ticket in sorted(found, key=lambda ticket: ticket.job.uid == me)}


def complete_id(word: str, ids: Iterable[str]) -> str | None:
    return _only(word, _begun_by(word, ids))


def find_id(
    word: str,
    ids: Iterable[str],
    live: Mapping[str, Ticket],
    folders: Folders,
    also_named: Callable[[str], dict[str, float]] = lambda _: {},
) -> str | None:
    """Finds a job among `ids` by the start of its id, or by the name of one of the caller's own jobs.

    A name goes to the job that waits or runs, or else to the only ended one that had it. `also_named` gives the times
    of ended ones that the ledger may lack, by id.
    """
    matches = _begun_by(word, ids)
    if matches == {word.strip().lower()} or not word:
        return _only(word, matches)
    named = {each for each, ticket in live.items() if ticket.job.name == word and ticket.job.uid == os.geteuid()}
    named = {each for each in named if not live[each].job.batch} or named  # a detached batch, and not its workers
    if not named:
        ended = _ended_named(word, folders, {} if matches else also_named(word))
        if len(ended) > 1 and not matches:
            last = max(ended, key=ended.__getitem__)
            raise UsageError(
                f"{len(ended)} ended jobs of yours were named '{clean(word, 40)}'; the last to end was {last}"
            )
        named = set(ended)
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


def _ended_named(name: str, folders: Folders, others: dict[str, float]) -> dict[str, float]:
    """Gives when each ended, by id. A batch's workers have its name, and count only if nothing else had it."""
    found = events_since(folders, time.time() - _NAMES_SECONDS, os.geteuid(), b'"name":' + compact(name))
    ended = [each for each in found if each.kind != "alert" and each.job]
    whole = others | {each.job: each.at for each in ended if not each.batch}
    return whole or {each.job: each.at for each in ended}


def no_such_job(word: str, among: str, lister: str = "jobs") -> NoSuchJobError:
    hint = "for one on another host, add --host" if re.fullmatch(".+:.+", word) else f"`gpulock {lister}` lists them"
    return NoSuchJobError(
        f"no {among} has an id that starts with '{clean(word, 40)}', and none of yours has that name; {hint}"
    )
