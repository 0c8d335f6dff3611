"""Runs each task as a Slurm job, through one `srun`. Slurm allocates the GPUs, so the local lock stays out."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean, plural
from gputop_lock.batch.executors.interface import Choice, Pool
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.executors.srun.cleaner import Cleaner
from gputop_lock.batch.executors.srun.commands import PATIENCE_SECONDS, NoAnswerError, output_of
from gputop_lock.batch.executors.srun.messages import is_verdict, passing_trouble_in
from gputop_lock.batch.executors.srun.options import read_options, value_of
from gputop_lock.batch.executors.srun.pacing import Pacing
from gputop_lock.batch.executors.srun.request import Allocation, allocation_from
from gputop_lock.batch.executors.srun.slot import SlurmSlot, Srun
from gputop_lock.batch.executors.srun.submissions import Submissions
from gputop_lock.batch.tasks import Needs
from gputop_lock.errors import UsageError
from gputop_lock.jobs.notices import say

_SHAPE = "--Format=NumNodes,NumTasks,tres-per-job:200,tres-per-node:200,tres-per-task:200"


class SlurmExecutor:
    batch_size = 1

    def __init__(self, options: Sequence[str], name: str, parallel: int, loss_pattern: str) -> None:
        if missing := next((each for each in ("srun", "squeue", "scancel") if not shutil.which(each)), None):
            raise UsageError(f"--slurm needs {missing}, which is not on the PATH: run this on the cluster's login node")
        given = read_options(options)
        job = value_of(given, "jobid") or os.environ.get("SLURM_JOB_ID")
        self._srun = Srun(os.path.abspath(shutil.which("srun") or ""), given, _allocation(job) if job else None)
        if (inside := self._srun.inside) and 0 < inside.cpus < inside.gpus:
            say(
                f"this allocation has {plural(inside.cpus, 'CPU')} for {inside.gpus} GPUs, and each running task needs "
                "its own: to use every GPU at once, allocate with --cpus-per-gpu"
            )
        self._words, self._name = list(options), name
        self._parallel, self._loss_pattern = parallel, loss_pattern
        self._obstacles: dict[object, str] = {}
        self._can_check = True
        self._pacing, self._refused_for = Pacing(), ""

    def describe(self) -> dict[str, Any]:
        options = [mask_line(word) for word in self._words]
        return {"executor": "slurm", "srun_options": options, "max_batch_size": 1, "parallel": self._parallel}

    def obstacle(self, needs: Needs) -> str:
        if needs.gpus == "all":
            return "on Slurm, gpus must be a number"
        if needs.gpus not in self._obstacles:
            self._obstacles[needs.gpus] = self._refusal(needs) if self._can_check else ""
        return self._obstacles[needs.gpus]

    def _refusal(self, needs: Needs) -> str:
        try:
            asked = subprocess.run(
                [*self._srun.argv(needs, "--test-only"), "true"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._srun.environment(needs, os.environ),
                timeout=PATIENCE_SECONDS,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            return self._stop_checking(f"no answer in {PATIENCE_SECONDS} s")
        if not asked.returncode:
            return ""
        if trouble := passing_trouble_in(asked.stderr):
            return self._stop_checking(trouble)
        said = "; ".join(asked.stderr.strip().splitlines())
        return clean(f"Slurm refuses it: {said}") if is_verdict(asked.stderr, self._srun.inside is not None) else ""

    def _stop_checking(self, trouble: str) -> str:
        self._can_check = False
        say(f"Slurm can't check the jobs beforehand: {trouble}")
        return ""

    @contextmanager
    def at_work(self, state_folder: str) -> Iterator[None]:
        self._submissions = Submissions(state_folder)
        self._cleaner = Cleaner(self._submissions)
        try:
            yield
        finally:
            self._cleaner.part()
        if left := sum(each.is_unattended for each in self._submissions.read()):
            say(
                f"Slurm has yet to confirm the end of {plural(left, 'job')}; "
                "a process in the background cancels what is left, and so would the same command"
            )

    def choose(self, wanted: Sequence[Needs], pool: Pool) -> Choice:
        self._cleaner.revive()
        if pool.working >= self._parallel:
            return Choice(None)
        if not self._pacing.allows(pool.in_all, time.monotonic()):
            return Choice(None, held_up=self._refused_for)
        # Or a task could run twice at once.
        if left := sum(each.may_run and each.is_unattended for each in self._submissions.read()):
            return Choice(None, held_up=f"for Slurm to end {plural(left, 'job')} whose srun has gone")
        kinds = [needs.untimed for needs in wanted]
        return Choice(pool.waiting[1] if pool.waiting and pool.waiting[1] in kinds else kinds[0])

    def accepted(self) -> None:
        self._pacing = self._pacing.after_acceptance(time.monotonic())

    def deferred(self, cause: str, submitted: int) -> str:
        now = time.monotonic()
        is_news = cause != self._refused_for or not self._pacing.is_recent(now)
        self._pacing, self._refused_for = self._pacing.after_refusal(submitted, now), cause
        return f"Slurm takes no more jobs for now, so the rest wait: {cause}" if is_news else ""

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        return SlurmSlot(self._srun, self._name, self._submissions, self._loss_pattern)


def _allocation(job: str) -> Allocation:
    listing = ""
    with suppress(NoAnswerError):
        listing = output_of(["squeue", "--noheader", f"--jobs={job}", _SHAPE]) or ""
    is_ours = job == os.environ.get("SLURM_JOB_ID")
    return allocation_from(os.environ.get("SLURM_JOB_CPUS_PER_NODE", "") * is_ours, listing)
