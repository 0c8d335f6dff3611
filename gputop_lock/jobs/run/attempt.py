"""One attempt at a job: the front forks the keeper, and stands in for it if it dies.

    front (what the shell sees) → keeper (relays output, samples, releases) → the command

All three hold the locks and share the caller's process group and stdin, so any one of them keeps the GPUs.
"""

import os
import signal
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.failures import log_failure
from gputop_lock.base.threads import AWAITED, RELAYED, WAKE
from gputop_lock.errors import GpulockError
from gputop_lock.jobs import process_tree, reports
from gputop_lock.jobs.bridge import Bridge
from gputop_lock.jobs.commands import live_bars
from gputop_lock.jobs.commands.command import SpawnError, spawn
from gputop_lock.jobs.commands.log_pipe import LogPipe
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run import relay, suspension
from gputop_lock.jobs.run.keeper import Keeper, Listeners
from gputop_lock.jobs.run.signals import INTERRUPTING, Interruption, standing_interruption

_MOST_INTERRUPTIONS = 16
_WAKING_NEWS = "closed", "yielding", "done"


class Surroundings(NamedTuple):
    """What all attempts at a job have in common."""

    inherited: Sequence[int]  # the caller's descriptors beyond the standard three
    signal_mask: Collection[int]  # the caller's
    has_log: bool
    shows_bars: bool
    bridge: Bridge | None  # for a job that may run again
    on_end: Callable[[int], object]  # of the last attempt


class Ending(NamedTuple):
    status: int  # negative for a signal
    again: bool = False  # it is recorded as not the last
    interrupted_by: int | None = None  # the signal by which its user has asked for the job's end all the same


