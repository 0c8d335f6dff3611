import argparse
import os

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.errors import UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.records.ledger import RECORD_LAG_SECONDS
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.waiting import await_end


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="a job's id or its start, or the name of one of mine")
    parser.add_argument("--all", action="store_true", help="until none of my jobs waits or runs")
    parser.examples("gpulock wait k3f p7a && echo both went well", "gpulock wait --all")


def main(args: argparse.Namespace) -> int:
    if args.all == bool(args.ids):
        raise UsageError("give either the ids of the jobs to wait for, or --all")
    catalog = Catalog(Board(Folders.locate()))
    if args.ids:
        found = [catalog.find(word, lag=RECORD_LAG_SECONDS) for word in args.ids]
        statuses = {job_id: await_end(catalog, job_id, uid) for job_id, uid in found}
    else:
        statuses = _await_all(catalog.board)
    for job_id, status in statuses.items():
        if status:
            say(f"{job_id} ended with status {status}")
    return next(filter(None, statuses.values()), 0)


def _await_all(board: Board) -> dict[str, int]:
    """With those that are submitted meanwhile, but not reservations, nor the job that asks."""
    statuses: dict[str, int] = {}
    while True:
        catalog, done = Catalog(board), {*statuses, os.environ.get("GPULOCK_JOB")}
        jobs = [job for job in catalog.own_live() if job.kind != "reserve" and job.id not in done]
        if not jobs:
            return statuses
        statuses |= {job.id: await_end(catalog, job.id, job.uid) for job in jobs}
