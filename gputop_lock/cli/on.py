import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.jobs.notices import say
from gputop_lock.records.switch import set_enabled


def configure(parser: Parser) -> None:
    parser.examples("gpulock on")


def main(_args: argparse.Namespace) -> int:
    set_enabled(Folders.locate(), True)
    say("the lock is on for you on this host: your commands wait their turn")
    return 0
