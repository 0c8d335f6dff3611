import argparse
import gc
import json
import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputop_lock import __version__
from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.base.periods import Period, parse_period
from gputop_lock.cli.parser import Parser
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.usage_report import usage_report
from gputop_lock.records.report import Report, merged
from gputop_lock.render.report_data import gpus_csv, report_csv, report_json
from gputop_lock.render.report_text import host_notes, report_text

if TYPE_CHECKING:
    from gputop_lock.monitor.remote.reports import HostReport


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--since", metavar="DATE", help="the first day or month, a time, or how long ago (default: 7d before the end)"
    )
    parser.add_argument(
        "--until",
        metavar="DATE",
        help="the last day or month, which is included; a time; or how long ago (default: now)",
    )
    parser.add_argument(
        "--host", action="append", metavar="H", help="sum up these servers instead, over ssh; repeatable, or `all`"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON, for programs")
    form.add_argument(
        "--csv",
        nargs="?",
        const="users",
        choices=("users", "gpus"),
        help="print CSV, for spreadsheets: users and their jobs (the default), or GPUs",
    )
    # What `--host` runs at the far end, with the period in epoch seconds.
    form.add_argument("--wire", nargs=2, type=_epoch, help=argparse.SUPPRESS)
    parser.examples(
        "gpulock report",
        "gpulock report --since 2026-11 --until 2026-11 --host all    # November, on all my servers",
        "gpulock report --since 30d --csv > usage.csv",
    )


def _epoch(spelled: str) -> float:
    if not 0 <= (at := float(spelled)) < 2**33:
        raise ValueError(spelled)
    return at


def main(args: argparse.Namespace) -> int:
    gc.disable()  # a year makes a million objects and no cycles
    period, settings = parse_period(args.since, args.until, time.time()), load_settings()
    if args.host:
        return _others(args, settings, period)
    monitor = Monitor(settings, Folders.locate())
    snapshot = monitor.glance()
    for problem in snapshot.problems:
        say(problem)
    if args.wire:
        from gputop_lock.monitor.remote.report_wire import encode_report

        machine = f"{snapshot.host} {procfs.boot_id()} {monitor.folders.records.path}"
        sys.stdout.buffer.write(encode_report(usage_report(monitor, snapshot, *args.wire), __version__, machine))
        return 0
    period = parse_period(args.since, args.until, snapshot.at)  # the driver may have taken a while
    _print(args, usage_report(monitor, snapshot, period.since, period.until), period, ())
    return 0


def _others(args: argparse.Namespace, settings: Settings, period: Period) -> int:
    from gputop_lock.monitor.remote.names import host_names  # late, to keep the local report quick
    from gputop_lock.monitor.remote.reports import host_reports

    hosts = host_reports(host_names(args.host), settings.remote_command, period)
    _print(args, merged([host.report for host in hosts if host.report], period.since, period.until), period, hosts)
    return EXIT_FAILED if any(host.is_missing for host in hosts) else 0


def _print(args: argparse.Namespace, report: Report, period: Period, hosts: "Sequence[HostReport]") -> None:
    if args.csv:
        print((gpus_csv if args.csv == "gpus" else report_csv)(report), end="")
    elif args.json:
        print(json.dumps(report_json(report, hosts)))
    else:
        print(report_text(report, shutil.get_terminal_size((120, 30)).columns, hosts, recent=period.recent))
    for note in host_notes(hosts) if args.csv or args.json else ():
        say(note)
