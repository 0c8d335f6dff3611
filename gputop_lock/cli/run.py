import argparse

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.request_options import add_request_options, spec_from
from gputop_lock.cli.stopping_options import add_stopping_options, stopping_from
from gputop_lock.config import load_settings
from gputop_lock.console import Console
from gputop_lock.errors import UsageError
from gputop_lock.jobs.commands.command import STOPPABLE_ON, Command
from gputop_lock.jobs.lease import announce_policy
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import OFF_NOTICE, say
from gputop_lock.jobs.run.front import launch
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.switch import is_enabled


def _alert_kinds(text: str) -> list[str]:
    kinds = text.lower().replace(",", " ").split()
    if not kinds or not set(kinds) <= set(STOPPABLE_ON):
        raise UsageError(f"'{text}' is not a list of {', '.join(STOPPABLE_ON)}")
    return kinds


def configure(parser: Parser) -> None:
    parser.usage = "gpulock run [OPTIONS] -- COMMAND...\n       gpulock run [OPTIONS] -c 'SHELL LINE'"
    add_request_options(parser, "stop the job after this long; a short limit lets it borrow GPUs kept for a waiter")
    add = parser.add_argument
    add("--detach", action="store_true", help="queue in the background, print the id, keep the output for `logs`")
    add("--dry-run", action="store_true", help="only say when and where it would start, and who is in the way")
    add("--keep-visible", action="store_true", help="lock the devices, but leave CUDA_VISIBLE_DEVICES alone")
    add("--no-watch", action="store_true", help="don't read the job's output")
    add(
        "--stop-on",
        type=checked(_alert_kinds),
        action="extend",
        default=[],
        metavar="KINDS",
        help=f"stop the job on these warnings: {','.join(STOPPABLE_ON)}",
    )
    add_stopping_options(parser, "the job")
    add("-c", dest="line", metavar="'SHELL LINE'", help="run this line in bash")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.examples(
        "gpulock run -- python train.py",
        "gpulock run --share --mem 8g --name eval -- python eval.py",
        "gpulock run --preemptible --detach -- python train.py --resume",
        "gpulock run --gpus 4 --detach --stop-on nan -c 'torchrun --nproc_per_node 4 train.py | tee log'",
    )


def main(args: argparse.Namespace) -> int:
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    if args.line is not None and argv:
        raise UsageError("give either -c 'SHELL LINE', in quotes, or a command after --, not both")
    if not argv and not (args.line or "").strip() and not args.dry_run:
        raise UsageError("no command to run: write `gpulock run [OPTIONS] -- COMMAND...`")
    if args.stop_on and args.no_watch:
        raise UsageError("--stop-on needs the job's output, which --no-watch rules out")
    watching = not args.no_watch, args.stop_on
    command = Command.of_argv(argv, *watching) if argv else Command.of_line(args.line or "", *watching)
    spec, monitor = spec_from(args, command, "run", args.keep_visible), Monitor(load_settings(), Folders.locate())
    spec = spec._replace(stopping=stopping_from(args))
    if args.dry_run:
        from gputop_lock.cli.dry_run import dry_run

        print(dry_run(spec, monitor))
        return 0
    if not args.detach:
        return launch(Lifecycle(spec, monitor, Console()))

    from gputop_lock.jobs.detached import detach

    command.require_program()
    if not is_enabled(monitor.folders):
        say(OFF_NOTICE)
    print(detach(lambda job_id: Lifecycle(spec, monitor, Console(), job_id)))
    if is_enabled(monitor.folders):  # the job itself says so only in its log
        announce_policy(monitor, spec.limits.time)
    return 0
