"""Gives the caller's first stored jobs their fronts, and shows the others to colleagues.

It never holds a GPU and keeps nothing that is not in the store, so it can be killed at any moment.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Hashable
from contextlib import suppress
from math import inf

from gputop_lock.base import procfs
from gputop_lock.base.failures import log_failure, surviving
from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import GpulockError
from gputop_lock.jobs import logs, process_tree
from gputop_lock.jobs.cancelled_by import cause_of_cancel
from gputop_lock.locks.board import Board
from gputop_lock.locks.stored_index import OwnedIndex, encode_index
from gputop_lock.model import Job
from gputop_lock.scheduling.likeness import shape_of
from gputop_lock.stored import link
from gputop_lock.stored.backlog import Backlog
from gputop_lock.stored.choice import most_without_gpus, out_of_turn, split_for_index, to_wait_in_line
from gputop_lock.stored.endings import end_waiting, has_front
from gputop_lock.stored.fronts import StartedFront
from gputop_lock.stored.openings import Openings
from gputop_lock.stored.recipe import decode_recipe
from gputop_lock.stored.roots_orders import cancelled_by_root
from gputop_lock.stored.store import DAMAGED, Store

_TICK_SECONDS = 1.0
_ANSWER_SECONDS = 5.0  # after which the next front starts all the same
_TRIAL_SECONDS = 5.0  # for which a front that is not among the first may try to start
_LEAVING_SECONDS = 4.0  # for which later jobs wait for a dismissed front to go
_MAX_MESSAGE_BYTES = 1 << 20


class _Dispatcher:
    def __init__(self, store: Store, lock: int, listener: socket.socket) -> None:
        self._store, self._lock, self._listener = store, lock, listener
        self._board = Board(store.folders)
        self._backlog, self._openings = Backlog(store, self._board), Openings(_settings(), store.folders)
        self._index, self._is_published = OwnedIndex(store.folders.jobs, store.key), False
        self._fronts: dict[str, float] = {}  # the waiting jobs that have one, and since when
        self._starting: dict[StartedFront, float] = {}  # those that have yet to answer
        self._dismissed: dict[str, float] = {}  # the jobs whose fronts have been told to leave, and when
        self._children: list[subprocess.Popen[bytes]] = []
        self._callers: list[socket.socket] = []
        self._blocked: set[Hashable] = set()  # the shapes whose fronts keep no GPU
        self._due: list[str] = []  # without a front, and free to start
        self._ticked_at, self._has_to_go = -inf, False
        self.was_replaced = False  # a caller starts the next one

    def run(self) -> None:
        self._backlog.look_for_changes()
        self._find_fronts(self._backlog.waiting.keys() & logs.logged_ids())
        while self._backlog.waiting and not self._has_to_go:
            if time.monotonic() >= self._ticked_at + _TICK_SECONDS:
                self._tick()
            if self._backlog.reorder() or not self._is_published:
                self._publish()
            self._find_fronts(set(self._fronts))
            in_line = to_wait_in_line(self._backlog.ordered, self._blocked)
            wanted = [*in_line, *self._due, *self._backlog.overdue[:1], *self._without_gpus()]
            self._dismiss_fronts(in_line, wanted)
            self._answer_callers()
            self._start_a_front([job_id for job_id in wanted if job_id in self._backlog.ready_since])
            if self._backlog.waiting:
                self._listen()
        if not self._has_to_go:
            self._index.remove()
        self._answer_callers()

    def _tick(self) -> None:
        self._ticked_at, folders = time.monotonic(), self._store.folders
        self._children = [child for child in self._children if child.poll() is None]
        self._has_to_go |= not os.fstat(self._lock).st_nlink  # its folder was deleted, and another may have started
        if not (os.path.exists(sys.executable) and os.path.exists(__file__)):  # uninstalled, so it can start no front
            self._has_to_go = self.was_replaced = True
        self._backlog.look_for_changes()
        listing = folders.jobs.names()
        for entry in filter(None, map(self._backlog.waiting.get, cancelled_by_root(folders, listing))):
            end_waiting(self._store, entry, "cancelled", f"{cause_of_cancel(folders, entry.job)} while waiting")
            self._backlog.refresh([entry.job.id])
        self._is_published &= not self._index.vanished
        self._index.touch()
        own = [each.job for each in self._board.leading(1) if each.job.id in self._fronts] if self._fronts else []
        waiting = self._backlog.waiting
        self._blocked = {shape_of(waiting[job.id].job) for job in own if job.blocked and job.id in waiting}
        if self._backlog.ready_since.keys() - self._fronts.keys():
            with surviving("looking for room for stored jobs"):
                self._due = self._openings.due(listing)

    def _find_fronts(self, ids: set[str]) -> None:
        for job_id in ids:
            if job_id in self._backlog.waiting and (has_front(job_id) or self._has_lost_its_log(job_id)):
                self._fronts.setdefault(job_id, time.monotonic())
            else:
                self._fronts.pop(job_id, None)
                self._dismissed.pop(job_id, None)

    def _has_lost_its_log(self, job_id: str) -> bool:
        """Whether its front still waits, though its user has deleted the files that tell so."""
        return job_id in self._fronts and any(job.id == job_id for job in self._ticketed())

    def _publish(self) -> None:
        """Publishes the index for colleagues. On a full disk jobs are started all the same."""
        self._is_published = False
        self._openings.look_again()
        with suppress(OSError, GpulockError):
            if self._index.vanished:
                self._store.folders.prepare()
            self._index.publish(encode_index(*split_for_index(self._backlog.ordered)))
            self._is_published = True

    def _answer_callers(self) -> None:
        while self._callers:
            with self._callers.pop() as caller, suppress(OSError):
                caller.send(b"\n", socket.MSG_NOSIGNAL)

    def _dismiss_fronts(self, in_line: list[str], wanted: list[str]) -> None:
        """Dismisses the fronts that are no longer wanted, or have to join the queue again behind an earlier job."""
        backlog, now = self._backlog, time.monotonic()
        first = [backlog.waiting[job_id].job for job_id in in_line]
        unwanted = [each for each, since in self._fronts.items() if each not in wanted and now > since + _TRIAL_SECONDS]
        for job_id in (*unwanted, *out_of_turn(first, self._ticketed(), self._fronts)):
            # Again after a while, since a front that is slow to start misses the first.
            entry, is_told = backlog.waiting.get(job_id), now < self._dismissed.get(job_id, -inf) + _TRIAL_SECONDS
            if entry and not is_told and job_id not in backlog.overdue:
                with suppress(OSError):
                    self._store.note(job_id, dismissals=entry.dismissals + 1)
                    backlog.waiting[job_id] = entry._replace(dismissals=entry.dismissals + 1)
                    self._dismissed[job_id] = now

    def _ticketed(self) -> list[Job]:
        """The waiting jobs that have tickets, in the order of those."""
        waiting, files = self._backlog.waiting, tuple(f"-{job_id}.json" for job_id in self._fronts)
        tickets = (self._board.waiter(name) for name in self._store.folders.waiting.names() if name.endswith(files))
        own = (each.job for each in tickets if each and each.job.uid == os.geteuid() and each.job.id in waiting)
        return [waiting[job.id].job for job in sorted(own, key=lambda job: job.turn)]

    def _leaving(self) -> list[str]:
        return [job_id for job_id, at in self._dismissed.items() if time.monotonic() < at + _LEAVING_SECONDS]

    def _start_a_front(self, wanted: list[str]) -> None:
        """Starts the next wanted front: one at a time, so that their tickets are in order."""
        if all(time.monotonic() > since + _ANSWER_SECONDS for since in self._starting.values()):
            for job_id in wanted:
                if job_id in self._leaving() or (job_id not in self._fronts and self._start_front(job_id)):
                    break

    def _without_gpus(self) -> list[str]:
        backlog = self._backlog
        if not any(job.delay for job in backlog.ordered[-1:]):  # each such job has one
            return []
        room = most_without_gpus() - sum(not entry.job.count for entry in backlog.started.values())
        return [job.id for job in backlog.ordered if not job.count and job.id in backlog.ready_since][: max(0, room)]

    def _start_front(self, job_id: str) -> bool:
        """Starts a job's front, or notes why it can't. False if it has one already."""
        try:
            if logs.front_of(job_id) or (log := logs.take_log(job_id)) is None:
                self._fronts[job_id] = time.monotonic()
                return False
            try:
                environment = dict(decode_recipe(self._store.recipe(job_id)).spec.environment)
                front = StartedFront(job_id, log, environment, self._backlog.ready_since[job_id])
            finally:
                os.close(log)
        except (OSError, GpulockError) as error:
            self._backlog.note_trouble(job_id, describe(error) if isinstance(error, OSError) else str(error))
            return True
        except (ValueError, KeyError, TypeError):
            end_waiting(self._store, self._backlog.waiting[job_id], "failed", DAMAGED)
            self._backlog.refresh([job_id])
            return True
        self._fronts[job_id] = self._starting[front] = time.monotonic()
        self._children.append(front.process)
        return True

    def _listen(self) -> None:
        pause = min(self._ticked_at + _TICK_SECONDS - time.monotonic(), self._backlog.seconds_until_stale())
        pause = min(pause, 0.05) if self._leaving() else pause
        sources: list[socket.socket | StartedFront] = [self._listener, *self._starting]
        for source in select.select(sources, [], [], max(0.0, pause))[0]:
            if isinstance(source, StartedFront):
                self._hear_front(source)
            else:
                self._hear_callers()

    def _hear_front(self, front: StartedFront) -> None:
        del self._starting[front]
        answer, job_id = front.answer(), front.job_id
        self._backlog.refresh([job_id])
        entry = self._backlog.waiting.get(job_id)
        # Without a rest, a front that leaves in silence each time would be started again and again.
        if answer.flag("trouble") or (not answer and entry and not entry.conditions.held):
            self._backlog.note_trouble(job_id, answer.text("message", 200) or front.death())
            self._fronts.pop(job_id, None)
            self._dismissed.pop(job_id, None)
        else:
            self._backlog.note_success(job_id)
        if job_id not in self._backlog.waiting and job_id in self._due:  # the next may fit too
            self._ticked_at = -inf

    def _hear_callers(self) -> None:
        while select.select([self._listener], [], [], 0)[0] and len(self._callers) < 64:
            caller = self._listener.accept()[0]
            self._callers.append(caller)
            caller.settimeout(0.5)
            with suppress(OSError), caller.makefile("rb") as stream:
                ids = stream.read(_MAX_MESSAGE_BYTES).decode(errors="replace").split()
                if link.QUIT in ids:
                    self._has_to_go = self.was_replaced = True
                self._backlog.refresh(ids)
                self._find_fronts(set(ids))


def _settings() -> Settings:
    """Each job reads its own, so a typo in them need not stop the queue."""
    try:
        return load_settings()
    except GpulockError:
        return Settings()


def main(lock: str, listener: str) -> None:
    process_tree.rename_process(procfs.DISPATCHER_NAME)
    store = Store(Folders.locate())

    def leave(_number: int, _frame: object) -> None:
        link.note_dispatcher(store, was_told_to_go=True)
        os._exit(0)

    # Its fronts inherit these, and it has them from whichever command happened to start it.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
        signal.signal(number, leave if number in (signal.SIGTERM, signal.SIGHUP) else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        with socket.socket(fileno=int(listener)) as listening:
            dispatcher = _Dispatcher(store, int(lock), listening)
            dispatcher.run()
        os.close(int(lock))
        # A job may have come since its last look. A file that it can't read would start one dispatcher after another.
        if not dispatcher.was_replaced and any(map(store.read, store.ids("waiting"))):
            link.ring(store, patient=False)
    except Exception as error:
        log_failure("dispatching stored jobs", error)
    os._exit(0)
