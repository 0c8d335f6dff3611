import argparse

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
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
from gputop_lock.monitor.monitor import Monitor


def configure(parser: Parser) -> None:
    parser.usage = "gpulock reserve [OPTIONS] (--time D | --pid PID)"
    add_request_options(parser, "hold the GPUs for this long")
    parser.add_argument("--pid", type=int, help="hold the GPUs that this process of mine uses, until it ends")
    parser.examples("gpulock reserve --time 2h --name notebook", "gpulock reserve --pid 4242")


def main(args: argparse.Namespace) -> int:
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
        say(f"to use it, start programs directly after: export {variables}")
    print(lease.job.id)
    return 0
