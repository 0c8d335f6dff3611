"""One attempt at one task, from its start until the last of its processes has gone."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.base.files import closing, describe, try_lock
from gputop_lock.base.procfs import Process
from gputop_lock.base.text import clean
from gputop_lock.base.threads import AWAITED
from gputop_lock.base.units import format_span
from gputop_lock.batch.executors.slot import Stop, TaskSlot
from gputop_lock.batch.tasks import OWN_LINE, Outcome, Task
from gputop_lock.errors import EXIT_TIME_LIMIT, shell_status
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.commands.command import SpawnError, spawn
from gputop_lock.jobs.commands.log_pipe import LogPipe
from gputop_lock.jobs.variables import ATTEMPT

# A worker takes its orders as signals, so that a later runner can give them too.
STOP, PRUNE = signal.SIGTERM, signal.SIGUSR2
_TICK_SECONDS = 0.25
_SHUTDOWN_SECONDS = 1.0  # by which a TERM to every process may reach the worker later than its task
_SETTLE_SECONDS = 0.5  # helpers such as multiprocessing's tracker end a moment after their parent
_MOST_READ_BYTES = 1 << 18  # at one tick; the rest of a flood is passed over


def open_log(task: Task) -> int | None:
    """The task's log, locked; None while an earlier attempt still has it."""
    os.makedirs(os.path.dirname(task.log), exist_ok=True)
    fd = os.open(task.log, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
    with suppress(OSError):  # some cluster file systems have no locks
        if not try_lock(fd, fcntl.LOCK_EX):
            os.close(fd)
            return None
    return fd


class Terms(NamedTuple):
    """What an attempt runs under."""

    stop_signal: int
    grace: float
    number: int  # of this attempt at its task, from 1
    is_first: bool  # in its slot


class Attempt:
    """Runs a task once. The signals in AWAITED must be blocked, and this process must adopt orphans."""

    def __init__(self, task: Task, slot: TaskSlot, log: int, terms: Terms) -> None:
        self._task, self._slot, self._log, self._terms = task, slot, log, terms
        self._status: int | None = None  # negative for a signal
        self._ended_at: float | None = None
        self._stop: Outcome | None = None
        self._began_at: float | None = None
        self._termination: Stop | None = None
        self._ordered_by: set[int] = set()
        self._earlier = procfs.descendants(os.getpid())  # daemons that earlier tasks of the batch left

    def run(self) -> Outcome:
        logged = os.fstat(self._log).st_size
        outcome = self._run()
        self._slot.conclude(outcome)
        if outcome.state == "deferred":  # which was no attempt, and may happen many times
            with suppress(OSError):
                os.ftruncate(self._log, logged) if logged else os.unlink(self._task.log)
        return outcome

    def _run(self) -> Outcome:
        try:
            if os.fstat(self._log).st_size:
                os.write(self._log, f"\n{OWN_LINE}another attempt, {time.strftime('%F %T')}\n".encode())
            self._script_faults = self._slot.script_faults(self._task)
            self._device_warnings = self._slot.device_warnings(self._task)
            for warning in (*self._script_faults, *self._device_warnings):
                os.write(self._log, f"{OWN_LINE}warning: {warning}\n".encode(errors="replace"))
            self._read_to = os.fstat(self._log).st_size
            self._slot.prepare(self._task)
            self._pid = self._spawn()
        except (OSError, SpawnError) as error:
            return Outcome("failed", clean(f"can't start: {describe(error) if isinstance(error, OSError) else error}"))
        self._slot.follow(self._pid)
        while self._goes_on():
            self._stop_if_due()
            self._await_news(
                0.05 if self._stop or self._status is not None else min(_TICK_SECONDS, self._seconds_left())
            )
        self._await_shutdown()
        ended = time.time()
        started = None if self._began_at is None else ended - (time.monotonic() - self._began_at)
        return self._verdict()._replace(started=started, ended=ended, loss=self._slot.tracker.progress().loss)

    def _spawn(self) -> int:
        """In a process group of its own, or a script's `kill 0` would be an order to the worker."""
        os.chdir(self._task.cwd)
        self._pipe = LogPipe(self._log)
        with closing(self._pipe.inlet) as inlet:
            argv, environment = self._slot.argv(self._task), self._slot.environment(self._task)
            environment[ATTEMPT] = str(self._terms.number)
            return spawn(argv, environment, {1: inlet, 2: inlet}, [self._log, *self._slot.locks()], own_group=True)

    def _goes_on(self) -> bool:
        self._reap()
        self._read_output()
        if self._status is None and not self._termination:
            return True
        # A process that forks and exits can slip through one listing.
        members = self._members() or self._members()
        if self._termination:
            kept = self._termination.advance(members, self._slot.on_gpu()) or self._status is None
        else:
            kept = self._slot.is_kept_by(members)
        if not kept:
            self._pipe.drain(writers_left=bool(members))
            self._read_output()
        return kept

    def _reap(self) -> None:
        if (status := process_tree.reap(self._pid)[0]) is not None:
            self._status, self._ended_at = status, time.monotonic()

    def _members(self) -> list[Process]:
        earlier = {each.pid for daemon in self._earlier for each in (daemon, *procfs.descendants(daemon.pid))}
        return [
            each
            for each in self._slot.own(procfs.descendants(os.getpid(), [self._pipe.pid]))
            if each.pid not in earlier
        ]

    def _read_output(self) -> None:
        with surviving("reading a task's output"), suppress(OSError):
            size = os.fstat(self._log).st_size
            start = max(min(self._read_to, size), size - _MOST_READ_BYTES)
            if self._began_at is None and start > self._read_to:  # the line that tells of its start comes first
                self._slot.see(os.pread(self._log, min(start - self._read_to, _MOST_READ_BYTES), self._read_to))
            self._read_to = size
            if self._slot.see(os.pread(self._log, size - start, start)) and self._began_at is None:
                self._began_at = time.monotonic()

    def _seconds_left(self) -> float:
        limit = self._task.time_limit
        return self._began_at + limit - time.monotonic() if limit and self._began_at else float("inf")

    def _stop_if_due(self) -> None:
        cut_short = self._slot.cut_short(self._terms.is_first)
        if cut_short and cut_short.state != "preempted":
            self._begin_to_stop(cut_short)
        elif self._seconds_left() <= 0:
            cause = f"time limit of {format_span(self._task.time_limit or 0)} reached"
            self._begin_to_stop(Outcome("failed", cause, EXIT_TIME_LIMIT))
        elif cut_short and self._stop is None and self._is_unfinished():
            self._begin_to_stop(cut_short)

    def _is_unfinished(self) -> bool:
        """Whether its command still runs, or has left work behind. A task that is done must not run again."""
        self._reap()
        return self._ended_at is None or time.monotonic() > self._ended_at + _SETTLE_SECONDS

    def _begin_to_stop(self, outcome: Outcome) -> None:
        """Any other reason overrules a preemption, which alone would run the task again."""
        if self._stop is None or self._stop.state == "preempted":
            self._stop = outcome
            self._termination = self._termination or self._slot.termination(self._terms.grace, self._terms.stop_signal)

    def _await_news(self, pause: float) -> None:
        got = signal.sigtimedwait(AWAITED, max(0.0, pause))
        if got is None or got.si_signo not in (PRUNE, STOP, signal.SIGINT, signal.SIGHUP):
            return
        self._reap()
        # One that has just ended by itself keeps its result, unless the signal came from outside and so reached it too.
        from_outside = got.si_signo != PRUNE and got.si_pid != os.getppid()
        if self._status is None or from_outside or self._members():
            self._begin_to_stop(Outcome("pruned") if got.si_signo == PRUNE else Outcome("stopped", "interrupted"))
        if self._termination and got.si_signo != PRUNE:
            if got.si_pid in self._ordered_by:  # Ctrl-C again
                self._termination.kill_at = 0.0
            self._ordered_by.add(got.si_pid)

    def _await_shutdown(self) -> None:
        """A task that has died of a TERM to every process has not failed: the worker's own is on its way."""
        signalled = shell_status(self._status or 0) in (128 + signal.SIGTERM, 128 + signal.SIGHUP)
        deadline = time.monotonic() + _SHUTDOWN_SECONDS * signalled
        while self._stop is None and (time.monotonic() < deadline or STOP in signal.sigpending()):
            self._await_news(deadline - time.monotonic())

    def _verdict(self) -> Outcome:
        if (status := self._slot.own_status()) is None:
            status = self._status or 0
            if cut_short := self._stop or self._slot.mishap(shell_status(status)):
                return cut_short
        exit_status = shell_status(status)
        complaint = self._slot.tracker.finish() if status else ""  # only a failed task's last words are its cause
        found = [each.message for each in self._slot.tracker.progress().findings if each.kind != "diverging"]
        if not status:
            return Outcome("done", "".join([*found, *self._script_faults, *self._device_warnings][:1]), 0)
        plain = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        why = next(iter([*found, *self._script_faults]), complaint if status > 0 else "")
        return Outcome("failed", f"{plain}: {why}" if why else plain, exit_status)
