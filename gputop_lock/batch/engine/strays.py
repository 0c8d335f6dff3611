"""Follows the running tasks that an earlier runner started, or whose worker has been killed."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.procfs import Process
from gputop_lock.batch.journal import Journal, outcome_in, worker_in
from gputop_lock.batch.state import is_running
from gputop_lock.batch.tasks import Outcome, Task
from gputop_lock.jobs import process_tree


class _Stray(NamedTuple):
    task: Task
    worker: Process | None
    otherwise: Outcome | None  # what it comes to if it ends without a record

    @property
    def has_worker(self) -> bool:
        return self.worker is not None and procfs.start_of(self.worker.pid) == self.worker.started


class Strays:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._strays: dict[str, _Stray] = {}

    @property
    def tasks(self) -> list[Task]:
        return [stray.task for stray in self._strays.values()]

    def adopt(self, task: Task, otherwise: Outcome | None = None) -> None:
        self._strays[task.id] = _Stray(task, worker_in(self._journal.last_of(task)), otherwise)

    def ended(self) -> Iterator[tuple[Task, Outcome | None]]:
        """None for one that has to run again."""
        for name, stray in list(self._strays.items()):
            if not (stray.has_worker or is_running(stray.task.log)):  # its log may have been deleted
                del self._strays[name]
                yield stray.task, outcome_in(self._journal.last_of(stray.task), stray.task) or stray.otherwise

    def order(self, task_id: str, number: int) -> None:
        if (stray := self._strays.get(task_id)) and stray.worker:
            process_tree.send([stray.worker], number)

    def abandon_unreachable(self) -> list[str]:
        """The ids of those that have no worker here to stop them."""
        names = [name for name, stray in self._strays.items() if not stray.has_worker and is_running(stray.task.log)]
        for name in names:
            del self._strays[name]
        return names
