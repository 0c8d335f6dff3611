"""`gpulock run`: the front process queues a job and has it run, attempt after attempt, until one is the last."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from gputop_lock.base import procfs
from gputop_lock.base.files import describe
from gputop_lock.base.folders import FolderError
from gputop_lock.base.threads import AWAITED, WAKE
from gputop_lock.errors import EXIT_NOT_FOUND, GpulockError
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.bridge import Bridge
from gputop_lock.jobs.commands import cautions, live_bars
from gputop_lock.jobs.commands.command import NOT_FOUND_HINT
from gputop_lock.jobs.lifecycle import Lifecycle, State
from gputop_lock.jobs.notices import say, warn
from gputop_lock.jobs.run.attempt import Attempt, Surroundings
from gputop_lock.jobs.run.keeper import FROM_FRONT
from gputop_lock.jobs.run.rereading import StandardInput
from gputop_lock.locks.queue import CancelledError
from gputop_lock.records import ledger


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


class Caller:
    """Who has asked for the job. This one waits for it in the foreground."""

    has_log = False  # stdout and stderr are a log of our own

    def accepted(self, warnings: list[str]) -> None:
        """Called, perhaps several times, once the job waits or runs."""

    def waits(self, life: Lifecycle) -> None:
        """Called again and again while the job waits. What it raises ends the wait."""

    def starts(self, life: Lifecycle) -> None:
        """Called with each lease, before the command starts. What it raises keeps it from starting."""

    def queues_again(self, life: Lifecycle) -> None:
        """Called with the next attempt."""

    def ended(self, life: Lifecycle, status: int) -> None:
        """Called when the GPUs are free for good, which may be long after the front has returned."""
        if not life.spec.needs_gpus and life.ending and life.ending.seconds is not None:
            # For `jobs` and `wait`, since it is not stored. Without its seconds it counts as no GPU time.
            with suppress(FolderError):
                life.monitor.folders.prepare()
                ledger.record(life.monitor.folders, life.ending._replace(seconds=None))


def launch(life: Lifecycle, caller: Caller | None = None, bridge: Bridge | None = None) -> int:
    """Queues and runs a command, and returns its last attempt's status, negative for a signal.

    It takes over the process's signals and children, so call it last, on the main thread.
    """
    spec, caller = life.spec, caller or Caller()
    if spec.umask is not None:
        os.umask(spec.umask)
    enter_folder(spec.folder)
    spec.command.require_sense()
    bridge = bridge or (Bridge(life.monitor.folders, life.ticket) if spec.may_run_again else None)
    if spec.inside:
        process_tree.rename_process(procfs.GUEST_PREFIX + spec.inside)
    front = _Front(life, caller, bridge)
    try:
        status = front.run_attempts()
    except Interrupted as interruption:
        front.ended(status := -interruption.number)
    finally:
        if bridge:
            bridge.remove()
    if status == EXIT_NOT_FOUND and spec.command.is_line:
        say(NOT_FOUND_HINT)
    return status


class _Front:
    """Whatever can be done before the wait is, to keep the hand-off short."""

    def __init__(self, life: Lifecycle, caller: Caller, bridge: Bridge | None) -> None:
        self._life, self._caller, self._bridge, self._has_run = life, caller, bridge, False
        self._has_looked = False
        command, self._input = life.spec.command, StandardInput()
        self._warnings = cautions.about_scripts(command.argv)
        if {"nan", "diverging"} & set(command.stop_on):
            self._warnings += cautions.about_hidden_bars(command.argv)
        self._warnings += self._input.warnings() if life.spec.may_run_again else []
        warn(self._warnings)
        self._choosers = cautions.device_choosers(command.argv)
        self._require_program = cache(command.require_program)
        # In the foreground, other programs get PYTHONPATH as it was.
        shows_bars = caller.has_log or bool(command.stop_on) or live_bars.names_python(command.argv)
        mask = set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))
        inherited = process_tree.inherited_descriptors()
        self._surroundings = Surroundings(inherited, mask, caller.has_log, shows_bars, bridge, self.ended)

    def run_attempts(self) -> int:
        interrupted_by = None
        while True:
            attempt = Attempt(self._life, self._surroundings)
            self._await_turn(interrupted_by)
            status, again, interrupted_by = attempt.run()
            if not again:
                return status
            self._input.rewind()
            self._life, self._has_run = self._life.next_attempt(), True

    def _await_turn(self, interrupted_by: int | None) -> None:
        life, blocked = self._life, AWAITED | FROM_FRONT.keys()
        try:
            with interruptible():
                if self._has_run:
                    # The last keeper may yet send WAKE, which would kill this process.
                    signal.pthread_sigmask(signal.SIG_SETMASK, {*self._surroundings.signal_mask, WAKE})
                    if interrupted_by:
                        raise Interrupted(interrupted_by)
                    self._caller.queues_again(life)
                    self._require_not_cancelled()
                life.admit(self._while_waiting)
                signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
                self._caller.starts(life)
        except (Interrupted, CancelledError) as error:
            if life.holds:
                life.release()
            raise (error if life.state is State.ENDED else life.give_up(error)) from None
        about_devices = (
            cautions.about_devices(self._choosers, dict(life.spec.environment), life) if self._choosers else []
        )
        warn(about_devices)
        self._caller.accepted(self._warnings + about_devices)

    def _while_waiting(self) -> None:
        self._require_not_cancelled()
        self._require_program()
        self._caller.waits(self._life)
        self._look_for_typos()
        self._caller.accepted(self._warnings)

    def _look_for_typos(self) -> None:
        """Once, for a job that has to wait: any other shows them at once. A stored job's submitter has looked."""
        life, has_looked, self._has_looked = self._life, self._has_looked, True
        if not (has_looked or self._caller.has_log):
            from gputop_lock.jobs.commands import typos

            argv = life.spec.command.argv
            warn(typos.about_missing_scripts(argv))
            warn(typos.about_launchers(argv, life.asked.count) if life.asked and life.asked.gpus else [])

    def _require_not_cancelled(self) -> None:
        if self._bridge and self._bridge.cancelled:
            raise CancelledError("cancelled")

    def ended(self, status: int) -> None:
        self._caller.ended(self._life, status)
        if self._bridge:  # the front may be stopped, or wait for a slow reader
            self._bridge.remove()


def enter_folder(folder: str) -> None:
    if folder and folder != procfs.link("self/cwd"):  # we may be in a folder that we could not enter again
        try:
            os.chdir(folder)
        except OSError as error:
            raise GpulockError(f"can't enter the job's folder: {describe(error)}") from None


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets a waiter leave the queue in good order."""

    def interrupt(number: int, _frame: object) -> None:
        raise Interrupted(number)

    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
