"""A slot on GPUs that the lock has granted. To everyone else, the batch is one job."""

import signal
from collections.abc import Sequence

from gputop_lock.base.procfs import Process
from gputop_lock.base.text import plural
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.tasks import Outcome, Task
from gputop_lock.jobs import reports
from gputop_lock.jobs.commands import cautions
from gputop_lock.jobs.identity import pid_of
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.upkeep import JobUpkeep


class GrantedSlot(TaskSlot):
    def __init__(self, lease: Lease) -> None:
        super().__init__(lease.monitor.settings.alerts.loss_pattern)
        self._lease, self._reports = lease, reports.ReportPipe()
        self.job, self.devices = lease.job.id, tuple(gpu.label for gpu in lease.gpus)
        self.alone = lease.grant is None
        self.locks = lease.grant.descriptors if lease.grant else []
        self.variables = lease.variables | {reports.VARIABLE: self._reports.address}
        self._steward = JobUpkeep(lease, self.tracker, reports=self._reports)
        self._steward.start()

    def device_warnings(self, task: Task) -> list[str]:
        return cautions.about_devices(self.argv(task), self.environment(task), self._lease, task.cwd)

    def follow(self, pid: int) -> None:
        self._steward.command = pid_of(pid)
        self._steward.publish()

    def see(self, output: bytes) -> bool:
        self._reports.pass_on(self.tracker)  # or a task's last report could be taken for the next task's
        return super().see(output)

    def is_cancelled(self) -> bool:
        return self._steward.reason_to_stop() is not None

    def is_kept_by(self, leftovers: Sequence[Process], seconds: float) -> bool:
        hold = self._steward.hold_of(leftovers)
        return hold == "firm" or (hold == "grace" and seconds < self._lease.monitor.settings.leftover_grace)

    def own(self, descendants: list[Process]) -> list[Process]:
        return self._steward.notifier.without_own(descendants)

    def leave(self, outcomes: Sequence[Outcome]) -> None:
        self._steward.release()
        if failures := [each for each in outcomes if each.state == "failed"]:
            cause = f"{len(failures)} of {plural(len(outcomes), 'task')} failed: {failures[0].cause}"
            self._steward.conclude(failures[0].exit_status or 1, cause)
        elif outcomes:
            self._steward.conclude(-signal.SIGINT if outcomes[-1].state == "stopped" else 0)
