import argparse
import gc
import os
from contextlib import nullcontext

from gputop_lock.base.checks import whole
from gputop_lock.batch.engine.runner import Ending, Runner
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.manifest.preflight import Preflight
from gputop_lock.batch.manifest.reader import FILE_NAME, manifest_file, read_manifest
from gputop_lock.batch.manifest.report import batch_report
from gputop_lock.batch.manifest.schedule import Schedule
from gputop_lock.batch.state import sole_runner, state_folder
from gputop_lock.cli import batch_options as options
from gputop_lock.cli.parser import Parser, checked
from gputop_lock.config import load_settings
from gputop_lock.jobs.notices import say
from gputop_lock.render.batch_report import dry_run_text, machine_caveats, run_text

_SUBMITTED_AT_ONCE = 32


def configure(parser: Parser) -> None:
    parser.usage = "gpulock batch MANIFEST [OPTIONS] [--slurm [-- SRUN OPTIONS]]"
    add = parser.add_argument
    add("manifest", metavar="MANIFEST", help=f"a file of JSON lines, or a folder that holds {FILE_NAME}")
    add("--dry-run", action="store_true", help="run nothing; show the batches, and which tasks are blocked")
    size, retries = checked(whole(1, 1_000_000)), checked(whole(0, 1000))
    add("--max-batch-size", type=size, default=4, metavar="N", help="most tasks under one grant (default 4)")
    add("--retries", type=retries, default=0, metavar="N", help="try a failed task this many more times (default 0)")
    parallel_help = f"most tasks at once (default: as many as fit; {_SUBMITTED_AT_ONCE} on Slurm)"
    options.add_shared_options(parser, parallel_help, "a task")
    parser.examples(
        """echo '{"id": "a", "cmd": "python embed.py 3", "mem": "8g"}' >> tasks.jsonl""",
        "gpulock batch tasks.jsonl --dry-run",
        "gpulock batch tasks.jsonl --retries 1 --output report.json",
        "gpulock batch tasks.jsonl --slurm -- --partition=gpu --cpus-per-task=8",
    )


def main(args: argparse.Namespace) -> int:
    path = manifest_file(args.manifest)
    options.check_shared_options(args, path)
    settings, folder = load_settings(), state_folder(path, args.state_dir)
    gc.set_threshold(1_000_000)  # or the collector would walk a large manifest over and over while it is read
    entries = read_manifest(path, folder)
    pace = options.Pace(args.max_batch_size, args.parallel, len(os.sched_getaffinity(0)), _SUBMITTED_AT_ONCE)
    executor, journal = options.executor_for(args, "batch", path, settings, pace), Journal(folder)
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
    return options.exit_status(ending, not report["failed_count"] and not report["blocked_count"])
