"""A process that cancels each job that its srun has left behind.

Slurm keeps such a job RUNNING, with its GPUs, even after its command has ended. That follows when srun is killed, and
when it ends while the controller is down. The process outlives the run for as long as any job is in doubt.
"""

import gc
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.batch.executors.srun.commands import NoAnswerError, on_cluster, output_of
from gputop_lock.batch.executors.srun.pacing import longer
from gputop_lock.batch.executors.srun.submissions import Submission, Submissions
from gputop_lock.jobs import process_tree

_LOOK_SECONDS = 1.0
_PARTING_SECONDS = 5.0  # for which a run that is over waits for it
_COMPLETING_SECONDS = 120.0  # well over the usual KillWait: a job that takes longer to end is on a lost node
_GIVE_UP_SECONDS = 24 * 3600.0  # of no answer; the next run in the folder takes over


class Cleaner:
    """The runner's handle on that process."""

    def __init__(self, submissions: Submissions) -> None:
        self._submissions = submissions
        self._run_ends, self._run_goes_on = os.pipe()  # the workers inherit it too
        self._start()

    def revive(self) -> None:
        """Starts it again, if it has been killed."""
        if self._has_ended(0):
            self._start()

    def part(self) -> None:
        """The run is over. Gives it a moment to finish."""
        self.revive()
        os.close(self._run_goes_on)
        os.close(self._run_ends)
        self._has_ended(_PARTING_SECONDS)

    def _start(self) -> None:
        self._ends, goes_on = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                _detach(kept={self._run_ends, goes_on})
                with surviving("cancelling Slurm jobs"):
                    _Rounds(self._submissions).serve(self._run_ends)
            finally:
                os._exit(0)
        os.close(goes_on)

    def _has_ended(self, patience: float) -> bool:
        if not _has_closed(self._ends, patience):
            return False
        os.close(self._ends)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        return True


def _detach(kept: set[int]) -> None:
    gc.freeze()
    os.setsid()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    process_tree.close_inherited({0, 1, 2})
    for fd in {int(name) for name in procfs.listing("self/fd")} - kept - {0, 1, 2}:
        with suppress(OSError):
            os.close(fd)
    process_tree.rename_process("gpu-cleaner")


def _has_closed(pipe: int, patience: float) -> bool:
    return bool(wait([pipe], patience))


class _Rounds:
    def __init__(self, submissions: Submissions) -> None:
        self._submissions = submissions
        self._completing_since: dict[str, float] = {}

    def serve(self, run_ends: int) -> None:
        pause, answered_at, run_is_over = 0.0, time.monotonic(), False
        while not (run_is_over and time.monotonic() > answered_at + _GIVE_UP_SECONDS):
            try:
                self._cancel([each for each in self._submissions.read() if each.is_unattended])
                pause, answered_at = 0.0, time.monotonic()
            except NoAnswerError:
                pause = longer(pause)
            if not run_is_over:
                run_is_over = _has_closed(run_ends, pause or _LOOK_SECONDS)
            elif self._submissions.read():
                time.sleep(pause or _LOOK_SECONDS)
            else:
                return

    def _cancel(self, unattended: Sequence[Submission]) -> None:
        """Forgets those that Slurm no longer has."""
        places: defaultdict[tuple[str, bool], list[Submission]] = defaultdict(list)
        for submission in unattended:
            for cluster in submission.clusters.split(","):
                places[cluster, submission.is_step].append(submission)
        left = {mark for (cluster, steps), found in places.items() for mark in self._cancel_at(cluster, steps, found)}
        for submission in unattended:
            if submission.mark not in left:
                self._submissions.remove(submission)

    def _cancel_at(self, cluster: str, steps: bool, submissions: Sequence[Submission]) -> Iterator[str]:
        """The marks of those that are still there. An id alone is never trusted: Slurm may have given it out again."""
        columns = ["--steps", "--format=%i RUNNING %j"] if steps else ["--all", "--format=%i %T %j %k"]
        listing = output_of(["squeue", "--noheader", f"--user={os.getuid()}", *columns, *on_cluster(cluster)])
        # A mistake such as an unknown cluster fails every time, but then Slurm has given no job an id either.
        if listing is None and any(each.job for each in submissions):
            raise NoAnswerError
        doomed = []
        for job, state, words in (row for line in (listing or "").splitlines() if len(row := line.split(" ", 2)) == 3):
            for each in submissions:
                if each.mark in words or (job == each.job and words.startswith(each.name)):
                    if state != "COMPLETING":
                        doomed.append(job)
                    if state != "COMPLETING" or (each.may_run and self._may_still_end(each)):
                        yield each.mark
        if doomed:
            output_of(["scancel", *on_cluster(cluster), *doomed])

    def _may_still_end(self, submission: Submission) -> bool:
        now = time.monotonic()
        return now < self._completing_since.setdefault(submission.mark, now) + _COMPLETING_SECONDS
