import argparse

from gputop_lock.base.failures import failures_log
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import plural
from gputop_lock.cli.parser import Parser
from gputop_lock.errors import GpulockError
from gputop_lock.jobs.notices import say
from gputop_lock.locks.board import Board
from gputop_lock.stored import link
from gputop_lock.stored.catalog import Catalog


def configure(parser: Parser) -> None:
    parser.examples("gpulock resume    # `gpulock doctor` gives the line for cron")


def main(_args: argparse.Namespace) -> int:
    catalog = Catalog(Board(Folders.locate()))
    if lost := [entry.job.id for entry in catalog.entries("started") if entry.state == "lost"]:
        say(f"{plural(len(lost), 'job')} lost, and not run again unless you ask: gpulock rerun {' '.join(lost)}")
    if not (catalog.store and (waiting := len(catalog.store.ids("waiting")))):
        say("no stored job of yours waits on this host")
    elif link.ring(catalog.store) or not catalog.store.ids("waiting"):
        say(f"your queue is running, with {plural(waiting, 'stored job')}")
    else:
        raise GpulockError(f"no dispatcher answers: it may be stopped, or {failures_log()} may say why")
    return 0
