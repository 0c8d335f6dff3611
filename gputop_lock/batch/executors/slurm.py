"""Runs each task as a Slurm job, through one `srun`. Slurm allocates the GPUs, so the local lock stays out."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.batch.executors.interface import Choice, Crew
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.tasks import OWN_LINE, Needs, Task
from gputop_lock.errors import UsageError
from gputop_lock.jobs.commands.shell_lines import with_functions

_PATIENCE_SECONDS = 120
_TAIL_BYTES = 1 << 16
# Runs on the node. srun's own status won't do: a task that answers scancel's TERM with `exit 0` would pass for done.
_ON_THE_NODE = f"""
echo "{OWN_LINE}Slurm job $SLURM_JOB_ID began on $SLURMD_NODENAME"
trap 'stopped=1' TERM INT
stopped=; bash -c "$1"; status=$?
[ -z "$stopped" ] || exit 143
printf '\\n{OWN_LINE}Slurm job %s ended with status %s\\n' "$SLURM_JOB_ID" $status
exit $status
"""
_ENDED = re.compile(rf"{OWN_LINE}Slurm job \d+ ended with status".encode())
_CANCELLED = re.compile(rb"\*\*\* ((?:STEP|JOB) \S+ ON \S+ CANCELLED AT .*) \*\*\*")
_FROM_SLURM = re.compile(rb"^(?:srun|slurmstepd[\w.-]*): (?:error: )?(.*)", re.MULTILINE)
# Would send the task's output, and with it the proof of its end, past the log; or would run no task at all.
_RESERVED = re.compile(r"-[oeD].*|--(output|error|chdir|pty|test-only|multi-prog|async)(=.*)?")


class SlurmExecutor:
    batch_size = 1

    def __init__(self, options: Sequence[str], name: str, parallel: int, loss_pattern: str) -> None:
        if not (srun := shutil.which("srun")):
            raise UsageError("--slurm needs srun, which is not on the PATH: run this on the cluster's login node")
        if taken := next(filter(_RESERVED.fullmatch, options), None):
            raise UsageError(f"srun's {clean(taken, 40)} can't be used: gpulock runs each task and keeps its log")
        self._srun, self._options, self._name = os.path.abspath(srun), list(options), name
        self._parallel, self._loss_pattern = parallel, loss_pattern
        self._obstacles: dict[object, str] = {}

    def describe(self) -> dict[str, Any]:
        options = [mask_line(option) for option in self._options]
        return {"executor": "slurm", "srun_options": options, "max_batch_size": 1, "parallel": self._parallel}

    def obstacle(self, needs: Needs) -> str:
        if needs.gpus == "all":
            return "on Slurm, gpus must be a number"
        if needs.gpus not in self._obstacles:
            self._obstacles[needs.gpus] = self._refusal(needs)
        return self._obstacles[needs.gpus]

    def _refusal(self, needs: Needs) -> str:
        try:
            asked = subprocess.run(
                [*self.srun(needs, "--test-only"), "true"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"Slurm gave no answer in {_PATIENCE_SECONDS} s"
        said = "; ".join(asked.stderr.decode(errors="replace").strip().splitlines())
        return clean(f"Slurm refuses it: {said}") if asked.returncode else ""

    def srun(self, needs: Needs, *more: str) -> list[str]:
        """The site's options come last, where they override."""
        own = ["--nodes=1", "--ntasks=1", "--export=ALL", *([f"--gres=gpu:{needs.gpus}"] if needs.gpus else [])]
        if "SLURM_JOB_ID" in os.environ:  # inside an allocation, a step would take all of its CPUs
            own.append("--exact")
        return [self._srun, *own, *more, *self._options]

    def choose(self, wanted: Sequence[Needs], crew: Crew) -> Choice:
        if crew.waiting and crew.waiting[1] in wanted:
            return Choice(crew.waiting[1])
        return Choice(wanted[0] if crew.working < self._parallel else None)

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        return _SlurmSlot(self, self._name, self._loss_pattern)


class _SlurmSlot(TaskSlot):
    def __init__(self, executor: SlurmExecutor, name: str, loss_pattern: str) -> None:
        super().__init__(loss_pattern)
        self._executor, self._name, self._tail = executor, name, b""

    def argv(self, task: Task) -> Sequence[str]:
        options = ["--job-name=" + re.sub(r"\s", "_", f"{self._name}:{task.id}"), f"--chdir={task.cwd}"]
        if task.time_limit:
            options.append(f"--time={math.ceil(task.time_limit / 60)}")
        line = with_functions(task.cmd)
        return [*self._executor.srun(task.needs, *options), "/bin/sh", "-c", _ON_THE_NODE, "sh", line]

    def environment(self, task: Task) -> dict[str, str]:
        environment = super().environment(task)
        del environment["CUDA_VISIBLE_DEVICES"]  # Slurm sets it on the node
        return environment

    def see(self, output: bytes) -> bool:
        self._tail = (self._tail + output)[-_TAIL_BYTES:]
        super().see(_FROM_SLURM.sub(b"", output))
        return OWN_LINE.encode() in self._tail or len(self._tail) == _TAIL_BYTES

    def doubt(self, status: int) -> str:
        cancelled = _CANCELLED.findall(self._tail)
        if _ENDED.search(self._tail) and not cancelled:
            return ""
        said = cancelled or _FROM_SLURM.findall(self._tail)[-2:] or [b"srun ended with %d" % status]
        return clean(f"the Slurm job was cancelled or lost: {b'; '.join(said).decode(errors='replace')}")
