import argparse

from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.folders import Folders
from gputop_lock.jobs.cancel import cancel
from gputop_lock.jobs.lookup import complete_id, live_tickets, no_such_job
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="a job's id, or enough of its start")
    parser.examples("gpulock cancel k3f")


def main(args: argparse.Namespace) -> int:
    board = Board(Folders.locate())
    live, chosen = live_tickets(board), {}
    for prefix in args.ids:
        if (job_id := complete_id(prefix, live)) is None:
            raise no_such_job(prefix, "waiting or running job")
        chosen[job_id] = live[job_id]
    left = [ticket.job.id for ticket in cancel(board, list(chosen.values()), load_settings().kill_grace)]
    for job_id, ticket in chosen.items():
        if job_id not in left:
            say(f"cancelled {job_id}: {ticket.job.title}")
    if left:
        raise GpulockError(f"{', '.join(left)} did not end: a process may be stuck in the driver, or be root's")
    return 0
