import argparse
import os
import shutil
import sys
import time

from gputop_lock.cli.parser import Parser
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.files import describe
from gputop_lock.folders import Folders
from gputop_lock.jobs.detached import is_being_written, log_path, logged_ids
from gputop_lock.jobs.lookup import complete_id, live_tickets, no_such_job
from gputop_lock.locks.board import Board


def configure(parser: Parser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")
    parser.add_argument("id", metavar="ID", help="a job's id, or enough of its start")
    parser.examples("gpulock logs -f k3f")


def main(args: argparse.Namespace) -> int:
    job_id = complete_id(args.id, logged_ids())
    if job_id is None:
        live = live_tickets(Board(Folders.locate()))
        if other := complete_id(args.id, live):
            job = live[other].job
            why = "was not started with --detach" if job.uid == os.geteuid() else f"belongs to {job.user}"
            raise UsageError(f"job {other} {why}, so there is no log for you to read")
        raise no_such_job(args.id, "detached job of yours")
    try:
        log = log_path(job_id).open("rb")
    except OSError as error:
        raise GpulockError(describe(error)) from None
    with log:
        while True:
            more_to_come = args.follow and is_being_written(log_path(job_id))
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            if not more_to_come:
                return 0
            time.sleep(0.1)
