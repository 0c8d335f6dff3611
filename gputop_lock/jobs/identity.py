"""Who asks, from where, for what: the part of a ticket that is known before any GPU is."""

import os
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.locks.tickets import COMMAND_LENGTH, Pid, Ticket, new_id
from gputop_lock.model import Job, JobKind
from gputop_lock.scheduling.request import Request


def pid_of(pid: int) -> Pid:
    return Pid(pid, procfs.start_of(pid) or 0)


def describe(request: Request, cmd: str, kind: JobKind = "run", job_id: str | None = None) -> Ticket:
    """The ticket of a job that this process is about to ask for. `cmd` is masked already."""
    me = pid_of(os.getpid())
    job = Job(
        job_id or new_id(),
        os.geteuid(),
        procfs.user_name(os.geteuid()),
        me.pid,
        clean(cmd, COMMAND_LENGTH),
        clean(request.name, COMMAND_LENGTH),
        session=clean(request.session or session_label(), COMMAND_LENGTH),
        agent=clean(request.agent, COMMAND_LENGTH),
        cwd=clean(_folder(), COMMAND_LENGTH),
        why=clean(mask_line(request.why), COMMAND_LENGTH),
        kind=kind,
        declared=request.mem_mib is not None,
        time_limit=request.time_limit,
        ignore_busy=request.ignore_busy,
    )
    return Ticket(job, namespace=procfs.pid_namespace(), roots=(me,), supervisors=() if kind == "python" else (me,))


def session_label() -> str:
    if label := os.environ.get("GPULOCK_SESSION") or os.environ.get("TMUX_PANE"):
        return label
    for fd in range(3):
        with suppress(OSError):
            return os.ttyname(fd).removeprefix("/dev/")
    return ""


def _folder() -> str:
    with suppress(OSError):  # it may have been deleted
        return os.getcwd()
    return ""
