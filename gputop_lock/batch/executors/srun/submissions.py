"""A file for each job that Slurm may still hold. It is written before srun starts, and so outlives any kill."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.batch.journal import worker_in
from gputop_lock.batch.state import is_running


class Submission(NamedTuple):
    mark: str  # unique; the job has it as its comment, unless the user gave one
    name: str
    log: str
    clusters: str  # as given to srun
    is_step: bool
    worker: dict[str, Any]
    job: str = ""  # its id once known, or JOB.STEP for a step
    srun_ended: bool = False
    may_run: bool = True  # False once its command is known to have ended, or never to have begun

    @property
    def is_unattended(self) -> bool:
        """Whether neither its srun nor its worker is left to give the job back."""
        return self.srun_ended or not (worker_in(Fields(self.worker)) or is_running(self.log))


class Submissions:
    def __init__(self, state_folder: str) -> None:
        self._folder = os.path.join(state_folder, "slurm")

    def write(self, submission: Submission) -> None:
        os.makedirs(self._folder, exist_ok=True)
        path = self._path(submission.mark)
        with open(f"{path}.draft", "wb") as file:
            file.write(compact(submission._asdict()))
        os.replace(f"{path}.draft", path)

    def remove(self, submission: Submission) -> None:
        with suppress(OSError):
            os.unlink(self._path(submission.mark))

    def read(self) -> list[Submission]:
        """A damaged file is passed over."""
        found = []
        with suppress(OSError):
            for mark in (name.removesuffix(".json") for name in os.listdir(self._folder) if name.endswith(".json")):
                with suppress(OSError), open(self._path(mark), "rb") as file:
                    if (record := Fields.parse(file.read())) and record.raw.get("mark") == mark:
                        found.append(_submission(mark, record))
        return found

    def _path(self, mark: str) -> str:
        return os.path.join(self._folder, f"{mark}.json")


def _submission(mark: str, record: Fields) -> Submission:
    name, log, clusters, job = (str(record.raw.get(key, "")) for key in ("name", "log", "clusters", "job"))
    is_step, srun_ended, may_run = (bool(record.raw.get(key)) for key in ("is_step", "srun_ended", "may_run"))
    worker = record.raw.get("worker")
    return Submission(
        mark, name, log, clusters, is_step, worker if isinstance(worker, dict) else {}, job, srun_ended, may_run
    )
