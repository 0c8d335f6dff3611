import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.jobs.endings import await_end, find_job
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board


def configure(parser: Parser) -> None:
    parser.add_argument(
        "ids", nargs="+", metavar="ID", help="a job's id or its start, or the name of a live job of mine"
    )
    parser.examples("gpulock wait k3f p7a && echo both went well")


def main(args: argparse.Namespace) -> int:
    board = Board(Folders.locate())
    jobs = [find_job(board, prefix) for prefix in args.ids]
    statuses = [await_end(board, job_id, uid) for job_id, uid in jobs]
    for (job_id, _), status in zip(jobs, statuses, strict=True):
        if status:
            say(f"{job_id} ended with status {status}")
    return next((status for status in statuses if status), 0)
