"""The options of `run` that say when a job is ready, in what order it goes, and how often it is tried."""

import argparse
import os
import re
import time
from typing import TYPE_CHECKING

from gputop_lock.base.checks import whole, wrong
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.errors import UsageError
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import HIGHEST_PRIORITY

if TYPE_CHECKING:
    from gputop_lock.stored.entry import Conditions

_MOST_AWAITED = 5000


def parse_priority(text: str) -> int:
    if re.fullmatch(r"[-+]?[0-9]{1,9}", text.strip()) and abs(int(text)) <= HIGHEST_PRIORITY:
        return int(text)
    raise wrong(text, f"a whole number from -{HIGHEST_PRIORITY:,} to {HIGHEST_PRIORITY:,}")


def _ids(text: str) -> list[str]:
    if words := [word.strip() for word in re.split("[,\n]", text) if word.strip()]:
        return words
    raise UsageError("needs the id of a job, and got none")


def add_queue_options(parser: Parser) -> None:
    add, ids = parser.add_argument, checked(_ids)
    add("--after", type=ids, action="extend", default=[], metavar="ID,...", help="once those jobs have succeeded")
    add("--after-any", type=ids, action="extend", default=[], metavar="ID,...", help="once they have ended, however")
    add("--at", metavar="TIME", help="not before then: 18:00, 'tomorrow 9:00', 'mon 9am' or +2h")
    add("--hold", action="store_true", help="with --detach: not before `gpulock update ID --unhold`")
    add("--priority", type=checked(parse_priority), default=0, metavar="N", help="among my own jobs; higher first")
    add("--retries", type=checked(whole(0, 1000)), default=0, metavar="N", help="try so many more times if it fails")


def is_delayed(args: argparse.Namespace) -> bool:
    return bool(args.after or args.after_any or args.at is not None or args.hold)


def conditions_from(args: argparse.Namespace, board: Board) -> "Conditions":
    """Raises UsageError for an id that no job has."""
    from gputop_lock.base.times import parse_time
    from gputop_lock.stored.catalog import Catalog
    from gputop_lock.stored.entry import Conditions

    if len(args.after) + len(args.after_any) > _MOST_AWAITED:
        raise UsageError(f"a job can come after at most {_MOST_AWAITED:,} others")
    catalog, at = Catalog(board), None if args.at is None else parse_time(args.at, time.time())

    def id_of(word: str) -> str:
        job_id, uid = catalog.find(word)
        if uid != os.geteuid() and (ticket := catalog.live.get(job_id)) and ticket.job.stored and not ticket.job.count:
            raise UsageError(f"job {job_id} takes no GPU, so only {ticket.job.user} can learn how it ends")
        return job_id

    after, after_any = (tuple(dict.fromkeys(map(id_of, words))) for words in (args.after, args.after_any))
    return Conditions(at, after, after_any, args.hold)
