"""Tasks that run out of the runner's hands: an earlier runner started them, or their worker has been killed."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop_lock.batch.journal import Journal, outcome_in, worker_in
from gputop_lock.batch.state import is_running
from gputop_lock.batch.tasks import Outcome, Task
from gputop_lock.jobs import family


class _Stray(NamedTuple):
    task: Task
    otherwise: Outcome | None  # what it comes to if it ends without a record


class Strays:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._strays: dict[str, _Stray] = {}

    @property
    def tasks(self) -> list[Task]:
        return [stray.task for stray in self._strays.values()]

    def adopt(self, task: Task, otherwise: Outcome | None = None) -> None:
        self._strays[task.id] = _Stray(task, otherwise)

    def ended(self) -> Iterator[tuple[Task, Outcome | None]]:
        """None for one that has to run again."""
        for task, otherwise in list(self._strays.values()):
            if not is_running(task.log):
                del self._strays[task.id]
                outcome = outcome_in(self._journal.latest(task).get(task.id), task)
                yield task, outcome or otherwise

    def order(self, task: Task, number: int) -> bool:
        """False if it has no worker here to take the order."""
        if worker := worker_in(self._journal.latest(task).get(task.id)):
            family.send([worker], number)
        return worker is not None

    def abandon(self, task: Task) -> None:
        del self._strays[task.id]
