import argparse
import json
import os
import time
from typing import Any

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.base.times import parse_time
from gputop_lock.base.units import format_span
from gputop_lock.cli.parser import Parser
from gputop_lock.cli.request_options import add_request_options, spec_from
from gputop_lock.config import load_settings
from gputop_lock.console import Console
from gputop_lock.errors import UsageError
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.reservation import reserve
from gputop_lock.jobs.run.front import interruptible
from gputop_lock.jobs.variables import ATTEMPT
from gputop_lock.monitor.booking import book
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.booking import confirmation
from gputop_lock.scheduling.request import Request


def configure(parser: Parser) -> None:
    parser.usage = "gpulock reserve [OPTIONS] (--time D | --pid PID | --at TIME --time D)"
    add_request_options(parser, "hold the GPUs for this long")
    parser.add_argument("--pid", type=int, help="hold the GPUs that this process of mine uses, until it ends")
    parser.add_argument("--at", metavar="TIME", help="book them from then: 18:00, 'tomorrow 9:00', 'mon 9am' or +2h")
    parser.add_argument("--json", action="store_true", help="print the id with the GPUs and the variables to set")
    parser.examples(
        "gpulock reserve --time 2h --name notebook",
        "gpulock reserve --pid 4242",
        "gpulock reserve --at 'tomorrow 9:00' --time 3h --gpus 4",
    )


def main(args: argparse.Namespace) -> int:
    made = _reserve_now(args) if args.at is None else _book(args)
    print(json.dumps({"version": 1} | made) if args.json else made["id"])
    return 0


def _reserve_now(args: argparse.Namespace) -> dict[str, Any]:
    if args.time is None and args.pid is None:
        raise UsageError("a reservation needs an end: give --time, such as 2h, or --pid")
    shown = f"reserved for {format_span(args.time)}" if args.pid is None else procfs.command(args.pid)
    life = Lifecycle(
        spec_from(args, Command((), shown), "reserve"), Monitor(load_settings(), Folders.locate()), Console()
    )
    with interruptible():
        lease = reserve(life, args.pid)
    held = f"GPU {','.join(gpu.label for gpu in lease.gpus)}" if lease.gpus else "the machine"
    ends = [f"for {format_span(args.time)}"] if args.time else []
    ends += [f"until process {args.pid} ends"] if args.pid else []
    say(f"reserved {held} {' or '.join(ends)}; `gpulock cancel {lease.job.id}` ends that sooner")
    if lease.gpus and args.pid is None:
        variables = " ".join(f"{key}={value}" for key, value in lease.variables.items() if key.startswith("CUDA"))
        say(f"to use it, start programs directly or with `gpulock run` after: export {variables}")
    # GPULOCK_JOB would let a shell's later runs into the reservation even once its time is up.
    to_set = {key: value for key, value in lease.variables.items() if key not in ("GPULOCK_JOB", ATTEMPT)}
    return {"id": lease.job.id, "gpus": [gpu.index for gpu in lease.gpus], "variables": to_set}


def _book(args: argparse.Namespace) -> dict[str, Any]:
    others = {"--pid": args.pid, "--wait": args.wait, "--share": args.share or None}
    if given := [option for option, value in others.items() if value is not None]:
        raise UsageError(f"--at books whole cards for later, and waits for nothing: leave out {given[0]}")
    if args.time is None:
        raise UsageError("a booking needs a length: give --time, such as 3h")
    at, monitor = parse_time(args.at, time.time()), Monitor(load_settings(), Folders.locate())
    request = Request(args.gpus, args.devices, args.mem)
    booking, snapshot = book(monitor, request, os.environ.get("CUDA_VISIBLE_DEVICES"), at, args.time, args.name)
    for line in confirmation(booking, snapshot):
        say(line)
    gpus = [gpu.index for gpu in snapshot.gpus if gpu.uuid in booking.gpus]
    return {"id": booking.id, "gpus": gpus, "at": booking.at, "time_limit": booking.time_limit}
