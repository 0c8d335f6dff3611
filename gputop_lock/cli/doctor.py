import argparse
from itertools import chain

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.cli.parser import Parser
from gputop_lock.monitor.doctor import run_checks
from gputop_lock.monitor.sandbox import sandbox_checks


def configure(parser: Parser) -> None:
    parser.examples("gpulock doctor    # exits with 1 if it finds a problem")


def main(_args: argparse.Namespace) -> int:
    problems = 0
    for check in chain(run_checks(Folders.locate()), sandbox_checks(Folders.locate())):
        print(f"{check.state:<8}{check.subject}: {clean(check.finding, 1000)}", flush=True)
        for number, line in enumerate(check.mend.splitlines()):
            print(f"{'':<8}{'  ' if number else '→ '}{clean(line, 1000)}")
        problems += check.state == "problem"
    return int(problems > 0)
