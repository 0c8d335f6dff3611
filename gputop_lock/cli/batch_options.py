"""The options that `gpulock batch` and `gpulock sweep` share, and what follows from them."""

import argparse
import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from gputop_lock.base.masking import mask_argv
from gputop_lock.base.text import clean
from gputop_lock.batch.engine.runner import Ending
from gputop_lock.batch.engine.worker import Site
from gputop_lock.batch.executors.interface import Executor, Label
from gputop_lock.batch.executors.local import LocalExecutor
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.values import parallel
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.stopping_options import add_stopping_options, stopping_from
from gputop_lock.config import Settings
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.reports import send_complaint
from gputop_lock.jobs.stopping import Stopping


class Pace(NamedTuple):
    batch_size: int
    parallel: int | None  # the user's own limit
    without_gpus: int  # how many run at once where the user gave none
    on_slurm: int


def add_shared_options(parser: Parser, parallel_help: str, work: str) -> None:
    add = parser.add_argument
    add("--parallel", type=checked(parallel), metavar="N", help=parallel_help)
    add("--detach", action="store_true", help="run in the background, print an id, and keep the output for `logs`")
    add("--slurm", action="store_true", help="run on a Slurm cluster; options after -- go to srun")
    add("--output", metavar="FILE", help="write the JSON report to this file")
    add("--json", action="store_true", help="print the JSON report instead of text")
    add("--name", default="", metavar="TEXT", help="what to call the jobs wherever they are shown")
    add("--state-dir", metavar="DIR", help="where the journal and logs go (default: the file's path + .gpulock)")
    add("--fresh", action="store_true", help="set the earlier results aside, and start from the beginning")
    add_stopping_options(parser, work)
    # With "*", argparse would settle for no words as soon as it has seen the file's name.
    add("srun_options", nargs="+", default=[], help=argparse.SUPPRESS).required = False


def check_shared_options(args: argparse.Namespace, source: str, where_commands_go: str) -> None:
    """Before hours of work, not after."""
    if args.srun_options and not (args.slurm and args.srun_options[0].startswith("-")):
        advice = "srun's options follow `--slurm --`" if args.srun_options[0].startswith("-") else where_commands_go
        raise UsageError(f"unexpected '{clean(args.srun_options[0], 40)}': {advice}")
    if (stopping_from(args) != Stopping()) and args.slurm:
        raise UsageError(
            "--preemptible, --signal and --grace are for this server's queue: on Slurm, the cluster stops jobs. "
            "Give srun its own options after --, such as --qos or --signal"
        )
    if args.output == "-":
        args.output, args.json = None, True
    if output := args.output:
        exists = os.path.exists(output)
        if exists and os.path.exists(source) and os.path.samefile(output, source):
            raise UsageError(f"--output would overwrite {clean(source)}")
        if os.path.isdir(output) or not os.access(output if exists else f"{os.path.dirname(output) or '.'}/", os.W_OK):
            raise UsageError(f"--output: can't write a file at {clean(output)}")


def name_for(args: argparse.Namespace, source: str) -> str:
    return args.name or os.path.basename(source)


def executor_for(args: argparse.Namespace, verb: str, source: str, settings: Settings, pace: Pace) -> Executor:
    name = name_for(args, source)
    if args.slurm:
        from gputop_lock.batch.executors.slurm import SlurmExecutor

        return SlurmExecutor(args.srun_options, name, pace.parallel or pace.on_slurm, settings.alerts.loss_pattern)
    label = Label(name, mask_argv(["gpulock", verb, source]))
    return LocalExecutor(settings, label, pace.batch_size, pace.parallel, pace.without_gpus, stopping_from(args))


def site_for(args: argparse.Namespace, executor: Executor, journal: Journal, settings: Settings) -> Site:
    stopping = stopping_from(args)
    return Site(executor, journal, stopping.signal, stopping.grace_under(settings.kill_grace))


def deliver(args: argparse.Namespace, report: dict[str, Any], as_text: Callable[[dict[str, Any]], str]) -> None:
    """The file first: a closed pipe or terminal must not cost it."""
    failure = None
    if args.output:
        try:
            with open(args.output, "w") as file:
                file.write(json.dumps(report) + "\n")
        except OSError as error:
            failure = GpulockError(f"can't write the report to {clean(args.output)}: {error.strerror}")
    print(json.dumps(report) if args.json else as_text(report))
    if failure:
        raise failure


def exit_status(ending: Ending, succeeded: bool) -> int:
    return -ending.signal if ending.signal else int(bool(ending.trouble) or not succeeded)


def conclude(ending: Ending, failure: str) -> int:
    """Gives the run's exit status. `failure` is empty for a success, and is what `jobs` shows of a detached run."""
    if cause := ending.trouble or failure:
        send_complaint(cause)
    return exit_status(ending, succeeded=not failure)