class Attempt:
    """One attempt, made before the wait. `run` needs the job's lease, and the keeper's signals blocked."""

    def __init__(self, life: Lifecycle, surroundings: Surroundings) -> None:
        self._life, self._surroundings, self._front_pid = life, surroundings, os.getpid()
        self._environment = dict(life.spec.environment)
        self._bar_variables = live_bars.variables(self._environment) if surroundings.shows_bars else {}
        self._channels: list[relay.Channel] = []
        self._log_pipe: LogPipe | None = None
        self._news, self._news_inlet = os.pipe()
        os.set_blocking(self._news, False)
        self._heard: dict[str, int] = {}  # the latest news of each kind
        self._told: set[int] = set()  # the job's processes that were told to stop
        self._interruptions: list[Interruption] = []
        if life.spec.command.watch and (os.isatty(1) or os.isatty(2)):
            import_module("gputop_lock.jobs.run.keyboard")  # now, and not once the GPUs are waiting
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        process_tree.adopt_orphans()
        self._has_children = process_tree.reap(None)[1]

    def run(self) -> Ending:
        life, bridge = self._life, self._surroundings.bridge
        if bridge and not life.lease.grant:
            life.bridge = bridge
            bridge.note_start()
        self._open_outputs()
        self._prepare_spawn()
        keeper_pid = self._fork_keeper()
        self._close_inlets()
        if not bridge:
            process_tree.close_inherited(self._surroundings.inherited)
        elif life.lease.grant:
            bridge.ensure()
        status = self._await_keeper(keeper_pid)
        return self._clear_up(status) if "again" in self._heard else Ending(status)

    def _open_outputs(self) -> None:
        command, nested = self._life.spec.command, self._life.lease.nested
        # A nested job's output is read by the outer job's keeper.
        self._channels = relay.open_channels() if command.watch and (not nested or command.stop_on) else []
        if self._surroundings.has_log and not self._channels:
            with suppress(OSError):
                self._log_pipe = LogPipe(1)
        # Such as the `tee` of `> >(tee log)`: after a takeover they must not pass for the job's.
        others = procfs.descendants(os.getpid()) if self._has_children or self._log_pipe else ()
        self._strangers = {each.pid for each in others}

    def _fork_keeper(self) -> int:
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
        return keeper_pid

    def _await_keeper(self, keeper_pid: int) -> int:
        while True:
            got = suspension.next_signal(AWAITED, keeper_pid, self._channels)
            if got.si_signo in RELAYED:
                self._note_signal(got)
                os.kill(keeper_pid, WAKE + got.si_signo)
            keeper_died = got.si_signo == signal.SIGCHLD and os.waitpid(keeper_pid, os.WNOHANG)[0] != 0
            with suppress(BlockingIOError):
                for what, value in map(str.split, os.read(self._news, 1 << 16).decode().splitlines()):
                    self._hear(what, int(value))
            if "done" in self._heard:
                return self._heard["done"]
            if keeper_died:
                return self._take_over()

    def _hear(self, what: str, number: int) -> None:
        self._heard[what] = number
        if what == "closed":  # our copy would keep SIGPIPE from the job
            self._channels[number].close()
        elif what == "told":
            self._told.add(number)
        elif what == "yielding" and self._surroundings.bridge:
            self._surroundings.bridge.ensure()

    def _note_signal(self, got: signal.struct_siginfo) -> None:
        if got.si_signo in INTERRUPTING and signal.getsignal(got.si_signo) != signal.SIG_IGN:
            interruption = Interruption(got.si_signo, got.si_pid, time.monotonic())
            self._interruptions = [*self._interruptions, interruption][-_MOST_INTERRUPTIONS:]

    def _take_over(self) -> int:
        heard = self._heard
        if "again" in heard:  # the keeper has done all but say so
            return heard["ended"]
        pid = heard.get("started") or next(
            (each.pid for each in procfs.descendants(os.getpid(), self._strangers)), None
        )
        if "yielding" in heard:
            self._life.go_on_yielding()
        listeners = Listeners(self._hear, self._surroundings.on_end, lambda: True, self._note_signal)
        return self._keeper(listeners).keep(pid, heard.get("ended"))

    def _clear_up(self, status: int) -> Ending:
        """Leaves the front as it was before this attempt."""
        while got := signal.sigtimedwait(RELAYED, 0):
            self._note_signal(got)
        for channel in self._channels if not self._life.has_thread else ():  # after a takeover, their threads do
            channel.close()
        os.close(self._news)
        os.close(self._news_inlet)
        since = self._heard.get("yielding", time.monotonic()) - self._life.grace
        return Ending(status, True, standing_interruption(self._interruptions, self._told, since))

    def _has_front(self) -> bool:
        return os.getppid() == self._front_pid

    def _tell(self, what: str, number: int) -> None:
        if self._has_front():
            with suppress(OSError):
                os.write(self._news_inlet, f"{what} {number}\n".encode())
                if what in _WAKING_NEWS:
                    os.kill(self._front_pid, WAKE)

    def _keep(self) -> None:
        process_tree.adopt_orphans()
        process_tree.rename_process(process_tree.KEEPER_NAME)
        pipe = None if self._life.lease.nested else reports.ReportPipe()
        pid, status, cause = None, None, ""
        try:
            pid = self._spawn(pipe)
            self._tell("started", pid)
        except SpawnError as error:
            status, cause = error.exit_status, str(error)
            say(cause)
        # Through Ctrl-Z the keeper goes on sampling, and enforcing the time limit.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN))
        self._close_inlets()
        process_tree.close_inherited([0, *self._surroundings.inherited])
        self._keeper(Listeners(self._tell, self._surroundings.on_end, self._has_front)).keep(pid, status, cause, pipe)
        while not all(channel.closed for channel in self._channels):  # a daemon that it left may still write
            signal.sigtimedwait([WAKE], 60)

    def _prepare_spawn(self) -> None:
        """Before the fork where the lease is there by then: after it, each page that is touched has to be copied."""
        environment = self._environment
        environment |= self._life.lease.variables
        self._outputs = dict.fromkeys((1, 2), self._log_pipe.inlet) if self._log_pipe else {}
        for channel in self._channels:
            self._outputs |= dict.fromkeys(channel.numbers, channel.inlet)
            environment |= self._bar_variables
            if 1 in channel.numbers and not channel.is_terminal:
                environment.setdefault("PYTHONUNBUFFERED", "1")  # or a loss would be seen kilobytes late

    def _spawn(self, pipe: reports.ReportPipe | None) -> int:
        spec, locks, mask = self._life.spec, self._life.lease.descriptors, self._surroundings.signal_mask
        if pipe:
            self._environment[reports.VARIABLE] = pipe.address
        return spawn(spec.command.argv, self._environment, self._outputs, locks, mask, stop_signal=spec.stopping.signal)

    def _keeper(self, listeners: Listeners) -> Keeper:
        return Keeper(self._life, self._channels, self._log_pipe, self._strangers, listeners)

    def _close_inlets(self) -> None:
        for channel in self._channels:
            os.close(channel.inlet)
        if self._log_pipe:
            os.close(self._log_pipe.inlet)
