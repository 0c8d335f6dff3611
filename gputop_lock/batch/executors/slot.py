"""How a worker starts and follows tasks in the place that it has been given."""

import os
from collections.abc import Mapping, Sequence

from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.base.procfs import Process
from gputop_lock.batch.tasks import Outcome, Task
from gputop_lock.jobs.commands import cautions, live_bars
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.tracker import Tracker


class TaskTracker(Tracker):
    """Follows the tasks of a batch one after another."""

    def __init__(self, loss_pattern: str) -> None:
        super().__init__(loss_pattern, watched=True)
        self._loss_pattern = loss_pattern

    def restart(self, note: str) -> None:
        with self._guard:
            self._watcher, self._readings, self.note = LogWatcher(self._loss_pattern), 0, note
            self._first_step_at = self._stepped_at = None


class TaskSlot:
    """A worker's leave to run tasks. As it stands here, that is on this machine and without a GPU."""

    job: str | None = None
    devices: tuple[str, ...] = ()
    alone = False
    locks: Sequence[int] = ()  # for each task to inherit
    variables: Mapping[str, str] = {"CUDA_VISIBLE_DEVICES": ""}

    def __init__(self, loss_pattern: str) -> None:
        self.tracker = TaskTracker(loss_pattern)

    def argv(self, task: Task) -> Sequence[str]:
        return Command.of_line(task.cmd).argv

    def environment(self, task: Task) -> dict[str, str]:
        own = {"GPULOCK_TASK": task.id, "PWD": task.cwd, **self.variables}
        inherited = {name: value for name, value in os.environ.items() if name}
        environment = {"PYTHONUNBUFFERED": "1"} | inherited | dict(task.env) | own
        return environment | live_bars.variables(environment)

    def script_faults(self, task: Task) -> list[str]:
        return cautions.about_scripts(Command.of_line(task.cmd).argv, task.cwd)

    def device_warnings(self, task: Task) -> list[str]:
        """Where the task may use GPUs that it was not granted."""
        return []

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
