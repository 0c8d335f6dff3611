import argparse
import os
import time

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.queue_options import add_queue_options, conditions_from, is_delayed
from gputop_lock.cli.request_options import add_request_options, spec_from
from gputop_lock.cli.stopping_options import add_stopping_options, stopping_from
from gputop_lock.config import load_settings
from gputop_lock.console import Console
from gputop_lock.errors import UsageError
from gputop_lock.jobs.bridge import Bridge
from gputop_lock.jobs.commands.command import STOPPABLE_ON, Command
from gputop_lock.jobs.lease import resolved
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.run.front import launch
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.model import Job
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.stored.place import revive


def _alert_kinds(text: str) -> list[str]:
    kinds = text.lower().replace(",", " ").split()
    if not kinds or not set(kinds) <= set(STOPPABLE_ON):
        raise UsageError(f"'{text}' is not a list of {', '.join(STOPPABLE_ON)}")
    return kinds


def configure(parser: Parser) -> None:
    parser.usage = "gpulock run [OPTIONS] -- COMMAND...\n       gpulock run [OPTIONS] -c 'SHELL LINE'"
    add_request_options(parser, "stop the job after this long; a short limit lets it borrow GPUs kept for a waiter")
    add = parser.add_argument
    add("--no-gpu", action="store_true", help="take none, as for a step before or after GPU jobs")
    add("--in", dest="inside", metavar="ID", help="run at once beside that job or reservation of mine, on its GPUs")
    add("--detach", action="store_true", help="store the job, print its id, and keep its output for `logs`")
    add("--separate", action="store_true", help="with --detach inside a job: queue as a job of its own")
    add("--host", action="append", metavar="H|any", help="run it on that server, or on mine where it starts first")
    add_queue_options(parser)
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
    parser.sections = {
        "everyday": "--gpus --detach --name --time --share --mem --wait --dry-run -c",
        "where it runs": "--devices --host --in --no-gpu --exclusive --ignore-busy --keep-visible",
        "when it starts": "--after --after-any --at --priority --hold --retries --separate",
        "when it stops": "--stop-on --preemptible --signal --grace",
        "other": "",
    }
    parser.examples(
        "gpulock run -- python train.py",
        "gpulock run --share --mem 8g --name eval -- python eval.py",
        "gpulock run --preemptible --detach -- python train.py --resume",
        "gpulock run --gpus 4 --detach --stop-on nan -c 'torchrun --nproc_per_node 4 train.py | tee log'",
    )


def main(args: argparse.Namespace) -> int:
    command = command_of(args)
    if args.host:
        from gputop_lock.cli.run_elsewhere import run_elsewhere

        return run_elsewhere(args, command)
    monitor = Monitor(load_settings(), Folders.locate())
    spec = spec_of(args, command, monitor)
    if args.dry_run:
        from gputop_lock.cli.dry_run import dry_run

        print(*dry_run(spec, conditions_from(args, monitor.board), monitor, args.detach).lines, sep="\n")
        return 0
    return _detach(spec, args, monitor) if args.detach else _run_here(spec, args, monitor)


def command_of(args: argparse.Namespace) -> Command:
    """Raises UsageError for options that contradict each other."""
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    _require_agreement(args, argv)
    watching = not args.no_watch, args.stop_on
    return Command.of_argv(argv, *watching) if argv else Command.of_line(args.line or "", *watching)


def spec_of(args: argparse.Namespace, command: Command, monitor: Monitor) -> JobSpec:
    spec = spec_from(args, command, "run", args.keep_visible)
    request, host = spec.request, None if args.inside is None else _own_grant(args.inside, monitor)
    if args.no_gpu:
        request = request._replace(gpus=0)
    elif host and request.gpus is None and not request.devices:  # as a nested job gets them
        request = request._replace(gpus=len(host.gpus) or None)
    return spec._replace(
        request=request,
        stopping=stopping_from(args),
        retries=args.retries,
        priority=args.priority,
        separate=args.separate,
        inside=host.id if host else "",
    )


def _require_agreement(args: argparse.Namespace, argv: list[str]) -> None:
    if args.line is not None and argv:
        raise UsageError("give either -c 'SHELL LINE', in quotes, or a command after --, not both")
    if not argv and not (args.line or "").strip() and not args.dry_run:
        raise UsageError("no command to run: write `gpulock run [OPTIONS] -- COMMAND...`")
    if args.stop_on and args.no_watch:
        raise UsageError("--stop-on needs the job's output, which --no-watch rules out")
    if (args.hold or args.separate) and not args.detach:
        raise UsageError(f"{'--hold' if args.hold else '--separate'} is for a job in the background: add --detach")
    if args.no_gpu and (args.gpus or args.devices or args.mem or args.share or args.preemptible or args.inside):
        raise UsageError("--no-gpu contradicts --gpus, --devices, --mem, --share, --preemptible and --in")
    if args.inside is not None and (args.separate or args.preemptible or is_delayed(args)):
        raise UsageError("--in runs at once, so it rules out --separate, --preemptible, --after, --at and --hold")


def _own_grant(word: str, monitor: Monitor) -> Job:
    from gputop_lock.stored.catalog import Catalog

    job = Catalog(monitor.board).find_live(word)
    if job.uid != os.geteuid():
        raise UsageError(f"job {job.id} belongs to {job.user}; --in is for your own")
    if (claim := monitor.board.claim(job.id)) is None:
        raise UsageError(f"job {job.id} holds no GPUs now")
    return claim.job


def _detach(spec: JobSpec, args: argparse.Namespace, monitor: Monitor) -> int:
    from gputop_lock.stored.inputs import take_inputs
    from gputop_lock.stored.submission import submit

    print(submit(spec, conditions_from(args, monitor.board), take_inputs(spec.command.argv), monitor))
    return 0


def _run_here(spec: JobSpec, args: argparse.Namespace, monitor: Monitor) -> int:
    revive(monitor.folders)
    life = Lifecycle(spec, monitor, Console())
    if not is_delayed(args):
        return launch(life)
    from gputop_lock.stored.waiting import await_readiness

    conditions = conditions_from(args, monitor.board)
    spec.command.require_sense()
    spec.command.require_program()
    if spec.needs_gpus:
        resolved(spec, life.ticket.job, monitor, monitor.hardware.read_for_a_grant().gpus)
    bridge = Bridge(monitor.folders, life.ticket._replace(job=life.ticket.job._replace(since=time.time())))
    await_readiness(life, conditions, bridge)
    return launch(life, bridge=bridge)
