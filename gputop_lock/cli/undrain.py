import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import index_ranges
from gputop_lock.cli.drain import add_devices
from gputop_lock.cli.parser import Parser
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.draining import drain


def configure(parser: Parser) -> None:
    add_devices(parser)
    parser.examples("gpulock undrain 3")


def main(args: argparse.Namespace) -> int:
    gpus = drain(Folders.locate(), [name for each in args.devices for name in each], None)
    say(
        f"GPU {index_ranges([gpu.label for gpu in gpus])} back in service" if gpus else "none of those GPUs was drained"
    )
    return 0
