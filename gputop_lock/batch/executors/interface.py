"""What the engine asks of a place to run tasks."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.tasks import Needs
from gputop_lock.model import Reason


class Label(NamedTuple):
    """How a run's jobs are shown to others."""

    name: str
    cmd: str


class Crew(NamedTuple):
    """The runner's workers of one kind: those for tasks with GPUs, or those for tasks without."""

    working: int  # tasks that an earlier run left count too
    jobs: Collection[str]  # the ids of those that have a slot
    alone: bool  # one of them has GPUs that no lock guards
    waiting: tuple[str, Needs] | None  # the job id and needs of the one that has no slot yet


class Choice(NamedTuple):
    needs: Needs | None  # what the one waiting worker should ask for, if there is to be one
    reason: Reason = ()  # why it can't start yet


class Executor(Protocol):
    batch_size: int

    def describe(self) -> dict[str, Any]:
        """The `runtime` of a report."""
        ...

    def obstacle(self, needs: Needs) -> str:
        """Why such a task could never run; empty if it could."""
        ...

    def choose(self, wanted: Sequence[Needs], crew: Crew) -> Choice:
        """`wanted` are the needs of the ready tasks, the most pressing first."""
        ...

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        """In a worker. Blocks until tasks with these needs may run."""
        ...
