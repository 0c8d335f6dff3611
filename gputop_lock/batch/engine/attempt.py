"""One attempt at one task, from its start until the last of its processes has gone."""

import fcntl
import os
import signal
import time
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.files import describe, try_lock
from gputop_lock.base.procfs import Process
from gputop_lock.base.text import clean
from gputop_lock.base.threads import AWAITED
from gputop_lock.base.units import format_span
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.tasks import OWN_LINE, Outcome, Task
from gputop_lock.errors import EXIT_TIME_LIMIT, shell_status
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.commands.command import FIRST_LOCK_DESCRIPTOR

# A worker takes its orders as signals, so that a later runner can give them too.
STOP, PRUNE = signal.SIGTERM, signal.SIGUSR2
_TICK_SECONDS = 0.25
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


class Attempt:
    """The signals in AWAITED must be blocked, and this process must adopt orphans."""

    def __init__(self, task: Task, slot: TaskSlot, log: int, kill_grace: float) -> None:
        self._task, self._slot, self._log, self._kill_grace = task, slot, log, kill_grace
        self._status: int | None = None  # negative for a signal
        self._stop: Outcome | None = None
        self._began_at: float | None = None
        self._ended_at = self._kill_at = float("inf")
        self._earlier = procfs.descendants(os.getpid())  # daemons that earlier tasks of the batch left

    def run(self) -> Outcome:
        try:
            if os.fstat(self._log).st_size:
                os.write(self._log, f"\n{OWN_LINE}another attempt, {time.strftime('%F %T')}\n".encode())
            self._script_faults = self._slot.script_faults(self._task)
            self._device_warnings = self._slot.device_warnings(self._task)
            for warning in (*self._script_faults, *self._device_warnings):
                os.write(self._log, f"{OWN_LINE}warning: {warning}\n".encode(errors="replace"))
            self._read_to = os.fstat(self._log).st_size
            self._pid = self._spawn()
        except OSError as error:
            return Outcome("failed", clean(f"can't start: {describe(error)}"))
        self._slot.follow(self._pid)
        while self._goes_on():
            self._stop_if_due()
            self._await_news()
        ended = time.time()
        started = None if self._began_at is None else ended - (time.monotonic() - self._began_at)
        return self._verdict()._replace(started=started, ended=ended, loss=self._slot.tracker.progress().loss)

    def _spawn(self) -> int:
        """In a process group of its own, or a script's `kill 0` would be an order to the worker."""
        locks = enumerate((self._log, *self._slot.locks), FIRST_LOCK_DESCRIPTOR)
        targets = [(1, self._log), (2, self._log), *locks]
        argv = list(self._slot.argv(self._task))
        os.chdir(self._task.cwd)
        return os.posix_spawn(
            argv[0],
            argv,
            self._slot.environment(self._task),
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in targets],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
        )

    def _goes_on(self) -> bool:
        has_children = self._reap()
        self._read_output()
        if self._status is None:
            return True
        # A process that forks and exits can slip through one listing.
        leftovers = (self._members() or self._members()) if has_children else []
        if leftovers and (self._stop or self._slot.is_kept_by(leftovers, time.monotonic() - self._ended_at)):
            return True
        self._read_output()
        return False

    def _reap(self) -> bool:
        status, has_children = process_tree.reap(self._pid)
        if status is not None:
            self._status, self._ended_at = status, time.monotonic()
        return has_children

    def _members(self) -> list[Process]:
        earlier = {each.pid for daemon in self._earlier for each in (daemon, *procfs.descendants(daemon.pid))}
        return [each for each in self._slot.own(procfs.descendants(os.getpid())) if each.pid not in earlier]

    def _read_output(self) -> None:
        with suppress(Exception):  # a task never dies of a fault in reading its output
            size = os.fstat(self._log).st_size
            start = max(min(self._read_to, size), size - _MOST_READ_BYTES)
            self._read_to = size
            if self._slot.see(os.pread(self._log, size - start, start)) and self._began_at is None:
                self._began_at = time.monotonic()

    def _seconds_left(self) -> float:
        limit = self._task.time_limit
        return self._began_at + limit - time.monotonic() if limit and self._began_at else float("inf")

    def _stop_if_due(self) -> None:
        if self._stop:
            if time.monotonic() >= self._kill_at:
                process_tree.send(self._members(), signal.SIGKILL)
        elif self._slot.is_cancelled():
            self._begin_to_stop(Outcome("stopped", "cancelled"))
        elif self._seconds_left() <= 0:
            cause = f"time limit of {format_span(self._task.time_limit or 0)} reached"
            self._begin_to_stop(Outcome("failed", cause, EXIT_TIME_LIMIT))

    def _begin_to_stop(self, outcome: Outcome) -> None:
        if self._stop is None:
            self._stop, self._kill_at = outcome, time.monotonic() + self._kill_grace
            process_tree.send(self._members(), signal.SIGTERM)
        elif outcome.state == "stopped":  # told again
            self._kill_at = 0.0

    def _await_news(self) -> None:
        pause = 0.05 if self._stop or self._status is not None else min(_TICK_SECONDS, self._seconds_left())
        got = signal.sigtimedwait(AWAITED, max(0.0, pause))
        if got is None or got.si_signo not in (PRUNE, STOP, signal.SIGINT, signal.SIGHUP):
            return
        if self._reap() or self._status is None:  # one that has just ended by itself keeps its result
            self._begin_to_stop(Outcome("pruned") if got.si_signo == PRUNE else Outcome("stopped", "interrupted"))

    def _verdict(self) -> Outcome:
        if self._stop:
            return self._stop
        status = self._status or 0
        exit_status = shell_status(status)
        if doubt := self._slot.doubt(exit_status):
            return Outcome("failed", doubt, exit_status or None)
        if status:  # only a failed task's last words are taken for its cause
            self._slot.tracker.finish()
        found = [each.message for each in self._slot.tracker.progress().findings if each.kind != "diverging"]
        if not status:
            return Outcome("done", "".join([*found, *self._script_faults, *self._device_warnings][:1]), 0)
        plain = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        return Outcome("failed", ": ".join([plain, *[*found, *self._script_faults][:1]]), exit_status)
