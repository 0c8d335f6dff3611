import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean, index_ranges, plural
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.monitor.draining import ALL, drain
from gputop_lock.records.drains import LONGEST_REASON
from gputop_lock.scheduling.request import parse_devices


def add_devices(parser: Parser) -> None:
    parser.add_argument(
        "devices",
        type=checked(lambda text: (ALL,) if text.strip().lower() == ALL else parse_devices(text)),
        nargs="+",
        metavar="DEVICES",
        help="indexes or UUIDs, such as 0,2 or 0-3; or all",
    )


def configure(parser: Parser) -> None:
    add_devices(parser)
    parser.add_argument("--reason", default="", metavar="TEXT", help="shown to everyone")
    parser.examples("gpulock drain 3 --reason 'fan is replaced on Monday'")


def main(args: argparse.Namespace) -> int:
    folders = Folders.locate()
    gpus = drain(folders, [name for each in args.devices for name in each], clean(args.reason, LONGEST_REASON).strip())
    running = [claim.job for claim in Board(folders).claims() if any(map(claim.job.covers, gpus))]
    until = f"; {plural(len(running), 'running job')} may finish: {' '.join(job.id for job in running)}"
    say(f"GPU {index_ranges([gpu.label for gpu in gpus])} drained: nothing new starts there{until * bool(running)}")
    return 0
