import argparse
import gc
import os
from contextlib import nullcontext

from gputop_lock.base.checks import time_limit, whole
from gputop_lock.base.text import clean
from gputop_lock.base.units import parse_size
from gputop_lock.batch.engine.runner import Ending, Runner
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.manifest.formats import READERS
from gputop_lock.batch.manifest.preflight import Preflight
from gputop_lock.batch.manifest.reader import Entry, read_manifest
from gputop_lock.batch.manifest.report import batch_report
from gputop_lock.batch.manifest.schedule import Schedule
from gputop_lock.batch.manifest.source import (
    FILE_NAME,
    STDIN,
    Source,
    manifest_file,
    name_of,
    read_source,
    state_folder_of,
)
from gputop_lock.batch.manifest.table import NO_TEMPLATES
from gputop_lock.batch.state import sole_runner
from gputop_lock.batch.values import RESOURCES
from gputop_lock.cli import batch_options as options
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.cli.stopping_options import stopping_from
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.render.batch_report import dry_run_text, failure_words, machine_caveats, run_text

_SUBMITTED_AT_ONCE = 32


def configure(parser: Parser) -> None:
    parser.usage = "gpulock batch MANIFEST [OPTIONS] [--slurm [-- SRUN OPTIONS]]"
    add = parser.add_argument
    add(
        "manifest",
        metavar="MANIFEST",
        help=f"a file of commands, CSV, TSV or JSON lines; - for stdin; or a folder that holds {FILE_NAME}",
    )
    add("--format", choices=list(READERS), help="how to read it; csv is for TSV too (default: by name and content)")
    add("--dry-run", action="store_true", help="run nothing; show the batches, and which tasks are blocked")
    size, retries = checked(whole(1, 1_000_000)), checked(whole(0, 1000))
    add("--max-batch-size", type=size, default=4, metavar="N", help="most tasks under one grant (default 4)")
    add("--retries", type=retries, default=0, metavar="N", help="try a failed task this many more times (default 0)")
    _add_task_defaults(parser)
    parallel_help = f"most tasks at once (default: as many as fit; {_SUBMITTED_AT_ONCE} on Slurm)"
    options.add_shared_options(parser, parallel_help, "a task")
    parser.examples(
        "ls data/*.bin | sed 's/^/python embed.py /' | gpulock batch - --mem 8g",
        """echo '{"id": "a", "cmd": "python embed.py 3", "mem": "8g"}' >> tasks.jsonl""",
        "gpulock batch tasks.jsonl --dry-run",
        "gpulock batch tasks.jsonl --retries 1 --output report.json",
        "gpulock batch tasks.jsonl --slurm -- --partition=gpu --cpus-per-task=8",
    )


def _add_task_defaults(parser: Parser) -> None:
    """Adds the options that stand in for a task's keys, which a list of commands lacks."""
    add, where = parser.add_argument, "for tasks that don't say"
    add("--gpus", type=checked(_gpu_count), metavar="N", help=f"how many GPUs, or all, {where} (default 1)")
    add("--no-gpu", dest="gpus", action="store_const", const=0, help=f"no GPU, {where}")
    add("--mem", type=checked(parse_size), metavar="SIZE", help=f"memory needed on each GPU, {where}")
    add("--share", action="store_const", const=True, help=f"may share a GPU, {where}")
    add("--time", type=checked(time_limit), metavar="D", help=f"limit for one attempt, {where}")


def _gpu_count(value: str) -> object:
    if count := RESOURCES["gpus"](value):
        return count
    raise UsageError("counts GPUs, and does not name one; for none, use --no-gpu")


def main(args: argparse.Namespace) -> int:
    path = manifest_file(args.manifest)
    options.check_shared_options(
        args, path, f"a batch takes one manifest, with a whole command for each task; {NO_TEMPLATES}"
    )
    settings = load_settings()
    if path == STDIN and os.isatty(0):
        say("type one command on each line, then Ctrl-D")
    gc.set_threshold(1_000_000)  # or the collector would walk a large manifest over and over while it is read
    source = read_source(path)
    entries, folder = _read(source, args)
    if args.detach and not args.dry_run:
        from gputop_lock.cli.detaching import detach_this_command

        with sole_runner(folder, fresh=False):  # which refuses a manifest that is being run
            stdin = "\n".join(source.lines).encode() if path == STDIN else b""
        return detach_this_command(options.name_for(args, name_of(path)), settings, stopping_from(args), stdin)
    pace = options.Pace(args.max_batch_size, args.parallel, len(os.sched_getaffinity(0)), _SUBMITTED_AT_ONCE)
    executor, journal = options.executor_for(args, "batch", name_of(path), settings, pace), Journal(folder)
    with nullcontext() if args.dry_run else sole_runner(folder, args.fresh):
        runtime, missing = executor.describe(), Preflight(programs_are_here=not args.slurm).missing
        schedule = Schedule(entries, {} if args.fresh else journal.latest(), executor.obstacle, missing, args.retries)
        if args.dry_run:
            ending = Ending(schedule.plan(executor.batch_size), None, "")
        else:
            for caveat in machine_caveats(runtime) if any(needs.gpus for needs in schedule.wanted()) else ():
                say(caveat)
            ending = Runner(schedule, options.site_for(args, executor, journal, settings)).run()
    report = batch_report(schedule.rows.values(), ending.batches, runtime, folder, args.dry_run)
    options.deliver(args, report, dry_run_text if args.dry_run else run_text)
    return options.conclude(ending, failure_words(report))


def _read(source: Source, args: argparse.Namespace) -> tuple[list[Entry], str]:
    """Gives the manifest's tasks, and the folder of their journal and logs."""
    folder = state_folder_of(source, args.state_dir)
    defaults = {key: value for key in RESOURCES if (value := getattr(args, key)) is not None}
    entries = read_manifest(source, folder, args.format, defaults)
    if source.path == STDIN and not args.state_dir:
        say(clean(f"the journal and logs of this list go to {folder}; the same list from this folder resumes it"))
    return entries, folder
