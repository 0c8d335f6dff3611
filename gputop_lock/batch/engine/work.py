"""What the runner asks of a manifest or a sweep."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from gputop_lock.batch.tasks import Needs, Outcome, Task


class Count(NamedTuple):
    total: int
    over: int  # done, failed, pruned or blocked, in this run or an earlier one
    failed: int


class Work(Protocol):
    noun: str  # "task" or "trial"

    def left_running(self) -> Iterable[Task]:
        """Those that an earlier run started and has no end for. They count as taken."""
        ...

    def wanted(self) -> Sequence[Needs]:
        """The distinct needs of the ready tasks, the most pressing first."""
        ...

    def take(self, needs: Needs) -> Task | None: ...

    def put_back(self, task: Task) -> None:
        """It was taken, and has yet to run."""
        ...

    def preempted(self, task: Task) -> None:
        """It has lost its GPUs, and is to go on from whatever it has saved."""
        ...

    def finished(self, task: Task, outcome: Outcome) -> str:
        """Returns a line for the user, if there is anything to tell."""
        ...

    def hopeless(self) -> Iterable[str]:
        """The ids of running tasks that are not worth finishing, each once."""
        ...

    def count(self) -> Count: ...
