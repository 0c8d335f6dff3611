"""The options with which `run` and `reserve` ask for GPUs."""

import argparse

from gputop_lock.base.checks import time_limit
from gputop_lock.base.units import parse_duration, parse_size
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.spec import JobSpec, Labels, Limits
from gputop_lock.model import JobKind
from gputop_lock.scheduling.request import Request, parse_count, parse_devices


def _size(spelled: str) -> int:
    mib = parse_size(spelled)
    if spelled.strip().isdecimal() and 0 < mib < 100:
        say(f"--mem {mib} means {mib} MiB; for GiB, write {mib}g")
    return mib


def add_request_options(parser: Parser, time_help: str) -> None:
    add = parser.add_argument
    add(
        "--gpus",
        type=checked(parse_count),
        metavar="N|all",
        help="how many (default 1, or all in CUDA_VISIBLE_DEVICES)",
    )
    add("--devices", type=checked(parse_devices), default=(), metavar="0,2", help="exactly these, by index or UUID")
    add("--mem", type=checked(_size), metavar="SIZE", help="memory needed on each GPU, such as 8g (default 1g)")
    add("--share", action="store_true", default=None, help="may share a GPU with other sharing jobs, up to the cap")
    add("--exclusive", action="store_false", dest="share", help='have each GPU alone, even under mode = "shared"')
    add("--wait", type=checked(parse_duration), metavar="D", help="give up after this long, such as 10m; 0 at once")
    add("--time", type=checked(time_limit), metavar="D", help=time_help)
    add("--name", default="", metavar="TEXT", help="what to call the job wherever it is shown")
    add("--ignore-busy", action="store_true", help="accept a GPU that processes outside the lock are using")
    add("--session", default="", metavar="TEXT", help="label of the terminal or agent (default: tmux pane or tty)")
    add("--agent", default="", metavar="TEXT", help="name of the coding agent that asks")
    add("--why", default="", metavar="TEXT", help="why this counts as a GPU job")


def spec_from(args: argparse.Namespace, command: Command, kind: JobKind, keep_visible: bool = False) -> JobSpec:
    request = Request(args.gpus, args.devices, args.mem, args.share, args.ignore_busy, keep_visible)
    labels = Labels(args.name, args.session, args.agent, args.why)
    return JobSpec(command, request, Limits(args.wait, args.time), labels, kind).here()
