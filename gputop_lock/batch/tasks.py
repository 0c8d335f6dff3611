"""A task, and how one attempt at it can end."""

import hashlib
import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

# "stopped" is by Ctrl-C or `gpulock cancel`: the task has neither failed nor finished.
# Nor has one that is "preempted": it lost its GPUs to a regular job, or to the limit of a grant that it joined late.
# One that is "deferred" never began, because Slurm takes no job for now.
State = Literal["done", "failed", "pruned", "stopped", "preempted", "deferred"]
OWN_LINE = "gpulock: "  # begins the lines of a log that are not the task's
SLURMS_LINES = "srun: ", "slurmstepd"


class Needs(NamedTuple):
    """Tasks whose needs differ only in `time` can take turns under one grant."""

    gpus: int | Literal["all"] = 1
    mem_mib: int | None = None
    share: bool | None = None
    time: float | None = None  # a task's limit, or a grant's

    @property
    def untimed(self) -> "Needs":
        return self._replace(time=None) if self.time else self

    def has_time_for(self, task: "Needs") -> bool:
        return self.time is None or (task.time is not None and task.time <= self.time)


NO_GPU = Needs(0)


class Task(NamedTuple):
    id: str
    cmd: str
    cwd: str
    log: str
    digest: str  # a recorded result counts only for a task with the same one
    needs: Needs = Needs()
    time_limit: float | None = None
    env: Mapping[str, str] = {}


class Outcome(NamedTuple):
    state: State
    cause: str = ""
    exit_status: int | None = None  # as a shell would give it
    started: float | None = None
    ended: float | None = None
    loss: float | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.started is None or self.ended is None else round(self.ended - self.started, 3)


class Batch(NamedTuple):
    """The tasks that ran, or would run, under one grant."""

    needs: Needs
    tasks: list[str]
    job: str | None = None
    devices: tuple[str, ...] = ()


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
