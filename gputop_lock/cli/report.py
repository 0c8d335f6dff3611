import argparse
import json
import shutil
from itertools import chain

from gputop_lock.base.folders import Folders
from gputop_lock.base.units import parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.gpu_time import sum_up
from gputop_lock.records.killed import killed_jobs
from gputop_lock.records.ledger import KEPT_DAYS, events_since
from gputop_lock.render.report_data import report_csv, report_json
from gputop_lock.render.report_text import report_text

_DAY = 86400.0


def configure(parser: Parser) -> None:
    how_far = f"how far back, up to {KEPT_DAYS}d (default 7d)"
    parser.add_argument("--since", type=checked(_span), default=7 * _DAY, metavar="D", help=how_far)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON, for programs")
    form.add_argument("--csv", action="store_true", help="print CSV, for spreadsheets")
    parser.examples("gpulock report", "gpulock report --since 30d --csv > usage.csv")


def _span(spelled: str) -> float:
    if not 1 <= (seconds := parse_duration(spelled)) <= KEPT_DAYS * _DAY:
        raise UsageError(f"must be from 1s to {KEPT_DAYS}d, for which records are kept")
    return seconds


def main(args: argparse.Namespace) -> int:
    folders = Folders.locate()
    monitor = Monitor(load_settings(), folders)
    snapshot = monitor.glance()
    for problem in snapshot.problems:
        say(problem)
    since = snapshot.at - args.since
    unrecorded = [event for event in killed_jobs(monitor.board) if event.at >= since]
    report = sum_up(chain(events_since(folders, since), unrecorded), snapshot, since)
    if args.csv:
        print(report_csv(report), end="")
    elif args.json:
        print(json.dumps(report_json(report)))
    else:
        print(report_text(report, shutil.get_terminal_size((120, 30)).columns))
    return 0
