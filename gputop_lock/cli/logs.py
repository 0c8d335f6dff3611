import argparse
import os
import sys
import time
from pathlib import Path
from typing import BinaryIO

from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import cut
from gputop_lock.cli.parser import Parser
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bridge import is_bridge
from gputop_lock.jobs.logs import KEPT_DAYS, is_being_written, log_path, logged_ids
from gputop_lock.jobs.lookup import complete_id, find_id, live_tickets, no_such_job
from gputop_lock.locks.board import Board
from gputop_lock.records.ledger import events_since
from gputop_lock.render.redraws import RedrawThinner
from gputop_lock.render.tables import table

_CHUNK_BYTES = 1 << 16
_HOLD_SECONDS = 5.0  # while following, how often a bar that is being redrawn is shown


def configure(parser: Parser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")
    parser.add_argument("--raw", action="store_true", help="every byte, with each redraw of a progress bar")
    parser.add_argument(
        "id",
        nargs="?",
        metavar="ID",
        help="a job's id or its start, or the name of a live job of mine, or the path of a log; without it, a list",
    )
    parser.examples("gpulock logs -f k3f", "gpulock logs tasks.jsonl.gpulock/logs/a.log")


def main(args: argparse.Namespace) -> int:
    if args.id is None:
        print("\n".join(table(("ID", "WRITTEN", "STATE", "JOB"), _listing())) or "You have no detached jobs.")
        return 0
    path = _find_log(args.id)
    try:
        log = path.open("rb")
    except OSError as error:
        raise GpulockError(describe(error)) from None
    with log:
        _print(log, path, args.follow, None if args.raw else RedrawThinner())
    return 0


def _find_log(name: str) -> Path:
    if ("/" in name or name.endswith(".log")) and os.path.isfile(name):
        return Path(name)
    folders, logged = Folders.locate(), logged_ids()
    live = live_tickets(Board(folders))
    job_id = find_id(name, logged, live, folders) or complete_id(name, live)
    if job_id is None:
        raise no_such_job(name, "detached job of yours", "logs")
    if job_id not in logged:
        job = live[job_id].job
        why = "was not started with --detach" if job.uid == os.geteuid() else f"belongs to {job.user}"
        raise UsageError(f"job {job_id} {why}, so there is no log for you to read")
    return log_path(job_id)


def _print(log: BinaryIO, path: Path, follow: bool, thinner: RedrawThinner | None) -> None:
    out, flushed_at = sys.stdout.buffer, float("-inf")
    while True:
        more_to_come = follow and is_being_written(path)
        while chunk := log.read(_CHUNK_BYTES):
            out.write(thinner.feed(chunk) if thinner else chunk)
        if thinner and (not more_to_come or time.monotonic() > flushed_at + _HOLD_SECONDS):
            out.write(thinner.flush())
            flushed_at = time.monotonic()
        out.flush()
        if not more_to_come:
            return
        if out.isatty():  # from here on, bars draw themselves in place
            thinner = None
        time.sleep(0.1)


def _listing() -> list[tuple[str, ...]]:
    folders = Folders.locate()
    events = events_since(folders, time.time() - (KEPT_DAYS + 1) * 86400, os.geteuid())
    known = {each.job: (each.cause or each.kind, each.title) for each in events if each.kind != "alert"}
    for job_id, ticket in live_tickets(Board(folders)).items():
        known[job_id] = "waiting" if ticket.turn or is_bridge(ticket) else "running", ticket.job.title
    rows: list[tuple[str, ...]] = []
    for written, job_id in sorted((log_path(job_id).stat().st_mtime, job_id) for job_id in logged_ids()):
        state, title = known.get(job_id, ("running" if is_being_written(log_path(job_id)) else "unknown", ""))
        rows.append((job_id, time.strftime("%b %d %H:%M", time.localtime(written)), cut(state, 24), cut(title, 40)))
    return rows
