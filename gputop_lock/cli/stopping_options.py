"""The options with which `run`, `batch` and `sweep` say when and how their work may be stopped."""

import argparse

from gputop_lock.base.units import format_span, parse_duration
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.errors import UsageError
from gputop_lock.jobs.stopping import (
    LONGEST_PREEMPTIBLE_GRACE_SECONDS,
    PREEMPTIBLE_GRACE_SECONDS,
    Stopping,
    parse_signal,
)


def add_stopping_options(parser: Parser, work: str) -> None:
    add = parser.add_argument
    add("--preemptible", action="store_true", help=f"use any idle GPU; {work} yields to regular jobs, and runs again")
    add(
        "--signal",
        type=checked(parse_signal),
        default=Stopping().signal,
        metavar="NAME",
        help=f"what tells {work} to stop, such as USR1 (default TERM)",
    )
    default = f"{format_span(PREEMPTIBLE_GRACE_SECONDS)} if preemptible, else the kill_grace setting"
    add("--grace", type=checked(parse_duration), metavar="D", help=f"time from that to KILL (default {default})")


def stopping_from(args: argparse.Namespace) -> Stopping:
    if args.preemptible and (args.grace or 0) > LONGEST_PREEMPTIBLE_GRACE_SECONDS:
        longest = format_span(LONGEST_PREEMPTIBLE_GRACE_SECONDS)
        raise UsageError(f"--grace can be at most {longest} with --preemptible, because a regular job waits it out")
    return Stopping(args.signal, args.grace, args.preemptible)
