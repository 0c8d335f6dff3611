"""A job as a value: all that is needed to queue and run it, now or in another process."""

import json
import os
from binascii import crc32
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from gputop_lock.base import procfs
from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.stopping import Stopping
from gputop_lock.jobs.variables import NO_GPU
from gputop_lock.locks.tickets import COMMAND_LENGTH, Ticket, new_id, pid_of
from gputop_lock.model import Job, JobKind
from gputop_lock.scheduling.request import Request

FORMAT = 1


class Limits(NamedTuple):
    wait: float | None = None  # seconds in the queue
    time: float | None = None  # seconds on the GPUs


class Labels(NamedTuple):
    name: str = ""
    session: str = ""
    agent: str = ""
    why: str = ""
    batch: str = ""  # the same for all jobs of one run of a batch or sweep


class JobSpec(NamedTuple):
    """Holds no id, so that one specification can run twice. Its command and environment may hold secrets."""

    command: Command  # without `argv` where the work is not ours to start
    request: Request = Request()
    limits: Limits = Limits()
    labels: Labels = Labels()
    kind: JobKind = "run"
    folder: str = ""  # empty if the caller's has been deleted
    environment: tuple[tuple[str, str], ...] = ()
    umask: int | None = None
    stopping: Stopping = Stopping()
    retries: int = 0  # further attempts after a failure
    priority: int = 0
    separate: bool = False  # it goes through the queue even inside a job or reservation, or with the lock off
    inside: str = ""  # the id of the job in whose grant it has to run

    @property
    def needs_gpus(self) -> bool:
        return self.request.gpus != 0

    @property
    def may_run_again(self) -> bool:
        return self.stopping.preemptible or self.retries > 0

    def here(self) -> "JobSpec":
        """The specification with this process's folder, environment, umask and session."""
        folder, umask = "", procfs.status_field(os.getpid(), "Umask")
        with suppress(OSError):
            folder = os.getcwd()
        return self._replace(
            labels=self.labels._replace(session=self.labels.session or _session_label()),
            folder=folder,
            environment=tuple(_callers_environment().items()),
            umask=int(umask, 8) if umask else None,
        )

    def ticket(self, job_id: str | None = None) -> Ticket:
        """What colleagues see of the job when this process asks for it."""
        me, labels = pid_of(os.getpid()), self.labels
        texts = self.command.shown, labels.name, labels.session, labels.agent, self.folder, mask_line(labels.why)
        cmd, name, session, agent, cwd, why = (clean(text, COMMAND_LENGTH) for text in texts)
        job = Job(
            job_id or new_id(),
            os.geteuid(),
            procfs.user_name(os.geteuid()),
            me.pid,
            cmd,
            name,
            session=session,
            agent=agent,
            cwd=cwd,
            why=why,
            kind=self.kind,
            declared=self.request.mem_mib is not None,
            time_limit=self.limits.time,
            digest=f"{crc32(self.command.shown.encode(errors='replace')):x}"
            * (len(self.command.shown) > COMMAND_LENGTH),
            ignore_busy=self.request.ignore_busy,
            batch=labels.batch,
            preemptible=self.stopping.preemptible,
            priority=self.priority,
            count=int(self.needs_gpus),
        )
        supervisors = () if self.kind == "python" else (me,)
        return Ticket(job, namespace=procfs.pid_namespace(), roots=(me,), supervisors=supervisors)


_PARTS: dict[str, Any] = {
    "command": Command,
    "request": Request,
    "limits": Limits,
    "labels": Labels,
    "stopping": Stopping,
}
_Value = TypeVar("_Value", bound=tuple[Any, ...])


def encode_spec(spec: JobSpec) -> str:
    """One line of ASCII, which keeps bytes that are no text."""
    return json.dumps({"gpulock": FORMAT} | spec._asdict() | {key: getattr(spec, key)._asdict() for key in _PARTS})


def decode_spec(line: str) -> JobSpec:
    """Reads a specification of the caller's own. Keys that a later release has added are passed over."""
    stored = json.loads(line)
    return _built(JobSpec, stored)._replace(**{key: _built(kind, stored.get(key, {})) for key, kind in _PARTS.items()})


def _built(kind: type[_Value], stored: dict[str, Any]) -> _Value:
    return kind(**{key: _frozen(stored[key]) for key in getattr(kind, "_fields", ()) if key in stored})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _callers_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python sets for itself under a C locale."""
    environment = {name: value for name, value in os.environ.items() if name and name != "LC_CTYPE"}
    if environment.pop(NO_GPU, None) and environment.get("CUDA_VISIBLE_DEVICES") == "":
        del environment["CUDA_VISIBLE_DEVICES"]  # so that a job without GPUs can ask for some
    original = procfs.environment(os.getpid()).get("LC_CTYPE")
    return environment if original is None else environment | {"LC_CTYPE": original}


def _session_label() -> str:
    if label := os.environ.get("GPULOCK_SESSION") or os.environ.get("TMUX_PANE"):
        return label
    for fd in range(3):
        with suppress(OSError):
            return os.ttyname(fd).removeprefix("/dev/")
    return ""
