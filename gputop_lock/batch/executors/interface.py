"""What the engine asks of a place to run tasks."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.batch.tasks import Needs, Outcome, Task
from gputop_lock.jobs.command import Command
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.procfs import Process


class Label(NamedTuple):
    """How a run's jobs are shown to others."""

    name: str
    cmd: str


class Crew(NamedTuple):
    """The runner's workers of one kind: those for tasks with GPUs, or those for tasks without."""

    working: int  # tasks that an earlier run left count too
    jobs: Collection[str]  # the ids of those that have a seat
    alone: bool  # one of them has GPUs that no lock guards
    waiting: tuple[str, Needs] | None  # the job id and needs of the one that has no seat yet


class Choice(NamedTuple):
    needs: Needs | None  # what the one waiting worker should ask for, if there is to be one
    reason: str = ""  # why it can't start yet


class TaskTracker(Tracker):
    """Follows the tasks of a batch one after another."""

    def __init__(self, loss_pattern: str) -> None:
        super().__init__(loss_pattern, watched=True)
        self._loss_pattern = loss_pattern

    def restart(self, note: str) -> None:
        with self._guard:
            self._watcher, self._readings, self.note = LogWatcher(self._loss_pattern), 0, note
            self._first_step_at = self._stepped_at = None


class Seat:
    """A worker's leave to run tasks. As it stands here, that is on this machine and without a GPU."""

    job: str | None = None
    devices: tuple[str, ...] = ()
    alone = False
    locks: Sequence[int] = ()  # for each task to inherit

    def __init__(self, loss_pattern: str) -> None:
        self.tracker = TaskTracker(loss_pattern)

    def argv(self, task: Task) -> Sequence[str]:
        return Command.of_line(task.cmd).argv

    def environment(self, task: Task) -> dict[str, str]:
        own = {"GPULOCK_TASK": task.id, "PWD": task.cwd, "CUDA_VISIBLE_DEVICES": ""}
        inherited = {name: value for name, value in os.environ.items() if name}
        return {"PYTHONUNBUFFERED": "1"} | inherited | dict(task.env) | own

    def follow(self, pid: int) -> None:
        """A task's command has been started."""

    def see(self, output: bytes) -> bool:
        """Takes the task's new output, if any. False while the task has yet to begin."""
        if output:
            self.tracker.feed(output, 0)
        return True

    def is_cancelled(self) -> bool:
        return False

    def is_kept_by(self, leftovers: Sequence[Process], seconds: float) -> bool:
        """Whether the task goes on in processes that its command left behind, `seconds` after the command ended."""
        return any(each.session == os.getsid(0) for each in leftovers)

    def own(self, descendants: list[Process]) -> list[Process]:
        """Those of the worker's descendants that are the task's."""
        return descendants

    def doubt(self, status: int) -> str:
        """Why the task has failed, if the command's status does not tell."""
        return ""

    def leave(self, outcomes: Sequence[Outcome]) -> None:
        """The batch is over."""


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

    def seat(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> Seat:
        """In a worker. Blocks until tasks with these needs may run."""
        ...
