"""Watches over a started job until its GPUs are free again and its output has been delivered."""

import os
import signal
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.base.threads import AWAITED, RELAYED, WAKE, start_daemon
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.identity import pid_of
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run.relay import Channel
from gputop_lock.jobs.run.signals import SignalDeduplicator
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.jobs.upkeep import JobUpkeep

# The front tells its keeper of signal N by sending it signal WAKE + N.
FROM_FRONT = {WAKE + number: number for number in RELAYED}
_SETTLE_SECONDS = 0.5  # helpers such as multiprocessing's tracker end a moment after their parent
_LAST_WORDS_SECONDS = 1.0  # how long the record waits for output that may name the cause
_FROM_THE_TERMINAL = 0x80  # si_code SI_KERNEL


class Front(Protocol):
    def tell(self, what: str, number: int) -> None: ...


class Keeper:
    """All signals in AWAITED and FROM_FRONT must be blocked. `front` is None where the front has taken over."""

    def __init__(
        self,
        lease: Lease,
        steward: JobUpkeep,
        tracker: Tracker,
        channels: Sequence[Channel],
        front: Front | None,
        strangers: Container[int],
    ) -> None:
        self._settings, self._job = lease.monitor.settings, lease.job
        self._holds_gpus = lease.grant is not None
        self._steward, self._tracker, self._channels, self._front = steward, tracker, channels, front
        self._strangers, self._referee = strangers, SignalDeduplicator()
        self._unthreaded: list[int] = []  # channels for which there was no thread to be had
        self._pid: int | None = None
        self._status: int | None = None  # the command's; negative for a signal
        self._cause = ""
        self._ended_at = self._held_at = 0.0
        self._kill_at: float | None = None
        self._released_at: float | None = None
        self._result: tuple[int, list[str]] | None = None
        self._answered = self._impatient = False

    def keep(self, pid: int | None, status: int | None = None, cause: str = "") -> int:
        """Follows a running command, or one that has ended with `status`. Returns the exit status to pass on."""
        self._pid, self._cause = pid, cause
        for number, channel in enumerate(self._channels):
            try:
                if not channel.closed:
                    start_daemon("relay", partial(self._relay, number))
            except RuntimeError:
                self._unthreaded.append(number)
        self._steward.command, self._steward.keeper = pid_of(pid) if pid else None, pid_of(os.getpid())
        self._steward.start(after_tick=self._wake_if_to_stop)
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
            with suppress(Exception):  # a fault in reading the output must not stop its flow
                self._tracker.feed(chunk, number)

        self._channels[number].carry(see, patience_ms)
        if self._channels[number].closed:
            if self._front:
                self._front.tell("closed", number)
            os.kill(os.getpid(), WAKE)

    def _wake_if_to_stop(self) -> None:
        if self._steward.reason_to_stop():
            os.kill(os.getpid(), WAKE)

    def _step(self) -> None:
        has_children = self._reap()
        now = time.monotonic()
        if self._released_at is None:
            if self._status is None or self._steward.lingering or self._kill_at:
                self._stop_if_due(now)
            if self._status is not None and not self._leftovers_hold(has_children, now):
                self._steward.release()
                self._released_at = now
        if self._status is None:
            return
        delivered = self._impatient or all(channel.caught_up for channel in self._channels)
        if self._released_at and not self._result and (delivered or now > self._released_at + _LAST_WORDS_SECONDS):
            self._result = self._conclude(self._status)
        if not self._answered and delivered and (self._result or self._steward.lingering):
            self._answer(self._status)

    def _conclude(self, status: int) -> tuple[int, list[str]]:
        """The job never saw the failed write, so it can't be left to say that all went well."""
        loss = next((f"output was lost: {channel.loss}" for channel in self._channels if channel.loss), "")
        status, told = self._steward.conclude(status or (EXIT_FAILED if loss else 0), self._cause or loss)
        return status, [*told, loss] if loss else told

    def _reap(self) -> bool:
        """False once there is no child left."""
        status, has_children = process_tree.reap(self._pid)
        if status is not None:
            self._ended(status)
        elif self._status is None and not has_children:  # the keeper reaped it, and died before it could say so
            self._cause = "its keeper was killed, and its exit status is lost"
            self._ended(EXIT_FAILED)
        return has_children

    def _ended(self, status: int) -> None:
        self._status = status
        self._ended_at = self._held_at = time.monotonic()
        for channel in self._channels:
            channel.mark_end()
        if self._front:
            self._front.tell("ended", status)

    def _members(self) -> list[Process]:
        return self._steward.notifier.without_own(procfs.descendants(os.getpid(), self._strangers))

    def _stop_if_due(self, now: float) -> None:
        if self._kill_at is None and self._steward.reason_to_stop():
            self._kill_at = now + self._settings.kill_grace
            process_tree.send(self._members(), signal.SIGTERM)
        elif self._kill_at is not None and now >= self._kill_at:
            process_tree.send(self._members(), signal.SIGKILL)

    def _leftovers_hold(self, has_children: bool, now: float) -> bool:
        # A process that forks and exits can slip through one listing, as its child is handed to us.
        members = (self._members() or self._members()) if has_children else []
        if self._kill_at is not None:
            return bool(members)
        hold = self._steward.hold_of(members) if self._holds_gpus else "none"
        if hold == "firm":
            self._held_at = now
        # The grace ends only on a reading that shows the processes not to have reached the GPU.
        graced = hold == "grace" and min(now, self._steward.read_at) <= self._held_at + self._settings.leftover_grace
        if hold != "firm" and not graced and not self._steward.has_guests():
            return False
        if not self._steward.lingering and now > self._ended_at + _SETTLE_SECONDS:
            self._steward.lingering = True
            self._steward.publish()
        return True

    def _answer(self, status: int) -> None:
        self._answered = True
        for channel in self._channels:
            channel.release_terminal()
        lingering = f"{self._job.id} has left processes running, which keep its GPUs (`gpulock cancel {self._job.id}`)"
        status, lines = self._result or (status, [lingering])
        for line in () if self._impatient else lines:
            say(line)
        if self._front:
            process_tree.close_inherited([1, 2])
            self._front.tell("done", status)

    def _await_signal(self) -> None:
        now = time.monotonic()
        idle = 1.0 if self._status is not None else 60.0  # while the command runs, all that matters is a signal
        pause = min(0.02 if self._unthreaded else idle, self._referee.next_deadline - now)
        if self._kill_at is not None:
            pause = min(pause, max(0.05, self._kill_at - now))
        elif self._released_at is None:
            pause = min(pause, max(0.01, self._steward.seconds_left()))
        if self._status is not None and not self._answered:
            pause = min(pause, 0.001 + (now - self._ended_at) / 4, 0.1)
        got = signal.sigtimedwait(AWAITED | FROM_FRONT.keys(), max(0.0, pause))
        due = self._referee.overdue(time.monotonic(), self._job_in_group()) if got is None else self._hear(got)
        for number in due:
            self._deliver(number)

    def _hear(self, got: signal.struct_siginfo) -> list[int]:
        if got.si_signo in (signal.SIGWINCH, signal.SIGCONT):
            for channel in self._channels if got.si_signo == signal.SIGCONT else ():
                channel.resume()
            if sum(channel.resize() for channel in self._channels if not channel.closed):
                process_tree.send(
                    self._members(), signal.SIGWINCH
                )  # the terminal's own came before the size had changed
            return []
        number = FROM_FRONT.get(got.si_signo, got.si_signo)
        if number not in RELAYED:
            return self._referee.overdue(time.monotonic(), self._job_in_group())
        if self._status is not None and number in (signal.SIGINT, signal.SIGTERM):
            self._impatient = True  # there is only a stalled reader left to wait for
        if self._front is None:
            typed = got.si_code == _FROM_THE_TERMINAL and number != signal.SIGHUP
            return [] if typed and self._job_in_group() else [number]
        return self._referee.hear(number, got.si_signo in FROM_FRONT, time.monotonic(), self._job_in_group())

    def _job_in_group(self) -> bool:
        job = procfs.process(self._pid) if self._pid and self._status is None else None
        return job is None or job.group == os.getpgrp()

    def _deliver(self, number: int) -> None:
        if self._pid and self._status is None:
            with suppress(OSError):
                os.kill(self._pid, number)
        elif self._released_at is None:
            process_tree.send(self._members(), number)
