import argparse
import os

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bookings import find_bookings, own_bookings, require_right_to_withdraw, withdraw
from gputop_lock.jobs.cancel import cancel, stop_unticketed
from gputop_lock.jobs.logs import front_of, logged_ids
from gputop_lock.jobs.lookup import find_id, live_tickets, no_such_job
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board


def configure(parser: Parser) -> None:
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="a job's or booking's id or its start, or the name of one of mine"
    )
    parser.add_argument("--all", action="store_true", help="all of my own jobs, reservations and bookings on this host")
    parser.examples("gpulock cancel k3f", "gpulock cancel --all")


def _kill_grace() -> float:
    """A typo in the settings must not keep anyone from stopping a job."""
    try:
        return load_settings().kill_grace
    except UsageError as error:
        say(str(error))
        return Settings().kill_grace


def main(args: argparse.Namespace) -> int:
    if args.all == bool(args.ids):
        raise UsageError("give either the ids of the jobs to cancel, or --all")
    board, kill_grace = Board(Folders.locate()), _kill_grace()
    live = live_tickets(board)
    fronts = {job_id: front for job_id in logged_ids() if job_id not in live and (front := front_of(job_id))}
    mine = [each.job.id for each in live.values() if each.job.uid == os.geteuid() and each.job.kind != "plugin"]
    named = find_bookings(args.ids, live, board.folders)
    booked = named.values() if args.ids else own_bookings(board.folders)
    for booking in booked:
        require_right_to_withdraw(booking)
    chosen = {}
    for prefix in [word for word in args.ids if word not in named] if args.ids else [*mine, *fronts]:
        if (job_id := find_id(prefix, [*live, *fronts], live, board.folders)) is None:
            raise no_such_job(prefix, "waiting or running job")
        chosen[job_id] = live.get(job_id)
    left = [ticket.job.id for ticket in cancel(board, list(filter(None, chosen.values())), kill_grace, say)]
    left += [
        job_id for job_id in chosen if job_id in fronts and not stop_unticketed(job_id, fronts[job_id], kill_grace)
    ]
    for job_id, ticket in chosen.items():
        if job_id not in left:
            say(f"cancelled {job_id}: {ticket.job.title}" if ticket else f"cancelled {job_id}")
    for booking in dict.fromkeys(booked):
        say(f"cancelled {booking.id}: {withdraw(board.folders, booking)}")
    if left:
        raise GpulockError(f"{', '.join(left)} did not end: a process may be stuck in the driver, or be root's")
    return 0
