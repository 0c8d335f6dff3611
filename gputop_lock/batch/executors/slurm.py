"""Runs each task as a Slurm job, through one `srun`. Slurm allocates the GPUs, so the local lock stays out."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean, plural
from gputop_lock.batch.executors.interface import Choice, Pool
from gputop_lock.batch.executors.slot import TaskSlot
from gputop_lock.batch.executors.srun.allocation import (
    SQUEUE_FORMAT,
    STEPS_FORMAT,
    Allocation,
    allocation_from,
    shortage_in,
    steps_from,
)
from gputop_lock.batch.executors.srun.cleaner import Cleaner
from gputop_lock.batch.executors.srun.commands import PATIENCE_SECONDS, NoAnswerError, output_of
from gputop_lock.batch.executors.srun.messages import is_verdict, passing_trouble_in
from gputop_lock.batch.executors.srun.options import read_options, value_of
from gputop_lock.batch.executors.srun.pacing import Pacing
from gputop_lock.batch.executors.srun.request import counts_gpus
from gputop_lock.batch.executors.srun.seats import Seats, Taken, give_up, kind_for, seats_in
from gputop_lock.batch.executors.srun.slot import SlurmSlot, Srun
from gputop_lock.batch.executors.srun.submissions import Submissions
from gputop_lock.batch.tasks import Needs
from gputop_lock.errors import BusyError, UsageError
from gputop_lock.jobs.notices import say

_CHECK = "gpulock-check"  # the name of the trial step
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.1, 1.0  # between looks for a seat, which may each ask the controller
_SEATLESS_SECONDS = 3.0  # after which a run with no task out says why


class SlurmExecutor:
    batch_size = 1

    def __init__(self, options: Sequence[str], name: str, parallel: int, loss_pattern: str) -> None:
        if missing := next((each for each in ("srun", "squeue", "scancel") if not shutil.which(each)), None):
            raise UsageError(f"--slurm needs {missing}, which is not on the PATH: run this on the cluster's login node")
        given = read_options(options)
        job = value_of(given, "jobid") or os.environ.get("SLURM_JOB_ID")
        self._srun = Srun(os.path.abspath(shutil.which("srun") or ""), given, _allocation(job) if job else None)
        self._job, self._is_settled = job or "", False
        self._words, self._name = list(options), name
        self._parallel, self._loss_pattern = parallel, loss_pattern
        self._obstacles: dict[object, str] = {}
        self._can_check = True
        self._pacing, self._refused_for = Pacing(), ""
        self._seatless_since: dict[str, float] = {}  # by the id of the waiting worker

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
        if (asked := self._ask(needs, [*self._srun.argv(needs, "--test-only"), "true"])) is None:
            return self._stop_checking(f"no answer in {PATIENCE_SECONDS} s")
        if not asked.returncode:
            return ""
        if trouble := passing_trouble_in(asked.stderr):
            return self._stop_checking(trouble)
        said = "; ".join(asked.stderr.strip().splitlines())
        return clean(f"Slurm refuses it: {said}") if is_verdict(asked.stderr, self._srun.inside is not None) else ""

    def _ask(self, needs: Needs, argv: Sequence[str]) -> subprocess.CompletedProcess[str] | None:
        """Runs an srun of gpulock's own. None if it takes too long."""
        with suppress(subprocess.TimeoutExpired):
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._srun.environment(needs, os.environ),
                timeout=PATIENCE_SECONDS,
                errors="replace",
            )
        return None

    def _stop_checking(self, trouble: str) -> str:
        self._can_check = False
        say(f"Slurm can't check the jobs beforehand: {trouble}")
        return ""

    def _settle_overlap(self, inside: Allocation) -> None:
        """Decides whether the steps overlap, where Slurm could not run them side by side, and tells the user."""
        if value_of(self._srun.options, "overlap") is not None:
            return
        steps, shortage = self._steps(), shortage_in(inside)
        # Nobody can tell which GPUs these have, so only Slurm can keep tasks off them.
        plain = [step for step, name in steps.items() if not seats_in(name) and name != _CHECK]
        others = [step for step in plain if not _is_callers(self._job, step)]
        may_overlap = inside.nodes == 1 and not (others or counts_gpus(self._srun.options))
        if shortage and may_overlap and self._sees_every_gpu(inside):
            self._srun = self._srun._replace(overlaps=True)
            fate = "share the CPUs, each on GPUs that gpulock picks: start no other srun beside them"
            say(f"{shortage.cause}, so the tasks {fate}. Next time, {shortage.remedy}")
            return
        if seated := [step for step, name in steps.items() if any(kind == "gpu" for kind, _ in seats_in(name))]:
            raise BusyError(
                f"Slurm would give this run the GPUs that gpulock has picked for {_named(seated, steps)}: "
                "wait for that, or end it with scancel"
            )
        if shortage:
            say(f"{shortage.cause}, so the tasks {shortage.otherwise}. Next time, {shortage.remedy}")
        if untold := others if inside.held_by_caller else plain:
            say(f"the tasks may have to wait for the CPUs and GPUs of {_named(untold, steps)}")

    def _steps(self) -> dict[str, str]:
        return steps_from(_listing("squeue", "--steps", f"--jobs={self._job}", STEPS_FORMAT))

    def _sees_every_gpu(self, inside: Allocation) -> bool:
        """Whether an overlapping step does. Before 26.05.3 it can miss those of another socket."""
        needs, srun = Needs(1), self._srun._replace(options=(), overlaps=True)
        own = f"--jobid={self._job}", f"--job-name={_CHECK}", "--immediate=10"
        asked = self._ask(needs, [*srun.argv(needs, *own), "printenv", "CUDA_VISIBLE_DEVICES"])
        return bool(asked and not asked.returncode and asked.stdout.count(",") + 1 == inside.gpus)

    @contextmanager
    def at_work(self, state_folder: str) -> Iterator[None]:
        if self._srun.inside and not self._is_settled:  # a sweep's setup has had a run of its own
            self._is_settled = True
            self._settle_overlap(self._srun.inside)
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
        if left := self._count_left_behind():
            return Choice(None, held_up=f"for Slurm to end {plural(left, 'job')} whose srun has gone")
        kinds = [needs.untimed for needs in wanted]
        needs = pool.waiting[1] if pool.waiting and pool.waiting[1] in kinds else kinds[0]
        return Choice(needs, held_up=self._why_seatless(pool))

    def _why_seatless(self, pool: Pool) -> str:
        if pool.working or not (pool.waiting and self._srun.overlaps):
            return ""
        now = time.monotonic()
        if now < self._seatless_since.setdefault(pool.waiting[0], now) + _SEATLESS_SECONDS:
            return ""
        return f"for another run's steps, which `squeue --steps --jobs={self._job}` lists"

    def accepted(self) -> None:
        self._pacing = self._pacing.after_acceptance(time.monotonic())

    def deferred(self, cause: str, submitted: int) -> str:
        now = time.monotonic()
        is_news = cause != self._refused_for or not self._pacing.is_recent(now)
        self._pacing, self._refused_for = self._pacing.after_refusal(submitted, now), cause
        return f"Slurm takes no more jobs for now, so the rest wait: {cause}" if is_news else ""

    def _count_left_behind(self) -> int:
        """Counts the jobs that may still be at work though their srun has gone."""
        return sum(each.may_run and each.is_unattended for each in self._submissions.read())

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        seats = self._await_seats(int(needs.gpus), meanwhile)
        return SlurmSlot(self._srun, self._name, self._submissions, self._loss_pattern, seats)

    def _await_seats(self, gpus: int, meanwhile: Callable[[], object]) -> Taken:
        """Gives none for a plain step, nor for one that is too large, which Slurm then refuses."""
        inside = self._srun.inside
        if not (inside and self._srun.overlaps) or gpus > inside.gpus:
            return {}
        seats, pause = Seats(self._job, kind_for(gpus), inside.gpus if gpus else inside.cpus or 1), _FIRST_LOOK_SECONDS
        while not (taken := seats.take(gpus or 1, lambda: self._steps().values())) or self._count_left_behind():
            give_up(taken)
            meanwhile()
            time.sleep(pause)
            pause = min(2 * pause, _LAST_LOOK_SECONDS)
        return taken


def _is_callers(job: str, step: str) -> bool:
    """Whether gpulock runs in that step. Only its number is compared, as squeue writes an array's job as 12_3."""
    return (job, step.rpartition(".")[2]) == (os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID"))


def _named(ids: Sequence[str], names: Mapping[str, str]) -> str:
    more = f" and {len(ids) - 1} more" if ids[1:] else ""
    return clean(f"step {ids[0]} ({names[ids[0]][:40]}){more}")


def _allocation(job: str) -> Allocation:
    variables = os.environ if job == os.environ.get("SLURM_JOB_ID") else {}
    inside = allocation_from(_listing("squeue", f"--jobs={job}", SQUEUE_FORMAT), variables)
    threads = _listing("sinfo", "--Node", f"--nodes={inside.node_list}", "--format=%Z") if inside.gpus > 1 else ""
    return inside._replace(threads=max([1, *(int(each) for each in threads.split() if each.isdecimal())]))


def _listing(*argv: str) -> str:
    with suppress(NoAnswerError):
        return output_of([*argv, "--noheader"]) or ""
    return ""
