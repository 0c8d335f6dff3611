"""The process that runs the demo's terminals, in the demo's folder, until its stdin closes. Then it clears up."""

import itertools
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gputop_lock.base import procfs
from gputop_lock.console import Console
from gputop_lock.demo.gpus import SimulatedGpus
from gputop_lock.demo.history import write_recent_history
from gputop_lock.demo.scenario import OUTSIDE_THE_LOCK, PART_VARIABLE, PARTS, TERMINALS, Terminal
from gputop_lock.demo.stage import READY, SETTINGS, folders_in
from gputop_lock.demo.workload import PRESENT
from gputop_lock.errors import GpulockError
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.run.front import launch
from gputop_lock.jobs.spec import JobSpec, Labels, Limits
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.request import Request

_OPENING_SECONDS = 60.0
_SCRIPT = "from gputop_lock.demo.workload import main\n\nmain()\n"


def main() -> None:
    folder = os.getcwd()
    process_tree.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        _direct(folder)
    except Exception as error:
        print(repr(error), flush=True)
    finally:
        while members := procfs.descendants(os.getpid()):
            process_tree.send(members, signal.SIGKILL)
            time.sleep(0.01)
        with suppress(ChildProcessError):
            while True:
                os.wait()
        shutil.rmtree(folder, ignore_errors=True)


def _direct(folder: str) -> None:
    os.mkdir(PRESENT)
    for part in PARTS.values():
        with open(part.command.split()[0], "w") as script:
            script.write(_SCRIPT)
    folders, gpus = folders_in(folder), SimulatedGpus(folder)
    folders.prepare()

    opening = [terminal for terminal in TERMINALS if not terminal.delay]
    for terminal in opening:
        _fork(partial(_play, terminal, folder))
    _fork(_run_outside_the_lock)
    deadline = time.monotonic() + _OPENING_SECONDS
    while len(gpus.loads()) <= len(opening):
        if time.monotonic() > deadline:
            raise TimeoutError("the opening jobs never got their GPUs")
        if _dismissed(0.02):
            return
    for terminal in TERMINALS:
        if terminal.delay:
            _fork(partial(_play, terminal, folder))
    write_recent_history(folders, Monitor(SETTINGS, folders, gpus).snapshot(), gpus.loads())
    print(READY, flush=True)
    _dismissed(None)


def _dismissed(within: float | None) -> bool:
    return bool(select.select([0], [], [], within)[0])


def _fork(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        process_tree.close_inherited([0, 1])
        work()
    finally:
        os._exit(0)


def _play(terminal: Terminal, folder: str) -> None:
    """Runs the terminal's turns for ever, one `gpulock run` after another."""
    time.sleep(terminal.delay)
    head_start = terminal.head_start
    for turn in itertools.cycle(terminal.turns):
        os.waitpid(_fork(partial(_run, turn.part, head_start, folder)), 0)
        head_start = 0
        time.sleep(turn.pause)


def _run(name: str, head_start: float, folder: str) -> None:
    part = PARTS[name]
    os.environ[PART_VARIABLE] = f"{name} {head_start}"
    spec = JobSpec(
        Command(_argv(name), part.cmd),
        Request(devices=tuple(map(str, part.devices)), mem_mib=part.mib, share=part.share),
        Limits(None if part.patient else 0, part.limit),
        Labels(part.name, part.session, batch=name if part.tasks else ""),
    )
    with suppress(GpulockError):  # a refusal is part of the show
        launch(Lifecycle(spec.here(), Monitor(SETTINGS, folders_in(folder), SimulatedGpus(folder)), Console()))


def _run_outside_the_lock() -> None:
    os.environ[PART_VARIABLE] = f"{OUTSIDE_THE_LOCK} 3600"
    os.execv(sys.executable, _argv(OUTSIDE_THE_LOCK))


def _argv(name: str) -> tuple[str, ...]:
    return sys.executable, *PARTS[name].command.split()


if __name__ == "__main__":
    main()
