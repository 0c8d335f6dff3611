"""Keeps workers at work until nothing is left to run."""

import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from gputop_lock.base.text import plural
from gputop_lock.batch.engine.attempt import PRUNE, STOP
from gputop_lock.batch.engine.display import Display
from gputop_lock.batch.engine.strays import Strays
from gputop_lock.batch.engine.work import Work
from gputop_lock.batch.engine.worker import Accepted, Assignment, Leaving, Site, SlotReady, start_worker
from gputop_lock.batch.executors.interface import Choice, Pool
from gputop_lock.batch.outlook import Durations, Outlook, has_overrun
from gputop_lock.batch.shared_outlook import SharedOutlook
from gputop_lock.batch.tasks import Batch, Needs, Outcome, Task
from gputop_lock.errors import EXIT_TIME_LIMIT, GpulockError
from gputop_lock.locks.tickets import new_id
from gputop_lock.render.batch_progress import Standing, seconds_left
from gputop_lock.render.reasons import in_words

_TICK_SECONDS = 0.1
_LOOK_SECONDS = 1.0  # others' jobs end without a word to us
_LOST = Outcome("failed", "its worker was killed, and its exit status is lost")


class Ending(NamedTuple):
    batches: list[Batch]
    signal: int | None  # that interrupted the run
    trouble: str  # why else it ended early


@dataclass
class _WorkerState:
    """A worker, as the runner knows it."""

    pid: int
    job_id: str
    needs: Needs
    slot: SlotReady | None = None
    task: Task | None = None
    since: float = 0.0
    ran: list[str] = field(default_factory=list)
    dismissed: bool = False  # it gets no further task


