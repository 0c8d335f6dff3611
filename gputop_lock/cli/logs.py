import argparse
import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from gputop_lock.base.checks import whole
from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.base.text import cut
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import Settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.logs import KEPT_DAYS, is_being_written, log_path
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.render.redraws import RedrawThinner
from gputop_lock.render.tables import table
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.listing import list_jobs
from gputop_lock.stored.place import revive
from gputop_lock.stored.waiting import keep_going

_OLD_STATES = {"queued": "waiting", "done": "ran"}
_CHUNK_BYTES = 1 << 16
_HOLD_SECONDS = 5.0  # while following, how often a bar that is being redrawn is shown


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("-f", "--follow", action="store_true", help="keep printing until the job ends")
    add("-n", "--tail", type=checked(whole(0, 10**9)), metavar="N", help="only the last N lines")
    add("--raw", action="store_true", help="every byte, with each redraw of a progress bar")
    id_help = "a job's id or its start, or the name of one of mine, or the path of a log; without it, a list"
    add("id", nargs="?", metavar="ID", help=id_help)
    parser.examples("gpulock logs -f k3f", "gpulock logs --tail 20 eval", "gpulock logs tasks.jsonl.gpulock/logs/a.log")


def main(args: argparse.Namespace) -> int:
    catalog = Catalog(Board(Folders.locate()))
    if not (args.follow and args.id):  # which resumes the queue, as `wait` does
        revive(catalog.folders)
    if args.id is None:
        print("\n".join(table(("ID", "WRITTEN", "STATE", "JOB"), _listing(catalog))) or "You have no detached jobs.")
        return 0
    is_path = ("/" in args.id or args.id.endswith(".log")) and os.path.isfile(args.id)
    job_id = "" if is_path else _find_job(catalog, args.id)
    print_log(catalog, job_id, log_path(job_id) if job_id else Path(args.id), args.follow, args.raw, args.tail)
    return 0


def print_log(
    catalog: Catalog, job_id: str, path: Path, follow: bool, raw: bool, tail: int | None = None, start: int = 0
) -> None:
    ring = keep_going(catalog)

    def goes_on() -> bool:
        if entry := catalog.entry(job_id):  # which may be between two fronts
            if follow and entry.stage == "waiting":
                ring()
            return entry.stage != "ended" or is_being_written(path)
        return is_being_written(path)

    while not path.exists() and goes_on():
        if not follow:
            say(f"{job_id} has not started yet")
            return
        time.sleep(0.2)
    try:
        log = path.open("rb")
    except OSError as error:
        raise GpulockError(describe(error)) from None
    with log:
        log.seek(start)
        if tail is not None:
            sys.stdout.buffer.write(last_lines(log, tail, raw))
        _print(log, goes_on if follow else lambda: False, None if raw else RedrawThinner())


def _find_job(catalog: Catalog, word: str) -> str:
    job_id, uid = catalog.find(word, "detached job")
    if uid != os.geteuid():
        raise UsageError(f"job {job_id} belongs to {user_name(uid)}, so there is no log for you to read")
    if not (catalog.entry(job_id) or job_id in catalog.logged):
        why = "was not started with --detach" + f", or ended over {KEPT_DAYS} days ago" * (job_id not in catalog.live)
        raise UsageError(f"job {job_id} {why}, so there is no log for you to read")
    return job_id


def last_lines(log: BinaryIO, count: int, raw: bool) -> bytes:
    """Of what `logs` would print. It reads back only as far as it must, and leaves the file at its end."""
    size, span = os.fstat(log.fileno()).st_size, _CHUNK_BYTES
    while True:
        start = log.seek(max(0, size - span))
        text, thinner = log.read(size - start), RedrawThinner()
        lines = io.BytesIO(text if raw else thinner.feed(text) + thinner.flush()).readlines()
        if len(lines) > count or not start:
            return b"".join(lines[max(0, len(lines) - count) :])
        span *= 4


def _print(log: BinaryIO, goes_on: Callable[[], bool], thinner: RedrawThinner | None) -> None:
    out, flushed_at = sys.stdout.buffer, float("-inf")
    while True:
        more_to_come = goes_on()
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


def _listing(catalog: Catalog) -> list[tuple[str, ...]]:
    records = list_jobs(catalog, Settings(), time.time() - (KEPT_DAYS + 1) * 86400, everyones=False)
    known = {each.job.id: (each.cause or _OLD_STATES.get(each.state, each.state), each.job.title) for each in records}
    written = {each.job.id: each.submitted for each in records if each.is_stored}
    written |= {job_id: log_path(job_id).stat().st_mtime for job_id in catalog.logged}
    rows: list[tuple[str, ...]] = []
    for job_id in sorted(written, key=written.__getitem__):
        state, title = known.get(job_id) or ("running" if is_being_written(log_path(job_id)) else "unknown", "")
        when = time.strftime("%b %d %H:%M", time.localtime(written[job_id]))
        rows.append((job_id, when, cut(state, 24), cut(title, 40)))
    return rows
