import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.stored.rerun import rerun


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the id, its start or the name of a detached job of mine")
    parser.examples("gpulock rerun k3f", 'gpulock logs -f "$(gpulock rerun eval)"')


def main(args: argparse.Namespace) -> int:
    for job_id in rerun(Monitor(load_settings(), Folders.locate()), args.ids):
        print(job_id, flush=True)
    return 0
