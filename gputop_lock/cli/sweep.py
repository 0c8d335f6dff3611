import argparse
import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from typing import Any

from gputop_lock.base.text import clean
from gputop_lock.batch.engine.runner import Runner
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.state import sole_runner, state_folder
from gputop_lock.cli import batch_options as options
from gputop_lock.cli.parser import Parser
from gputop_lock.cli.stopping_options import stopping_from
from gputop_lock.cli.terminal import shows_colour
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.render.batch_report import machine_caveats
from gputop_lock.render.sweep_report import sweep_text

REQUIREMENTS = ("optuna>=5,<6", "simpleeval>=1.0.5")  # the `sweep` extra
_SUBMITTED_AT_ONCE = 4  # a trial that waits in Slurm's queue can't learn from those that end meanwhile
_WIDEST_PLOT = 100


def configure(parser: Parser) -> None:
    parser.usage = "gpulock sweep SPEC [OPTIONS] [--slurm [-- SRUN OPTIONS]]"
    parser.add_argument("spec", metavar="SPEC", help="a TOML file with a command and its [parameters]")
    parallel_help = f"most trials at once (default: as many as fit; 1 with gpus = 0; {_SUBMITTED_AT_ONCE} on Slurm)"
    options.add_shared_options(parser, parallel_help, "a trial")
    parser.examples("gpulock sweep lr.toml --output best.json", "gpulock sweep lr.toml --slurm -- --partition=gpu")


def main(args: argparse.Namespace) -> int:
    if not (find_spec("optuna") and find_spec("simpleeval")):
        raise UsageError(f"sweeps need Optuna and simpleeval: run `{_install_command()}`")

    from gputop_lock.batch.sweep.records import sweep_report
    from gputop_lock.batch.sweep.search import Search, setup_schedule
    from gputop_lock.batch.sweep.spec import read_spec, spec_warnings

    options.check_shared_options(args, args.spec, 'a sweep takes one spec, which holds its command = "..."')
    settings, spec, folder = load_settings(), read_spec(args.spec), state_folder(args.spec, args.state_dir)
    # Without GPUs, one at a time: such a sweep is often a benchmark, which needs the machine to itself.
    pace = options.Pace(1, args.parallel or spec.parallel, 1, _SUBMITTED_AT_ONCE)
    executor = options.executor_for(args, "sweep", args.spec, settings, pace)
    if why := executor.obstacle(spec.needs):
        raise UsageError(f"{clean(args.spec)}: no trial could run: {why}")
    if args.detach:
        from gputop_lock.cli.detaching import detach_this_command

        with sole_runner(folder, fresh=False):  # which refuses a sweep that is being run
            for notice in spec_warnings(spec):
                say(notice)
        return detach_this_command(options.name_for(args, args.spec), settings, stopping_from(args))
    site, runtime = options.site_for(args, executor, Journal(folder), settings), executor.describe()
    with sole_runner(folder, args.fresh):
        search = Search(spec, folder, settings.alerts.loss_pattern)
        for notice in (*spec_warnings(spec), *(machine_caveats(runtime) if spec.needs.gpus else ())):
            say(notice)
        setup = setup_schedule(spec, folder, site)
        ending = Runner(setup, site).run()
        if ready := not (options.exit_status(ending, succeeded=not setup.count().failed)):
            ending = Runner(search, site).run()
    report = sweep_report(spec, search.trials, runtime, folder)
    if why := report["shared_failure"]:
        cause = f": {why}" if args.json else ""  # the text report ends with it
        say(clean(f"the sweep has stopped, because its first trials all failed the same way{cause}"))
        say("mend that, and the same command starts it again; if the parameters are to blame, set give_up_after = 0")
    options.deliver(args, report, _as_text)
    if not ready:
        return options.conclude(ending, "its setup failed")
    no_result = f"its first trials all failed: {why}" if why else "no trial gave a result"
    return options.conclude(ending, no_result if report["best_trial"] is None else "")


def _install_command() -> str:
    """Gives the line that adds the sweep's packages to this environment. Those of pipx and uv have no pip."""
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        installer = ["pipx", "inject", os.path.basename(sys.prefix)]
    elif find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *REQUIREMENTS])


def _as_text(report: dict[str, Any]) -> str:
    from gputop_lock.render.value_plots import sweep_plot

    values = {trial["number"]: trial["value"] for trial in report["trials"] if trial["state"] == "complete"}
    width = min(_WIDEST_PLOT, shutil.get_terminal_size().columns)
    colour = shows_colour()
    return sweep_text(report, sweep_plot(values, report["direction"] == "minimize", width, colour))
