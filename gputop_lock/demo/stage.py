"""The dashboard's side of the demo: the private folder, the director's process, and a Monitor of both."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

from gputop_lock.base.folders import Folders
from gputop_lock.config import AlertSettings, Settings
from gputop_lock.demo.colleagues import as_seen_by_viewer, retold, with_host_use, with_owners
from gputop_lock.demo.future import made_up_terms, made_up_waiters, scripted
from gputop_lock.demo.gpus import SimulatedGpus
from gputop_lock.demo.history import made_up_samples
from gputop_lock.demo.scenario import PARTS, TERMINALS
from gputop_lock.demo.tasks import made_up_tasks, with_task_notes
from gputop_lock.errors import GpulockError
from gputop_lock.gpu.source import PATIENCE_SECONDS
from gputop_lock.model import Job, Snapshot
from gputop_lock.monitor.details import BatchWish, Details, Wish
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.archive import Past
from gputop_lock.scheduling.overview import with_queue

HOST = "demo"
READY = "ready"
# Nobody watches a demo for a minute to see a warning come.
SETTINGS = Settings(alerts=AlertSettings(starved_after=3))


def folders_in(folder: str) -> Folders:
    return Folders(os.path.join(folder, "state"))


class DemoMonitor(Monitor):
    def __init__(self, folder: str, director: IO[str], environment: Mapping[str, str]) -> None:
        super().__init__(SETTINGS, folders_in(folder), SimulatedGpus(folder), simulated=True)
        self._director, self.environment = director, environment
        self._head_starts: dict[str, float] | None = None
        self._trouble: tuple[str, ...] = ()
        self._opening: Snapshot | None = None
        self._jobs: tuple[Job, ...] = ()

    def snapshot(self, patience: float = PATIENCE_SECONDS, *, events: bool = True) -> Snapshot:
        """The simulated server, with its events retold. The first call waits for the opening jobs."""
        if self._head_starts is None and (word := self._director.readline().strip()) != READY:
            self._trouble = (f"the demo's jobs did not start: {word or 'no reason given'}",)
        snapshot = super().snapshot(patience, events=events)
        self._opening = self._opening or snapshot
        self._jobs = snapshot.running + snapshot.waiting
        told = tuple(map(retold, snapshot.events))
        return snapshot._replace(host=HOST, events=told, problems=self._trouble + snapshot.problems)

    def _present(self, patience: float) -> Snapshot:
        """The real queue is planned again, as it would be with the made-up people and their pasts."""
        snapshot = with_host_use(with_owners(super()._present(patience)))
        if self._head_starts is None:
            by_command = {PARTS[each.turns[0].part].cmd: each.head_start for each in TERMINALS}
            self._head_starts = {job.id: by_command.get(job.cmd, 0) for job in snapshot.running}
        aged = (scripted(job, self._head_starts, snapshot.at) for job in snapshot.running)
        snapshot = snapshot._replace(running=with_task_notes(sorted(aged, key=lambda job: job.since)))
        unplanned = [job._replace(starts_at=None, starts_on=(), starts_by=None) for job in snapshot.waiting]
        unplanned += made_up_waiters(snapshot, self._opening.at if self._opening else snapshot.at)
        terms = made_up_terms(self.terms.read())
        return with_queue(snapshot, unplanned, (), self.settings.busy_memory, terms, self._outlook.starts)

    def with_made_up_details(self, details: Details, wish: Wish | BatchWish) -> Details:
        if isinstance(wish, BatchWish):
            return made_up_tasks(self._jobs, wish.task)
        return as_seen_by_viewer(details, self._jobs)

    def with_made_up_past(self, recorded: Past) -> Past:
        """A made-up week, then the ten minutes before the opening, then what has been recorded since."""
        if (opening := self._opening) is None:
            return recorded
        start = opening.history[0].at if opening.history else opening.at
        since = (sample._replace(at=max(sample.at, opening.at)) for sample in recorded.samples)
        earlier = made_up_samples(opening.at - recorded.span, start, recorded.step)
        return recorded._replace(samples=(*earlier, *opening.history, *since))


@contextmanager
def staged() -> Iterator[DemoMonitor]:
    """Runs the demo. Its director lives while the pipe to it is open, so it clears up even after a `kill -9` here."""
    try:
        folder = tempfile.mkdtemp(prefix="gpulock-demo-")
    except OSError as error:
        raise GpulockError(f"the demo can't make its folder: {error.strerror}") from None
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GPULOCK_", "CUDA_"))}
    environment = inherited | {
        "GPULOCK_DIR": folders_in(folder).state.path,
        "XDG_STATE_HOME": folder,
        "XDG_CONFIG_HOME": folder,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),  # the jobs run in another folder
    }
    try:
        with subprocess.Popen(
            [sys.executable, "-m", "gputop_lock.demo.director"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        ) as director:
            assert director.stdin and director.stdout
            try:
                yield DemoMonitor(folder, director.stdout, environment)
            finally:
                director.stdin.close()
                os.waitid(os.P_PID, director.pid, os.WEXITED | os.WNOWAIT)
                with suppress(ProcessLookupError):  # what a director that was killed has left behind
                    os.killpg(director.pid, signal.SIGKILL)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
