import argparse
import json
import os
import time

from gputop_lock.base.folders import Folders
from gputop_lock.base.units import parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.locks.board import Board
from gputop_lock.monitor.offline import host_name
from gputop_lock.render.job_list import jobs_json, jobs_text
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.listing import list_jobs
from gputop_lock.stored.place import revive


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="everyone's, and not only mine")
    add("--since", type=checked(parse_duration), default="7d", metavar="D", help="how far back ended jobs go (7d)")
    add("--json", action="store_true", help="print JSON, for programs")
    parser.examples("gpulock jobs", """gpulock jobs --json | jq -r '.jobs[] | select(.state == "failed") | .id'""")


def main(args: argparse.Namespace) -> int:
    settings, folders, now = load_settings(), Folders.locate(), time.time()
    revive(folders)
    records = list_jobs(Catalog(Board(folders)), settings, now - args.since, args.all)
    if args.json:
        print(json.dumps(jobs_json(records, host_name())))
    else:
        print(jobs_text(records, now, os.get_terminal_size(1).columns or None if os.isatty(1) else None, args.all))
    return 0
