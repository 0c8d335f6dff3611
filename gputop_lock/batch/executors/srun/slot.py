"""How a worker starts and follows one task's srun."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gputop_lock.batch.executors.slot import Stop, TaskSlot
from gputop_lock.batch.executors.srun.allocation import Allocation
from gputop_lock.batch.executors.srun.options import Option, value_of
from gputop_lock.batch.executors.srun.request import inheritable, request
from gputop_lock.batch.executors.srun.seats import Taken, kind_for, name_with_seats
from gputop_lock.batch.executors.srun.stopping import StepTermination
from gputop_lock.batch.executors.srun.submissions import Submission, Submissions
from gputop_lock.batch.executors.srun.transcript import ON_THE_NODE, Transcript, without_slurms_lines
from gputop_lock.batch.journal import this_worker
from gputop_lock.batch.tasks import Needs, Outcome, Task
from gputop_lock.jobs.commands.shell_lines import with_functions


class Srun(NamedTuple):
    """How srun is called for every task of a run."""

    program: str
    options: Sequence[Option]
    inside: Allocation | None
    overlaps: bool = False  # the steps share the allocation, and `seats` keeps them apart

    def argv(self, needs: Needs, *own: str) -> list[str]:
        return [self.program, *own, *request(int(needs.gpus), self.options, self.inside, self.overlaps)]

    def environment(self, needs: Needs, environment: Mapping[str, str]) -> dict[str, str]:
        return inheritable(environment, int(needs.gpus), is_step=self.inside is not None)


class SlurmSlot(TaskSlot):
    def __init__(self, srun: Srun, name: str, submissions: Submissions, loss_pattern: str, seats: Taken) -> None:
        super().__init__(loss_pattern)
        self._srun, self._name, self._submissions, self._seats = srun, name, submissions, seats
        self._transcript, self._mark = Transcript(), f"gpulock-{os.urandom(8).hex()}"
        self._submission: Submission | None = None

    def prepare(self, task: Task) -> None:
        options = self._srun.options
        name = value_of(options, "job-name") or self._job_name(task)
        clusters = value_of(options, "clusters") or self.environment(task).get("SLURM_CLUSTERS", "")
        submission = Submission(self._mark, name, task.log, clusters, self._srun.inside is not None, this_worker())
        self._submissions.write(submission)
        self._submission = submission

    def locks(self) -> Sequence[int]:
        return [seat.fileno() for seat in self._seats.values()]

    def argv(self, task: Task) -> Sequence[str]:
        own = [f"--job-name={self._job_name(task)}", f"--chdir={task.cwd}", f"--comment={self._mark}"]
        if task.time_limit:
            own.append(f"--time={math.ceil(task.time_limit / 60)}")
        script = ["/bin/sh", "-c", ON_THE_NODE, "sh", with_functions(task.cmd), str(task.needs.gpus)]
        if self._seats and task.needs.gpus and self._srun.inside:
            script += str(self._srun.inside.gpus), ",".join(str(position + 1) for position in self._seats)
        argv = self._srun.argv(task.needs, *own)
        if self._seats and self._submission:  # last, or the user's own name would override it
            argv.append(f"--job-name={name_with_seats(self._submission.name, kind_for(task.needs.gpus), self._seats)}")
        return [*argv, *script]

    def environment(self, task: Task) -> dict[str, str]:
        environment = self._srun.environment(task.needs, super().environment(task))
        del environment["CUDA_VISIBLE_DEVICES"]  # Slurm sets it on the node
        return environment

    def follow(self, pid: int) -> None:
        self._pid = pid

    def see(self, output: bytes) -> bool:
        transcript, was_taken = self._transcript, bool(self._transcript.job)
        transcript.feed(output)
        super().see(without_slurms_lines(output))
        if self._srun.inside is None:
            self._note(job=transcript.job)
        elif transcript.step:
            self._note(job=transcript.step.id)
        if transcript.job and not was_taken:
            self.on_accepted()
        return transcript.step is not None

    def termination(self, grace: float, stop_signal: int) -> Stop:
        clusters = self._submission.clusters if self._submission else ""
        return StepTermination(self._pid, self._transcript, clusters, grace, stop_signal)

    def own_status(self) -> int | None:
        return self._transcript.status

    def mishap(self, status: int) -> Outcome | None:
        return self._transcript.mishap(status)

    def conclude(self, outcome: Outcome) -> None:
        transcript = self._transcript
        self._note(srun_ended=True, may_run=outcome.state != "deferred" and not transcript.has_ended)

    def _job_name(self, task: Task) -> str:
        return re.sub(r"\s", "_", f"{self._name}:{task.id}")

    def _note(self, **changes: Any) -> None:
        if self._submission and (changed := self._submission._replace(**changes)) != self._submission:
            self._submission = changed
            with suppress(OSError):  # the job's comment still leads to it
                self._submissions.write(changed)
