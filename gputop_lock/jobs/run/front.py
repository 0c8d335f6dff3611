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
from gputop_lock.base.folders import Folders
from gputop_lock.base.threads import AWAITED, RELAYED, WAKE
from gputop_lock.config import Settings
from gputop_lock.errors import EXIT_NOT_FOUND, GpulockError
from gputop_lock.gpu.source import GpuSource
from gputop_lock.jobs import process_tree, reports
from gputop_lock.jobs.commands import cautions, live_bars
from gputop_lock.jobs.commands.command import NOT_FOUND_HINT, Command, SpawnError, spawn
from gputop_lock.jobs.identity import describe
from gputop_lock.jobs.lease import Lease, obtain
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run import suspension
from gputop_lock.jobs.run.keeper import FROM_FRONT, Keeper
from gputop_lock.jobs.run.relay import open_channels
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.jobs.upkeep import JobUpkeep
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.request import Request


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def launch(
    request: Request,
    command: Command,
    settings: Settings,
    folders: Folders,
    source: GpuSource | None = None,
    *,
    job_id: str | None = None,
    on_queued: Callable[[], object] | None = None,
) -> int:
    """Takes over the process's signals and children, so call it last, on the main thread.

    Returns the exit status, negative for a signal. `on_queued` is called, perhaps often, once the job is accepted.
    """
    command.require_sense()
    _warn(cautions.about_scripts(command.argv))
    _warn(cautions.about_hidden_bars(command.argv) if {"nan", "diverging"} & set(command.stop_on) else [])
    inherited = process_tree.inherited_descriptors()
    environment = _callers_environment()
    monitor = Monitor(settings, folders, source)

    @cache
    def on_waiting() -> None:
        command.require_program()
        if on_queued:
            on_queued()

    try:
        with interruptible():
            lease = obtain(monitor, request, describe(request, command.shown, job_id=job_id), while_waiting=on_waiting)
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED | FROM_FRONT.keys())
    except Interrupted as interruption:
        return -interruption.number
    _warn(cautions.about_devices(command.argv, environment, lease))
    if on_queued:
        on_queued()
    status = _Run(lease, command, environment | lease.variables, inherited, mask).front()
    if status == EXIT_NOT_FOUND and command.is_line:
        say(NOT_FOUND_HINT)
    return status


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def _callers_environment() -> dict[str, str]:
    """Python sets LC_CTYPE for itself under a C locale."""
    environment = {name: value for name, value in os.environ.items() if name and name != "LC_CTYPE"}
    original = procfs.environment(os.getpid()).get("LC_CTYPE")
    return environment if original is None else environment | {"LC_CTYPE": original}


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
    def __init__(
        self, lease: Lease, command: Command, environment: dict[str, str], inherited: list[int], mask: set[int]
    ) -> None:
        self._lease, self._command, self._environment = lease, command, environment
        self._inherited, self._mask = inherited, mask
        # A nested job's output is read by the outer job's keeper.
        watch = command.watch and (not lease.nested or bool(command.stop_on))
        self._channels = open_channels() if watch else []
        self._front_pid = os.getpid()
        self._news, self._news_inlet = os.pipe()
        os.set_blocking(self._news, False)

    def front(self) -> int:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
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
        return self._keeper(None, None).keep(pid, news.get("ended"))

    def tell(self, what: str, number: int) -> None:
        if os.getppid() == self._front_pid:
            with suppress(OSError):
                os.write(self._news_inlet, f"{what} {number}\n".encode())
                if what in ("closed", "done"):
                    os.kill(self._front_pid, WAKE)

    def _keep(self) -> None:
        # Through Ctrl-Z the keeper goes on sampling, and enforcing the time limit.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN))
        process_tree.adopt_orphans()
        pipe = None if self._lease.nested else reports.ReportPipe()
        if pipe:
            self._environment[reports.VARIABLE] = pipe.address
        if any(1 in channel.numbers and not channel.is_terminal for channel in self._channels):
            self._environment.setdefault("PYTHONUNBUFFERED", "1")  # or a loss would be seen kilobytes late
        if self._channels:
            self._environment |= live_bars.variables(self._environment)
        outputs = {number: channel.inlet for channel in self._channels for number in channel.numbers}
        locks = (
            self._lease.grant.descriptors if self._lease.grant else [visit.fd] if (visit := self._lease.visit) else []
        )
        pid, status, cause = None, None, ""
        try:
            pid = spawn(self._command.argv, self._environment, outputs, locks, self._mask)
            self.tell("started", pid)
        except SpawnError as error:
            status, cause = error.exit_status, str(error)
            say(cause)
        self._close_inlets()
        process_tree.close_inherited([0, *self._inherited])
        process_tree.rename_process("gpu-keeper")  # so that `pkill gpulock` is heard by the front alone, and passed on
        self._keeper(self, pipe).keep(pid, status, cause)
        while not all(channel.closed for channel in self._channels):  # a daemon that it left may still write
            signal.sigtimedwait([WAKE], 60)

    def _keeper(self, front: "_Run | None", pipe: reports.ReportPipe | None) -> Keeper:
        tracker = Tracker(self._lease.monitor.settings.alerts.loss_pattern, watched=bool(self._channels))
        steward = JobUpkeep(self._lease, tracker, self._command.stop_on, pipe)
        return Keeper(self._lease, steward, tracker, self._channels, front, self._strangers)

    def _close_inlets(self) -> None:
        for channel in self._channels:
            os.close(channel.inlet)
