"""How a worker starts and follows tasks in the place that it has been given."""

import os
import signal
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from gputop_lock.base.procfs import Process
from gputop_lock.base.text import plural
from gputop_lock.batch.executors.task_tracker import TaskTracker
from gputop_lock.batch.outlook import has_time_for_more
from gputop_lock.batch.tasks import Outcome, Task
from gputop_lock.jobs import conclusion, reports
from gputop_lock.jobs.commands import cautions, live_bars
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.termination import Termination
from gputop_lock.jobs.variables import JAX_FRACTIONS
from gputop_lock.jobs.verdict import gave_way_to
from gputop_lock.locks.tickets import pid_of
from gputop_lock.records.terms import TermsReader
from gputop_lock.scheduling.placement import is_wanted_back


class Stop(Protocol):
    """The stopping of one task."""

    kill_at: float

    def advance(self, found: Sequence[Process], on_gpu: Collection[int] = ()) -> bool: ...


class TaskSlot:
    """A worker's leave to run tasks. As it stands here, that is on this machine and without a GPU."""

    job: str | None = None
    devices: tuple[str, ...] = ()
    alone = False
    variables: Mapping[str, str] = {"CUDA_VISIBLE_DEVICES": ""}

    def __init__(self, loss_pattern: str) -> None:
        self.tracker = TaskTracker(loss_pattern)
        self.on_accepted: Callable[[], None] = lambda: None  # for when a cluster has taken the task

    def prepare(self, task: Task) -> None:
        """The task is about to be started."""

    def locks(self) -> Sequence[int]:
        """For each task to inherit."""
        return ()

    def argv(self, task: Task) -> Sequence[str]:
        return Command.of_line(task.cmd).argv

    def environment(self, task: Task) -> dict[str, str]:
        own = {"GPULOCK_TASK": task.id, "PWD": task.cwd, **self.variables}
        inherited = {name: value for name, value in os.environ.items() if name}
        environment = {"PYTHONUNBUFFERED": "1"} | inherited | dict(task.env)
        if not environment.keys().isdisjoint(JAX_FRACTIONS):  # the task's own choice wins
            own.pop(JAX_FRACTIONS[0], None)
        environment |= own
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

    def takes_more(self, task: Task, outcomes: Sequence[Outcome], needs_whole_grant: bool) -> bool:
        """Whether this task should start here, after those with these outcomes."""
        return True

    def cut_short(self, is_first: bool) -> Outcome | None:
        """What the present task comes to, if the slot is being taken away."""
        return None

    def on_gpu(self) -> Collection[int]:
        return ()

    def is_kept_by(self, leftovers: Sequence[Process]) -> bool:
        """Whether the task goes on, after its command has ended, in processes that it left."""
        return any(each.session == os.getsid(0) for each in leftovers)

    def own(self, descendants: list[Process]) -> list[Process]:
        """Those of the worker's descendants that are the task's."""
        return descendants

    def termination(self, grace: float, stop_signal: int) -> Stop:
        return Termination(grace, stop_signal)

    def own_status(self) -> int | None:
        """The status of a task that has ended by itself, where the process that was started only stands for it."""
        return None

    def mishap(self, status: int) -> Outcome | None:
        """What has become of the task, if that process's status does not tell."""
        return None

    def conclude(self, outcome: Outcome) -> None:
        """The task's processes on this machine have gone."""

    def leave(self, outcomes: Sequence[Outcome]) -> None:
        """The batch is over."""


class GrantedSlot(TaskSlot):
    """A slot on GPUs that the lock has granted. To everyone else, the batch is one job."""

    def __init__(self, life: Lifecycle) -> None:
        super().__init__(life.monitor.settings.alerts.loss_pattern)
        self._life, self._reports, lease = life, reports.ReportPipe(), life.lease
        self.job, self.devices = lease.job.id, tuple(gpu.label for gpu in lease.gpus)
        self.alone = lease.grant is None
        self.variables = lease.variables | {reports.VARIABLE: self._reports.address}
        life.session = os.getsid(0)
        self.tracker.seconds_left = life.seconds_left
        life.start(self.tracker, self._reports)

    def locks(self) -> Sequence[int]:
        return self._life.lease.descriptors

    def device_warnings(self, task: Task) -> list[str]:
        return cautions.about_devices(
            cautions.device_choosers(self.argv(task), task.cwd), self.environment(task), self._life
        )

    def follow(self, pid: int) -> None:
        self._life.upkeep.command = pid_of(pid)
        self._life.upkeep.publish()

    def see(self, output: bytes) -> bool:
        self._reports.pass_on(self.tracker)  # or a task's last report could be taken for the next task's
        return super().see(output)

    def takes_more(self, task: Task, outcomes: Sequence[Outcome], needs_whole_grant: bool) -> bool:
        life, limit = self._life, self._life.lease.job.time_limit
        if life.preemptor or (outcomes and is_wanted_back(life.lease.job, TermsReader(life.monitor.folders).read())):
            return False
        if not (limit and outcomes):
            return True
        if life.spec.limits.time:  # a grant with a limit of its own, which must not cut one off before its own limit
            return (task.time_limit or limit) <= life.seconds_left()
        so_far = [each.seconds or 0.0 for each in outcomes]
        return not needs_whole_grant and has_time_for_more(life.seconds_left(), limit, so_far)

    def cut_short(self, is_first: bool) -> Outcome | None:
        stop, preemptor = self._life.reason_to_stop(), self._life.preemptor
        if stop is None:
            return preemptor and Outcome("preempted", gave_way_to(preemptor))
        if stop.exit_status is None:
            return Outcome("stopped", stop.cause)
        if is_first:
            return Outcome("failed", f"{stop.cause}, the most that this server allows", stop.exit_status)
        return Outcome("preempted", f"cut short by its grant's {stop.cause.removesuffix(' reached')}", stop.exit_status)

    def on_gpu(self) -> Collection[int]:
        return self._life.upkeep.on_gpu

    def is_kept_by(self, leftovers: Sequence[Process]) -> bool:
        return self._life.is_kept_by(leftovers, last_work=False)

    def own(self, descendants: list[Process]) -> list[Process]:
        return self._life.own(descendants)

    def leave(self, outcomes: Sequence[Outcome]) -> None:
        while self._life.advance(list, main_ended=True):  # a nested job has come in since the last task ended
            time.sleep(0.1)
        if failures := [each for each in outcomes if each.state == "failed"]:
            cause = f"{len(failures)} of {plural(len(outcomes), 'task')} failed: {failures[0].cause}"
            conclusion.conclude(self._life, failures[0].exit_status or 1, cause)
        elif outcomes and outcomes[-1].state == "preempted":
            conclusion.conclude_attempt(self._life, -self._life.spec.stopping.signal, outcomes[-1].cause)
        elif outcomes:
            conclusion.conclude(self._life, -signal.SIGINT if outcomes[-1].state == "stopped" else 0)
