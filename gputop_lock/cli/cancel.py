import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bookings import find_bookings, own_bookings, require_right_to_withdraw, withdraw
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.stored.cancelling import cancel_jobs
from gputop_lock.stored.catalog import Catalog

_MOST_NAMED = 50


def configure(parser: Parser) -> None:
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="a job's or booking's id or its start, or the name of one of mine"
    )
    parser.add_argument("--all", action="store_true", help="all of my own jobs, reservations and bookings on this host")
    parser.add_argument("--waiting", action="store_true", help="all of my own jobs that wait; the running ones go on")
    parser.examples("gpulock cancel k3f", "gpulock cancel --waiting", "gpulock cancel --all")


def _kill_grace() -> float:
    """A typo in the settings must not keep anyone from stopping a job."""
    try:
        return load_settings().kill_grace
    except UsageError as error:
        say(str(error))
        return Settings().kill_grace


def main(args: argparse.Namespace) -> int:
    if args.all + args.waiting + bool(args.ids) != 1 and not (args.all and args.waiting and not args.ids):
        raise UsageError("give either the ids of the jobs to cancel, or --all, or --waiting")
    catalog, kill_grace = Catalog(Board(Folders.locate())), _kill_grace()
    named = find_bookings(args.ids, lambda: catalog.live, catalog.folders)
    booked = named.values() if args.ids or args.waiting else own_bookings(catalog.folders)
    for booking in booked:
        require_right_to_withdraw(booking)
    if args.ids:
        jobs = [catalog.find_live(word) for word in args.ids if word not in named]
    else:
        jobs = [job for job in catalog.own_live() if not args.waiting or catalog.is_waiting(job.id)]
    jobs = list({job.id: job for job in jobs}.values())
    if not (jobs or booked):
        say("no job of yours is waiting" if args.waiting else "there is nothing of yours to cancel")
    left = cancel_jobs(catalog.board, jobs, kill_grace, say)
    ended = [job for job in jobs if job.id not in left]
    for job in ended[:_MOST_NAMED]:
        say(f"cancelled {job.id}" + f": {job.title}" * bool(job.title))
    if len(ended) > _MOST_NAMED:
        say(f"cancelled {len(ended) - _MOST_NAMED:,} more")
    for booking in dict.fromkeys(booked):
        say(f"cancelled {booking.id}: {withdraw(catalog.folders, booking)}")
    if left:
        raise GpulockError(f"{', '.join(left)} did not end: a process may be stuck in the driver, or be root's")
    return 0
