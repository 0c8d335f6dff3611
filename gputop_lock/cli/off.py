import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.jobs.notices import say
from gputop_lock.records.switch import set_enabled


def configure(parser: Parser) -> None:
    parser.examples("gpulock off")


def main(_args: argparse.Namespace) -> int:
    set_enabled(Folders.locate(), False)
    say("the lock is off for you on this host: your commands run at once, unlocked, until `gpulock on`")
    return 0
