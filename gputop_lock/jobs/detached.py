"""Jobs that queue and run in the background, and the private logs that they leave."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gputop_lock.base import procfs
from gputop_lock.base.files import closing, describe, try_lock
from gputop_lock.base.folders import Folders
from gputop_lock.errors import EXIT_FAILED, GpulockError, shell_status
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.notices import say
from gputop_lock.locks.tickets import new_id

KEPT_DAYS = 30


def logs_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "gpulock", "logs")


def log_path(job_id: str) -> Path:
    return logs_folder() / f"{job_id}.log"


def logged_ids() -> list[str]:
    """The caller's own, even where several users have been given one state home."""
    with suppress(OSError):
        return [path.stem for path in logs_folder().glob("*.log") if path.lstat().st_uid == os.geteuid()]
    return []


def is_being_written(log: Path) -> bool:
    """The job's processes hold a lock on their log."""
    with suppress(OSError), closing(os.open(log, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        return not try_lock(fd, fcntl.LOCK_SH)
    return False


def saved_status(job_id: str) -> int | None:
    with suppress(OSError, ValueError):
        return int(log_path(job_id).with_suffix(".exit").read_text())
    return None


def _signature(pid: int) -> str:
    """Names one process for good, even where several hosts or queues share the folder."""
    return f"{pid} {procfs.start_of(pid)} {procfs.pid_namespace()} {procfs.boot_id()} {Folders.locate().state.path!a}"


def front_of(job_id: str) -> int | None:
    """The pid of a detached job's first process, while that lives. A job that runs unlocked has no ticket to go by."""
    with suppress(OSError, ValueError):
        signature = log_path(job_id).with_suffix(".pid").read_text()
        if signature == _signature(pid := int(signature.partition(" ")[0])):
            return pid
    return None


def detach(run: Callable[[str, Callable[[], None]], int]) -> str:
    """Calls `run(job id, on_queued)` in a background process, and returns the id once the job has been accepted."""
    job_id = new_id()
    log = _new_log(job_id)
    verdict, verdict_inlet = os.pipe()
    if os.fork() == 0:
        try:
            os.close(verdict)
            _in_background(run, job_id, log, verdict_inlet)
        finally:
            os._exit(0)
    os.close(verdict_inlet)
    os.close(log)
    with open(verdict, errors="replace") as answer:
        status, _, message = answer.read().partition(" ")
    if status == "0":
        _repeat_warnings(log_path(job_id))
        return job_id
    _forget(log_path(job_id))
    error = GpulockError(message or "the background process died")
    error.exit_status = int(status or EXIT_FAILED)
    raise error


def _repeat_warnings(log: Path) -> None:
    """Shows the caller the warnings that came before the job was accepted, while there is time to act on them."""
    with suppress(OSError), log.open(errors="replace") as lines:
        for line in lines.read(1 << 14).splitlines():
            if line.startswith("gpulock: warning: "):
                say(line.removeprefix("gpulock: "))


def _in_background(run: Callable[[str, Callable[[], None]], int], job_id: str, log: int, verdict: int) -> None:
    os.setsid()
    process_tree.close_inherited([0, *process_tree.inherited_descriptors()])
    os.dup2(log, 1)
    os.dup2(log, 2)
    with suppress(OSError):
        log_path(job_id).with_suffix(".pid").write_text(_signature(os.getpid()))
    unanswered = [verdict]

    def answer(text: str = "0") -> None:
        while unanswered:
            with suppress(OSError), closing(unanswered.pop()) as fd:
                os.write(fd, text.encode(errors="replace"))

    try:
        status = run(job_id, answer)
    except GpulockError as error:
        if unanswered:
            return answer(f"{error.exit_status} {error}")
        say(str(error))
        status = error.exit_status
    with suppress(OSError):
        log_path(job_id).with_suffix(".exit").write_text(f"{shell_status(status)}\n")
    return None


def _new_log(job_id: str) -> int:
    try:
        logs_folder().mkdir(0o700, parents=True, exist_ok=True)
        _prune()
        fd = os.open(log_path(job_id), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except OSError as error:
        raise GpulockError(f"can't keep the job's output: {describe(error)}; set XDG_STATE_HOME") from None
    with suppress(OSError):  # a home folder on NFS may have no locks
        try_lock(fd, fcntl.LOCK_EX)
    return fd


def _prune() -> None:
    for log in map(log_path, logged_ids()):
        with suppress(OSError):
            ending = log.with_suffix(".exit")
            touched = max(path.stat().st_mtime for path in (log, ending) if path is log or path.exists())
            if time.time() - touched > KEPT_DAYS * 86400 and not is_being_written(log):
                _forget(log)


def _forget(log: Path) -> None:
    for suffix in (".pid", ".exit", ".log"):
        log.with_suffix(suffix).unlink(missing_ok=True)
