import argparse
import sys

from gputop_lock import __version__
from gputop_lock.base.folders import Folders
from gputop_lock.base.units import parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.remote.server import Stream
from gputop_lock.monitor.remote.wire import Encoder
from gputop_lock.render.reasons import with_reasons

_SHORTEST_INTERVAL = 0.1


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--interval", type=checked(parse_duration), default=1.0, metavar="S", help="seconds between lines (default 1)"
    )
    parser.add_argument("--once", action="store_true", help="print one snapshot, without its history")
    parser.examples("ssh node7 gpulock stream --once    # does --host node7 get through?")


def main(args: argparse.Namespace) -> int:
    monitor = Monitor(load_settings(), Folders.locate())
    monitor.detailed = True  # the viewer may have a GPU's details open
    if args.once:
        snapshot = monitor.snapshot()._replace(history=(), events=())  # only one with events has expected starts
        sys.stdout.buffer.write(Encoder(__version__).line(with_reasons(snapshot)))
    else:
        Stream(monitor, max(args.interval, _SHORTEST_INTERVAL), __version__, with_reasons).run()
    return 0
