"""Stops a task on its node. The signal goes through scancel, since srun turns a TERM into KILL."""

import math
import os
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from gputop_lock.base.files import closing
from gputop_lock.base.procfs import Process
from gputop_lock.batch.executors.srun.commands import on_cluster, plain_environment
from gputop_lock.batch.executors.srun.messages import no_answer_in
from gputop_lock.batch.executors.srun.pacing import longer
from gputop_lock.batch.executors.srun.transcript import Step, Transcript
from gputop_lock.jobs.commands.command import SpawnError, spawn
from gputop_lock.jobs.process_tree import send

_SRUN_SECONDS = 3.0  # for srun to kill the task and give the job back; what it leaves is the cleaner's


class StepTermination:
    """The grace begins once Slurm has taken the signal, which it can't while the controller is down."""

    def __init__(self, srun: int, transcript: Transcript, clusters: str, grace: float, number: int) -> None:
        self.kill_at = math.inf
        self._srun, self._transcript, self._clusters = srun, transcript, clusters
        self._grace, self._signal = grace, number
        self._scancel: int | None = None  # the pipe from one that runs
        self._said, self._pause, self._try_at = b"", 0.0, 0.0
        self._srun_told_at: float | None = None

    def advance(self, found: Sequence[Process], on_gpu: Collection[int] = ()) -> bool:
        """Is to be called until it returns False: then no process is left on this machine."""
        now, step = time.monotonic(), self._transcript.step
        if all(each.pid != self._srun for each in found) or now > (self._srun_told_at or now) + _SRUN_SECONDS:
            send(found, signal.SIGKILL)
        elif self._srun_told_at is not None:
            pass
        elif step is None or now >= self.kill_at:
            send(found, signal.SIGTERM)
            self._srun_told_at = now
        elif self._transcript.has_ended:  # srun has only to give the job back
            self.kill_at = min(self.kill_at, now + _SRUN_SECONDS)
        elif self._scancel is not None:
            self._hear_scancel(self._scancel, now)
        elif now >= self._try_at:
            self._start_scancel(step, now)
        return bool(found)

    def _start_scancel(self, step: Step, now: float) -> None:
        cluster = step.cluster if "," in self._clusters else self._clusters
        argv = ["scancel", f"--signal={self._signal:d}", *on_cluster(cluster), step.id]
        try:
            outlet, inlet = os.pipe()
            with closing(inlet):
                spawn(argv, plain_environment(), {2: inlet}, [])
            os.set_blocking(outlet, False)
            self._scancel, self._said = outlet, b""
        except (OSError, SpawnError):
            self._begin_grace(now)

    def _hear_scancel(self, outlet: int, now: float) -> None:
        """By its words, since the worker collects the status of every child."""
        with suppress(BlockingIOError):
            while more := os.read(outlet, 4096):
                self._said += more
            os.close(outlet)
            self._scancel, self._pause = None, longer(self._pause)
            self._try_at = now + self._pause
            if not no_answer_in(self._said.decode(errors="replace")):
                self._begin_grace(now)

    def _begin_grace(self, now: float) -> None:
        self.kill_at, self._try_at = min(self.kill_at, now + self._grace), math.inf
