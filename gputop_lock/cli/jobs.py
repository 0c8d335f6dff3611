import argparse
import json
import sys
import time
from collections import defaultdict
from itertools import chain

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import plural
from gputop_lock.base.units import parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.terminal import terminal_columns
from gputop_lock.config import load_settings
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.jobs.bookings import own_bookings
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.model import JobRecord
from gputop_lock.monitor.offline import host_name
from gputop_lock.render.job_list import jobs_json, jobs_text
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.listing import list_jobs
from gputop_lock.stored.place import revive


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("only", nargs="*", metavar="ID", help="only the jobs with this name, or whose id starts so")
    add("--failed", action="store_true", help="only those that failed, were skipped or were lost")
    add("--all", action="store_true", help="everyone's, and not only mine")
    add("--since", type=checked(parse_duration), default="7d", metavar="D", help="how far back ended jobs go (7d)")
    add("--host", action="append", metavar="H|all", help="those on this server instead, over ssh; repeatable")
    add("--json", action="store_true", help="print JSON, for programs")
    parser.examples("gpulock jobs", """gpulock jobs --json | jq -r '.jobs[] | select(.state == "failed") | .id'""")


def main(args: argparse.Namespace) -> int:
    by_host, is_whole = _listed(args)
    if args.json:
        print(json.dumps(jobs_json(by_host)))
    elif by_host:
        records = sorted(chain(*by_host.values()), key=lambda record: record.submitted)
        is_filtered_out = not records and (args.only or args.failed)
        print("No such jobs." if is_filtered_out else jobs_text(records, time.time(), terminal_columns(), args.all))
        if not (args.host or args.only or args.failed) and (booked := own_bookings(Folders.locate())):
            sys.stdout.flush()
            say(f"you have {plural(len(booked), 'booking')}, which `gpulock status` shows")
    return 0 if is_whole else EXIT_FAILED


def listed_here(args: argparse.Namespace) -> list[JobRecord]:
    settings, folders = load_settings(), Folders.locate()
    revive(folders)
    records = list_jobs(Catalog(Board(folders)), settings, time.time() - args.since, args.all)
    starts = tuple(word.strip().lower() for word in args.only) or ""
    records = [each for each in records if each.job.id.startswith(starts) or each.job.name in args.only]
    return [each for each in records if not args.failed or each.state in ("failed", "skipped", "lost")]


def _listed(args: argparse.Namespace) -> tuple[dict[str, list[JobRecord]], bool]:
    """Gives the jobs by host, and whether every host has answered."""
    if not (args.host or any(":" in word for word in args.only)):
        return {host_name(): listed_here(args)}, True
    from gputop_lock.cli.ids_elsewhere import located  # late, to keep the local list quick
    from gputop_lock.hosts.listing import jobs_of_hosts
    from gputop_lock.monitor.remote.names import host_names

    catalog, words = Catalog(Board(Folders.locate())), defaultdict[str, list[str]](list)
    named = host_names(args.host) if args.host else []
    for word in args.only:
        host, rest = located(word, catalog)
        if named and host not in named:  # a name there, such as eval:v2
            host, rest = "", word
        words[host].append(rest)
    plain = words.pop("", [])
    for name in named if plain or not words else ():
        words[name] += plain
    by_host = jobs_of_hosts(words, load_settings().remote_command, sys.argv[1:])
    is_whole = len(by_host) == len(words)
    if plain and not args.host:
        by_host.setdefault(host_name(), []).extend(listed_here(argparse.Namespace(**vars(args) | {"only": plain})))
    return by_host, is_whole