class Runner:
    def __init__(self, work: Work, site: Site) -> None:
        self._work, self._site = work, site
        self._workers: dict[Connection, _WorkerState] = {}
        self._strays, self._display = Strays(site.journal), Display()
        self._batches: list[Batch] = []
        self._signals: list[int] = []
        self._obeyed = 0  # of those signals
        self._trouble = self._held_up = ""
        self._wanted: Sequence[Needs] = []
        self._look_at = 0.0
        self._durations, self._outlook = Durations(), SharedOutlook()
        self._attempts: Counter[str] = Counter()  # that have ended, by task
        self._outlasted_a_grant: set[str] = set()

    def run(self) -> Ending:
        for task in self._work.left_running():
            self._strays.adopt(task)
        self._collect_strays()
        with _noting_signals(self._signals), self._site.executor.at_work(os.path.dirname(self._site.journal.path)):
            try:
                if left := len(self._strays.tasks):
                    self._display.tell(f"taking over {plural(left, self._work.noun)} that an earlier run left running")
                while self._step():
                    self._display.show(self._share_standing())
                    for connection in wait(list(self._workers), _TICK_SECONDS):
                        assert isinstance(connection, Connection)
                        self._hear(connection)
            finally:
                self._display.clear()
        return Ending(self._batches, next(iter(self._signals), None), self._trouble)

    @property
    def _closing(self) -> bool:
        return bool(self._signals or self._trouble)

    def _step(self) -> bool:
        """False once the run is over."""
        if len(self._signals) > self._obeyed:
            self._stop_everything()
        self._collect_strays()
        for task_id in self._work.hopeless():
            self._order(task_id, PRUNE)
        wanted = [] if self._closing else self._work.wanted()
        if wanted != self._wanted or time.monotonic() >= self._look_at:  # a look costs a reading of every GPU
            self._wanted = wanted
            self._adjust_workers()
            self._look_at = time.monotonic() + _LOOK_SECONDS
        return bool(self._workers or self._strays.tasks or wanted)

    def _stop_everything(self) -> None:
        self._obeyed = len(self._signals)
        for task_id in self._strays.abandon_unreachable():
            self._display.tell(f"{task_id} has no worker here to stop it, and runs on")
        running = [worker.task for worker in self._workers.values() if worker.task] + self._strays.tasks
        if running and self._obeyed == 1:
            self._display.tell(f"stopping {plural(len(running), self._work.noun)}; Ctrl-C again kills")
        for task in running:
            self._order(task.id, STOP)

    def _order(self, task_id: str, number: int) -> None:
        for worker in self._workers.values():
            if worker.task and worker.task.id == task_id:
                os.kill(worker.pid, number)
        self._strays.order(task_id, number)

    def _collect_strays(self) -> None:
        for task, outcome in self._strays.ended():
            if outcome is None or outcome.state in ("stopped", "deferred"):
                self._work.put_back(task)
            else:
                self._finish(task, outcome)
            self._look_at = 0.0

    def _adjust_workers(self) -> None:
        """Tasks with GPUs and tasks without each have at most one worker that waits for a slot."""
        self._held_up = ""
        for with_gpus in (True, False):
            wanted = [needs for needs in self._wanted if bool(needs.gpus) == with_gpus]
            workers = [worker for worker in self._workers.values() if bool(worker.needs.gpus) == with_gpus]
            waiter = next((worker for worker in workers if not worker.slot), None)
            if waiter and waiter.dismissed:
                continue
            slots = {worker.job_id: worker.slot for worker in workers if worker.slot}
            working = len(slots) + sum(bool(task.needs.gpus) == with_gpus for task in self._strays.tasks)
            alone = any(slot.alone for slot in slots.values())
            waiting = (waiter.job_id, waiter.needs) if waiter else None
            pool = Pool(working, slots.keys(), alone, waiting, self._tasks_under_way(but=waiter))
            choice = self._site.executor.choose(wanted, pool) if wanted else Choice(None)
            self._held_up = self._held_up or (in_words(choice.reason) if choice.reason else choice.held_up)
            if waiter and waiter.needs != choice.needs:
                waiter.dismissed = True
                os.kill(waiter.pid, STOP)
            elif choice.needs and not waiter:
                self._start_worker(choice.needs)

    def _tasks_under_way(self, but: _WorkerState | None = None) -> int:
        """Counts the tasks that workers have, or are about to get."""
        workers = (
            worker for worker in self._workers.values() if worker is not but and (worker.task or not worker.slot)
        )
        return sum(1 for _ in workers) + len(self._strays.tasks)

    def _start_worker(self, needs: Needs) -> None:
        job_id = new_id()
        try:
            pid, connection = start_worker(self._site, self._outlook, needs, job_id, self._workers)
        except OSError as error:
            self._start_no_more(f"can't start a worker: {error.strerror}")
        else:
            self._workers[connection] = _WorkerState(pid, job_id, needs)

    def _start_no_more(self, trouble: str) -> None:
        if not self._closing:
            self._trouble = trouble
            self._display.tell(f"{trouble}; no further {self._work.noun} will start")

    def _hear(self, connection: Connection) -> None:
        worker = self._workers[connection]
        try:
            news = connection.recv()
        except (EOFError, OSError):
            return self._reap(connection)
        if isinstance(news, Leaving):
            return self._note_leaving(worker, news)
        if isinstance(news, Accepted):
            self._look_at = 0.0
            return self._site.executor.accepted()
        if isinstance(news, SlotReady):
            worker.slot, self._look_at = news, 0.0
        elif worker.task:
            self._account(worker, worker.task, news)
        with suppress(OSError):
            connection.send(self._assign(worker))
        return None

    def _account(self, worker: _WorkerState, task: Task, outcome: Outcome) -> None:
        worker.task = None
        if outcome.state == "deferred":
            worker.dismissed = True
            self._work.put_back(task)
            self._display.tell(self._site.executor.deferred(outcome.cause, self._tasks_under_way()))
            return
        if not worker.ran and worker.slot:
            self._batches.append(Batch(worker.needs, worker.ran, worker.slot.job, worker.slot.devices))
        worker.ran.append(task.id)
        if outcome.state == "stopped":
            self._work.put_back(task)
            self._start_no_more(f"{task.id} was {outcome.cause}")
        else:
            if outcome.state == "preempted":
                worker.dismissed = True
            else:
                self._durations = self._durations.plus(time.monotonic() - worker.since)
            self._finish(task, outcome)

    def _finish(self, task: Task, outcome: Outcome) -> None:
        self._attempts[task.id] += 1
        if outcome.state == "preempted":
            if outcome.exit_status == EXIT_TIME_LIMIT:
                self._outlasted_a_grant.add(task.id)
            self._work.preempted(task)
            self._display.tell(f"{task.id} was {outcome.cause}, and will run again")
            return
        try:
            self._display.tell(self._work.finished(task, outcome))
        except GpulockError as error:
            self._start_no_more(str(error))

    def _assign(self, worker: _WorkerState) -> Assignment | None:
        if not (self._closing or worker.dismissed or len(worker.ran) >= self._site.executor.batch_size):
            try:
                worker.task, worker.since = self._work.take(worker.needs), time.monotonic()
            except GpulockError as error:
                self._start_no_more(str(error))
        if worker.task is None:
            return None
        standing, name = self._share_standing(), worker.task.id
        note = f"{self._work.noun} {standing.over + standing.running:,} of {standing.total:,}: {name}"
        return Assignment(worker.task, note, self._attempts[name] + 1, name in self._outlasted_a_grant)

    def _note_leaving(self, worker: _WorkerState, leaving: Leaving) -> None:
        if worker.task and leaving.taken:
            self._strays.adopt(worker.task)
            self._display.tell(f"waiting for {worker.task.id}, which an earlier run left running")
        elif worker.task:
            self._work.put_back(worker.task)
        if leaving.trouble or not (worker.slot or worker.dismissed):
            self._start_no_more(leaving.trouble or f"{worker.job_id} was interrupted")
        worker.task, worker.dismissed = None, True

    def _reap(self, connection: Connection) -> None:
        worker, self._look_at = self._workers.pop(connection), 0.0
        connection.close()
        with suppress(ChildProcessError):
            os.waitpid(worker.pid, 0)
        if worker.task:
            self._strays.adopt(worker.task, _LOST)
        elif not (worker.slot or worker.dismissed):
            self._start_no_more(f"the worker of {worker.job_id} was killed")

    def _share_standing(self) -> Standing:
        """Tells the workers how far the run has come, and gives that for the display."""
        total, over, failed = self._work.count()
        now = time.monotonic()
        ages = [now - worker.since for worker in self._workers.values() if worker.task] + [0.0] * len(
            self._strays.tasks
        )
        mean, usual = self._durations.mean, self._durations.usual
        left = None if mean is None else seconds_left(total - over, ages, mean)
        is_sound = usual is not None and not any(has_overrun(age, usual) for age in ages)
        ends_at = round(time.time() + left) if is_sound and left is not None else None
        self._outlook.write(Outlook(over, failed, total, len(ages), usual, ends_at))
        return Standing(self._work.noun, total, over, failed, len(ages), left, self._held_up)


@contextmanager
def _noting_signals(noted: list[int]) -> Iterator[None]:
    """Notes signals, to be acted on between steps, so that no record is left half written."""
    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, lambda got, _frame: noted.append(got))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
