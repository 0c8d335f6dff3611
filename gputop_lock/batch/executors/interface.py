"""What the engine asks of a place to run tasks."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.tasks import Needs
from gputop_lock.model import Reason


class Label(NamedTuple):
    """How a run's jobs are shown to others."""

    name: str
    cmd: str


class Pool(NamedTuple):
    """The runner's workers of one kind: those for tasks with GPUs, or those for tasks without."""

    working: int  # tasks that an earlier run left count too
    jobs: Collection[str]  # the ids of those that have a slot
    alone: bool  # one of them has GPUs that no lock guards
    waiting: tuple[str, Needs] | None  # the job id and needs of the one that has no slot yet
    in_all: int = 0  # the tasks that are out, and the other kind's waiting worker


class Choice(NamedTuple):
    needs: Needs | None  # what the one waiting worker should ask for, if there is to be one
    reason: Reason = ()  # why it can't start yet
    held_up: str = ""  # the same in words, where it is not this server's queue


class Executor(Protocol):
    batch_size: int

    def describe(self) -> dict[str, Any]:
        """The `runtime` of a report."""
        ...

    def obstacle(self, needs: Needs) -> str:
        """Why such a task could never run; empty if it could."""
        ...

    def at_work(self, state_folder: str) -> AbstractContextManager[None]:
        """Surrounds a run: the calls below are made only inside it."""
        ...

    def accepted(self) -> None:
        """A cluster has taken a task."""
        ...

    def deferred(self, cause: str, submitted: int) -> str:
        """A cluster has turned a task away, beside `submitted` others. Returns a line for the user, if that is news."""
        ...

    def choose(self, wanted: Sequence[Needs], pool: Pool) -> Choice:
        """`wanted` are the needs of the ready tasks, the most pressing first."""
        ...

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        """In a worker. Blocks until tasks with these needs may run."""
        ...
