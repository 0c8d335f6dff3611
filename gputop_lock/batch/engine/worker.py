"""A process that gets one slot and runs a batch in it. It asks the runner for each task, and outlives its death."""

import gc
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from gputop_lock.base.failures import log_failure
from gputop_lock.base.files import describe, unlock
from gputop_lock.base.text import clean
from gputop_lock.base.threads import AWAITED
from gputop_lock.batch.engine.attempt import STOP, Attempt, Terms, open_log
from gputop_lock.batch.executors.interface import Executor
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.journal import Journal
from gputop_lock.batch.shared_outlook import SharedOutlook
from gputop_lock.batch.tasks import Needs, Outcome, Task
from gputop_lock.errors import GpulockError
from gputop_lock.jobs import process_tree
from gputop_lock.locks.queue import CancelledError

_ANSWER_SECONDS = 10.0  # a runner under Ctrl-Z must not keep idle GPUs


class Site(NamedTuple):
    """What every worker of a run has in common."""

    executor: Executor
    journal: Journal
    stop_signal: int
    grace: float


class Assignment(NamedTuple):
    """The runner's answer to `SlotReady` and to each outcome; None ends the batch."""

    task: Task
    note: str
    attempt: int
    needs_whole_grant: bool  # a grant's limit has cut it short before


class SlotReady(NamedTuple):
    job: str | None
    devices: tuple[str, ...]
    alone: bool


class Accepted(NamedTuple):
    """A cluster has taken the worker's task. It needs no answer."""


class Leaving(NamedTuple):
    """A worker's last message. A task that it was given and has not answered for was not started by it."""

    trouble: str = ""  # why the run can't go on
    taken: bool = False  # that task is still running from an earlier run


class _Withdrawn(BaseException):
    pass


def start_worker(
    site: Site, outlook: SharedOutlook, needs: Needs, job_id: str, others: Iterable[Connection]
) -> tuple[int, Connection]:
    ours, theirs = Pipe()
    runner = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        if pid := os.fork():
            theirs.close()
            return pid, ours
        try:
            for connection in (ours, *others):  # or their workers would never see the runner go
                connection.close()
            _Worker(site, outlook, theirs, runner).serve(needs, job_id)
        finally:
            os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Worker:
    def __init__(self, site: Site, outlook: SharedOutlook, connection: Connection, runner: int) -> None:
        self._site, self._outlook, self._connection, self._runner = site, outlook, connection, runner
        self._outcomes: list[Outcome] = []

    def serve(self, needs: Needs, job_id: str) -> None:
        gc.freeze()  # a collection would copy the runner's whole manifest, page by page
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        process_tree.adopt_orphans()
        process_tree.close_inherited([0, 1, 2, *process_tree.inherited_descriptors()])
        process_tree.rename_process("gpu-worker")
        try:
            slot = self._await_slot(needs, job_id)
            try:
                leaving = self._run_batch(slot)
            finally:
                slot.leave(self._outcomes)
        except _Withdrawn:
            leaving = Leaving()
        except CancelledError as error:
            leaving = Leaving(f"{job_id} was {error}")
        except GpulockError as error:
            leaving = Leaving(str(error))
        except Exception as error:
            if not isinstance(error, OSError):
                log_failure("running a batch", error)
            leaving = Leaving(clean(describe(error) if isinstance(error, OSError) else f"a worker failed: {error!r}"))
        self._connection.send(leaving)

    def _is_orphan(self) -> bool:
        return os.getppid() != self._runner

    def _await_slot(self, needs: Needs, job_id: str) -> TaskSlot:
        def withdraw(*_: object) -> None:
            raise _Withdrawn

        def mind_the_runner() -> None:
            if self._is_orphan():
                raise _Withdrawn

        signal.signal(STOP, withdraw)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP])
            return self._site.executor.slot(needs, job_id, mind_the_runner)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, [STOP])

    def _run_batch(self, slot: TaskSlot) -> Leaving:
        news: SlotReady | Outcome = SlotReady(slot.job, slot.devices, slot.alone)
        slot.tracker.read_outlook, site = self._outlook.read, self._site
        slot.on_accepted = self._tell_accepted
        while assignment := self._ask(news):
            task = assignment.task
            if not slot.takes_more(task, self._outcomes, assignment.needs_whole_grant):
                break
            if (log := open_log(task)) is None:
                return Leaving(taken=True)
            self._site.journal.started(task)
            if self._is_orphan():  # the next runner may have read the journal already
                break
            slot.tracker.begin_task(assignment.note, task.cmd, room=site.executor.batch_size - len(self._outcomes) - 1)
            terms = Terms(site.stop_signal, site.grace, assignment.attempt, is_first=not self._outcomes)
            news = Attempt(task, slot, log, terms).run()
            self._outcomes.append(news)
            try:
                self._site.journal.ended(task, news)
            except GpulockError:
                self._connection.send(news)  # the report, at least, will have it
                raise
            finally:
                with suppress(OSError):
                    unlock(log)  # after the record: whoever finds the log free can read how the task ended
        return Leaving()

    def _tell_accepted(self) -> None:
        with suppress(OSError):
            self._connection.send(Accepted())

    def _ask(self, news: SlotReady | Outcome) -> Assignment | None:
        with suppress(OSError, EOFError):
            self._connection.send(news)
            if self._connection.poll(_ANSWER_SECONDS):
                assignment: Assignment | None = self._connection.recv()
                return assignment
        return None
