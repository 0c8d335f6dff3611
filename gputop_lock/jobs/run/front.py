"""`gpulock run`: the front process queues, forks the keeper, and stands in for it if it dies.

    front (what the shell sees) → keeper (relays output, samples, releases) → the command

All three hold the locks and share the caller's process group and stdin, so any one of them keeps the GPUs.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from gputop_lock.base import procfs
from gputop_lock.base.failures import log_failure
from gputop_lock.base.threads import AWAITED, RELAYED, WAKE
from gputop_lock.errors import EXIT_NOT_FOUND, GpulockError
from gputop_lock.jobs import process_tree, reports
from gputop_lock.jobs.commands import cautions, live_bars
from gputop_lock.jobs.commands.command import NOT_FOUND_HINT, SpawnError, spawn
from gputop_lock.jobs.commands.log_pipe import LogPipe
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run import suspension
from gputop_lock.jobs.run.keeper import FROM_FRONT, Keeper
from gputop_lock.jobs.run.relay import open_channels


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


class Caller:
    """Who has asked for the job. This one waits for it in the foreground."""

    has_log = False  # stdout and stderr are a log of our own

    def accepted(self, warnings: list[str]) -> None:
        """Called, perhaps twice, once the job waits or runs."""

    def ended(self, status: int) -> None:
        """Called when the GPUs are free again, which may be long after the front has returned."""


def launch(life: Lifecycle, caller: Caller | None = None) -> int:
    """Queues and runs a command, and returns its status, negative for a signal.

    It takes over the process's signals and children, so call it last, on the main thread.
    """
    spec, command, caller = life.spec, life.spec.command, caller or Caller()
    _enter_context(spec.folder, spec.umask)
    command.require_sense()
    warnings = cautions.about_scripts(command.argv)
    warnings += cautions.about_hidden_bars(command.argv) if {"nan", "diverging"} & set(command.stop_on) else []
    _warn(warnings)
    # Before the wait, to keep the hand-off short. In the foreground, other programs get PYTHONPATH as it was.
    inherited, choosers = process_tree.inherited_descriptors(), cautions.device_choosers(command.argv)
    shows_bars = caller.has_log or bool(command.stop_on) or live_bars.names_python(command.argv)

    @cache
    def on_waiting() -> None:
        command.require_program()
        caller.accepted(warnings)

    try:
        with interruptible():
            life.admit(on_waiting)
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED | FROM_FRONT.keys())
    except Interrupted as interruption:
        caller.ended(-interruption.number)
        return -interruption.number
    _warn(about_devices := cautions.about_devices(choosers, dict(spec.environment), life))
    caller.accepted(warnings + about_devices)
    status = _Run(life, caller, inherited, mask, shows_bars).front()
    if status == EXIT_NOT_FOUND and command.is_line:
        say(NOT_FOUND_HINT)
    return status


def _enter_context(folder: str, umask: int | None) -> None:
    if umask is not None:
        os.umask(umask)
    if folder and folder != procfs.link("self/cwd"):  # we may be in a folder that we could not enter again
        try:
            os.chdir(folder)
        except OSError as error:
            raise GpulockError(f"can't enter the job's folder: {error}") from None


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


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


class _Run:
    def __init__(self, life: Lifecycle, caller: Caller, inherited: list[int], mask: set[int], shows_bars: bool) -> None:
        self._shows_bars = shows_bars
        self._life, self._caller, self._inherited, self._mask = life, caller, inherited, mask
        command = life.spec.command
        # A nested job's output is read by the outer job's keeper.
        self._channels = open_channels() if command.watch and (not life.lease.nested or command.stop_on) else []
        self._log_pipe: LogPipe | None = None
        self._front_pid = os.getpid()
        self._news, self._news_inlet = os.pipe()
        os.set_blocking(self._news, False)

    def front(self) -> int:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if self._caller.has_log and not self._channels:
            with suppress(OSError):
                self._log_pipe = LogPipe(1)
        # Such as the `tee` of `> >(tee log)`: after a takeover they must not pass for the job's.
        self._strangers = {each.pid for each in procfs.descendants(os.getpid())}
        process_tree.adopt_orphans()
        try:
            keeper_pid = os.fork()
        except OSError as error:
            raise GpulockError(f"can't start the job's keeper: {error.strerror}") from None
        if keeper_pid == 0:
            try:
                self._keep()
            except BaseException as error:
                log_failure("keeping a job", error)
                say(f"the keeper failed: {error!r}")
            finally:
                os._exit(0)
        self._close_inlets()
        process_tree.close_inherited(self._inherited)
        return self._await_keeper(keeper_pid)

    def _await_keeper(self, keeper_pid: int) -> int:
        news: dict[str, int] = {}
        while True:
            number = suspension.next_signal(AWAITED, keeper_pid, self._channels)
            if number in RELAYED:
                os.kill(keeper_pid, WAKE + number)
            keeper_died = number == signal.SIGCHLD and os.waitpid(keeper_pid, os.WNOHANG)[0] != 0
            with suppress(BlockingIOError):
                for what, value in map(str.split, os.read(self._news, 4096).decode().splitlines()):
                    news[what] = int(value)
                    if what == "closed":  # our copy would keep SIGPIPE from the job
                        self._channels[int(value)].close()
            if "done" in news:
                return news["done"]
            if keeper_died:
                return self._take_over(news)

    def _take_over(self, news: dict[str, int]) -> int:
        pid = news.get("started") or next((each.pid for each in procfs.descendants(os.getpid(), self._strangers)), None)
        return self._keeper(None).keep(pid, news.get("ended"))

    def _tell(self, what: str, number: int) -> None:
        if os.getppid() == self._front_pid:
            with suppress(OSError):
                os.write(self._news_inlet, f"{what} {number}\n".encode())
                if what in ("closed", "done"):
                    os.kill(self._front_pid, WAKE)

    def _keep(self) -> None:
        # Through Ctrl-Z the keeper goes on sampling, and enforcing the time limit.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN))
        process_tree.adopt_orphans()
        lease, command = self._life.lease, self._life.spec.command
        environment = dict(self._life.spec.environment) | lease.variables
        pipe = None if lease.nested else reports.ReportPipe()
        if pipe:
            environment[reports.VARIABLE] = pipe.address
        if any(1 in channel.numbers and not channel.is_terminal for channel in self._channels):
            environment.setdefault("PYTHONUNBUFFERED", "1")  # or a loss would be seen kilobytes late
        if self._channels and self._shows_bars:
            environment |= live_bars.variables(environment)
        outputs = {number: channel.inlet for channel in self._channels for number in channel.numbers}
        outputs |= dict.fromkeys((1, 2), self._log_pipe.inlet) if self._log_pipe else {}
        pid, status, cause = None, None, ""
        process_tree.rename_process(process_tree.KEEPER_NAME)
        try:
            pid = spawn(command.argv, environment, outputs, lease.descriptors, self._mask)
            self._tell("started", pid)
        except SpawnError as error:
            status, cause = error.exit_status, str(error)
            say(cause)
        self._close_inlets()
        process_tree.close_inherited([0, *self._inherited])
        self._keeper(self._tell).keep(pid, status, cause, pipe)
        while not all(channel.closed for channel in self._channels):  # a daemon that it left may still write
            signal.sigtimedwait([WAKE], 60)

    def _keeper(self, tell_front: Callable[[str, int], None] | None) -> Keeper:
        return Keeper(self._life, self._channels, self._log_pipe, self._strangers, tell_front, self._caller.ended)

    def _close_inlets(self) -> None:
        for channel in self._channels:
            os.close(channel.inlet)
        if self._log_pipe:
            os.close(self._log_pipe.inlet)
