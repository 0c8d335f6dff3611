"""Watches over a started job until its GPUs are free again and its output has been delivered."""

import os
import signal
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.base.procfs import Process
from gputop_lock.base.threads import AWAITED, RELAYED, WAKE, start_daemon
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.jobs import conclusion, process_tree
from gputop_lock.jobs.commands.log_pipe import LogPipe
from gputop_lock.jobs.lifecycle import Lifecycle, State
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.reports import ReportPipe
from gputop_lock.jobs.run.relay import Channel
from gputop_lock.jobs.run.signals import SignalDeduplicator
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.locks.queue import HAND_OFF_SECONDS
from gputop_lock.locks.tickets import pid_of

# The front tells its keeper of signal N by sending it signal WAKE + N.
FROM_FRONT = {WAKE + number: number for number in RELAYED}
_LAST_WORDS_SECONDS = 1.0  # how long the record waits for output that may name the cause
_FROM_THE_TERMINAL = 0x80  # si_code SI_KERNEL
_MOST_TOLD_PIDS = 1000  # far less than the pipe to the front holds


class Listeners(NamedTuple):
    """How a keeper reaches the front, which may be the same process."""

    tell: Callable[[str, int], None]  # takes a kind of news, and its number
    on_end: Callable[[int], object]  # of the job's last attempt
    has_front: Callable[[], bool]  # without one, nobody would queue the job again
    on_signal: Callable[[signal.struct_siginfo], object] | None = None  # only where the front has taken over


class Keeper:
    """Keeps one attempt of a job. All signals in AWAITED and FROM_FRONT must be blocked."""

    def __init__(
        self,
        life: Lifecycle,
        channels: Sequence[Channel],
        log_pipe: LogPipe | None,
        strangers: Container[int],
        listeners: Listeners,
    ) -> None:
        self._life, self._channels, self._log_pipe, self._strangers = life, channels, log_pipe, strangers
        self._listeners, self._is_front = listeners, listeners.on_signal is not None
        self._tracker = Tracker(life.monitor.settings.alerts.loss_pattern, bool(channels), life.spec.command.shown)
        self._signals = SignalDeduplicator()
        self._unthreaded: list[int] = []  # channels for which there was no thread to be had
        self._pid: int | None = None
        self._status: int | None = None  # the command's; negative for a signal
        self._cause = ""
        self._ended_at = 0.0
        self._released_at: float | None = None
        self._result: tuple[int, list[str]] | None = None
        self._answered = self._impatient = self._yielding = False

    def keep(self, pid: int | None, status: int | None, cause: str = "", reports: ReportPipe | None = None) -> int:
        """Follows a running command, or one that has ended with `status`. Returns the exit status to pass on."""
        self._pid, self._cause, self._life.session = pid, cause, os.getsid(0)
        for number, channel in enumerate(self._channels):
            try:
                if not channel.closed:
                    start_daemon("relay", partial(self._relay, number))
            except RuntimeError:
                self._unthreaded.append(number)
        command, keeper = pid_of(pid) if pid else None, pid_of(os.getpid())
        self._life.start(self._tracker, reports, command=command, keeper=keeper, after_tick=self._wake_if_to_stop)
        if status is not None:
            self._ended(status)
        while True:
            for number in self._unthreaded:
                if not self._channels[number].closed:
                    self._relay(number, patience_ms=0)
            self._step()
            if self._result and self._answered:
                return self._result[0]
            self._await_signal()

    def _relay(self, number: int, patience_ms: int | None = None) -> None:
        def see(chunk: bytes) -> None:
            with surviving("reading a job's output"):
                self._tracker.feed(chunk, number)

        self._channels[number].carry(see, patience_ms)
        if self._channels[number].closed:
            if not self._is_front:
                self._listeners.tell("closed", number)
            os.kill(os.getpid(), WAKE)

    def _wake_if_to_stop(self) -> None:
        if self._life.reason_to_stop() or self._life.preemptor:
            os.kill(os.getpid(), WAKE)

    def _step(self) -> None:
        has_children, now = self._reap(), time.monotonic()
        if not self._life.advance(partial(self._members, has_children), self._status is not None):
            if self._released_at is None and self._life.monitor.folders.waiting.names():
                time.sleep(HAND_OFF_SECONDS)
            self._released_at = self._released_at or now
        if self._life.was_preempted and not self._yielding:
            self._yielding = True
            self._listeners.tell("yielding", int(now))
        if self._status is None:
            return
        delivered = self._impatient or all(channel.caught_up for channel in self._channels)
        if self._released_at and not self._result and (delivered or now > self._released_at + _LAST_WORDS_SECONDS):
            self._result = self._conclude(self._status)
        lingers = self._life.state is State.LINGERING and not conclusion.is_to_retry(self._life, self._status)
        if not self._answered and delivered and (self._result or lingers):
            self._answer(self._status)

    def _conclude(self, status: int) -> tuple[int, list[str]]:
        if self._log_pipe:
            self._log_pipe.drain(writers_left=bool(self._members()))
        # The job never saw a failed write, so it can't be left to say that all went well.
        loss = next((f"output was lost: {channel.loss}" for channel in self._channels if channel.loss), "")
        life, status = self._life, status or (EXIT_FAILED if loss else 0)
        retries = conclusion.is_to_retry(life, status) and not loss  # that would be lost again
        if (retries or (life.was_preempted and not life.stop)) and self._listeners.has_front():
            told = (
                conclusion.conclude_failure(life, status, self._cause)
                if retries
                else conclusion.conclude_attempt(life, status)
            )
            for pid in list(life.told_pids)[:_MOST_TOLD_PIDS]:
                self._listeners.tell("told", pid)
            self._listeners.tell("again", 1)
        else:
            status, told = conclusion.conclude(life, status, self._cause or loss)
            self._listeners.on_end(status)
        return status, [*told, loss] if loss else told

    def _reap(self) -> bool:
        """False once there is no child left."""
        status, has_children = process_tree.reap(self._pid)
        if status is not None:
            self._ended(status)
        elif self._status is None and not (has_children and self._pid and procfs.listing(str(self._pid))):
            # The keeper reaped it, and died before it could say so.
            self._cause = "its keeper was killed, and its exit status is lost"
            self._ended(EXIT_FAILED)
        return has_children

    def _ended(self, status: int) -> None:
        self._status = status
        self._ended_at = time.monotonic()
        for channel in self._channels:
            channel.mark_end()
        self._listeners.tell("ended", status)

    def _members(self, has_children: bool = True) -> list[Process]:
        def listed() -> list[Process]:
            return self._life.own(procfs.descendants(os.getpid(), self._strangers)) if has_children else []

        # A process that forks and exits can slip through one listing, as its child is handed to us.
        return (listed() or listed()) + process_tree.unadopted(self._life.lease.job.id)

    def _answer(self, status: int) -> None:
        self._answered = True
        for channel in self._channels:
            channel.release_terminal()
        job_id = self._life.lease.job.id
        lingering = f"{job_id} has left processes running, which keep its GPUs (`gpulock cancel {job_id}`)"
        status, lines = self._result or (status, [lingering])
        for line in () if self._impatient else lines:
            say(line)
        if not self._is_front:
            process_tree.close_inherited([1, 2])
            self._listeners.tell("done", status)

    def _await_signal(self) -> None:
        now = time.monotonic()
        idle = 1.0 if self._status is not None else 60.0  # while the command runs, all that matters is a signal
        pause = min(0.02 if self._unthreaded else idle, self._signals.next_deadline - now)
        pause = min(pause, self._life.pause())
        if self._status is not None and not self._answered:
            pause = min(pause, 0.001 + (now - self._ended_at) / 4, 0.1)
        got = signal.sigtimedwait(AWAITED | FROM_FRONT.keys(), max(0.0, pause))
        due = self._overdue_signals() if got is None else self._hear(got)
        for number in due:
            self._deliver(number)

    def _hear(self, got: signal.struct_siginfo) -> list[int]:
        if got.si_signo in (signal.SIGWINCH, signal.SIGCONT):
            for channel in self._channels if got.si_signo == signal.SIGCONT else ():
                channel.resume()
            if sum(channel.resize() for channel in self._channels if not channel.closed):
                process_tree.send(self._members(), signal.SIGWINCH)  # the terminal's came before the new size
            return []
        number = FROM_FRONT.get(got.si_signo, got.si_signo)
        if number not in RELAYED:
            return self._overdue_signals()
        if self._status is not None and number in (signal.SIGINT, signal.SIGTERM):
            self._impatient = True  # there is only a stalled reader left to wait for
        if self._listeners.on_signal:
            self._listeners.on_signal(got)
            typed = got.si_code == _FROM_THE_TERMINAL and number != signal.SIGHUP
            return [] if typed and self._job_in_group() else [number]
        return self._signals.hear(number, got.si_signo in FROM_FRONT, time.monotonic(), self._job_in_group())

    def _overdue_signals(self) -> list[int]:
        now = time.monotonic()
        return self._signals.overdue(now, self._job_in_group()) if self._signals.next_deadline <= now else []

    def _job_in_group(self) -> bool:
        job = procfs.process(self._pid) if self._pid and self._status is None else None
        return job is None or job.group == os.getpgrp()

    def _deliver(self, number: int) -> None:
        if self._pid and self._status is None:
            with suppress(OSError):
                os.kill(self._pid, number)
        elif self._released_at is None:
            process_tree.send(self._members(), number)
