"""The private logs of detached jobs, and the small files beside them."""

import fcntl
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from gputop_lock.base import procfs
from gputop_lock.base.files import closing, describe, try_lock
from gputop_lock.base.folders import Folders, private_folder
from gputop_lock.errors import GpulockError, shell_status
from gputop_lock.jobs.stopping import Stopping, known_signal
from gputop_lock.locks.owned_ticket import CANCELLED_MODE

KEPT_DAYS = 30
PRUNED_AT_ONCE = 64


def logs_folder() -> Path:
    return Path(private_folder(), "logs")


def log_path(job_id: str) -> Path:
    return logs_folder() / f"{job_id}.log"


def logged_ids() -> list[str]:
    """The caller's own, even where several users have been given one state home."""
    with suppress(OSError, GpulockError):
        return [path.stem for path in logs_folder().glob("*.log") if path.lstat().st_uid == os.geteuid()]
    return []


def is_being_written(log: Path) -> bool:
    """Whether any of the job's processes lives: they hold a lock on their log."""
    with suppress(OSError), closing(os.open(log, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        return not try_lock(fd, fcntl.LOCK_SH)
    return False


def saved_status(job_id: str) -> int | None:
    with suppress(OSError, ValueError, GpulockError):
        return int(log_path(job_id).with_suffix(".exit").read_text())
    return None


def _signature(pid: int) -> str:
    """Names one process for good, even where several hosts or queues share the folder."""
    return f"{pid} {procfs.start_of(pid)} {procfs.pid_namespace()} {procfs.boot_id()} {Folders.locate().state.path!a}"


def front_of(job_id: str) -> int | None:
    """The pid of a detached job's first process, while that lives. A job that runs unlocked has no ticket to go by."""
    with suppress(OSError, ValueError, GpulockError):
        signature = log_path(job_id).with_suffix(".pid").read_text()
        if signature == _signature(pid := int(signature.partition(" ")[0])):
            return pid
    return None


def note_front(job_id: str) -> None:
    with suppress(OSError):
        log_path(job_id).with_suffix(".pid").write_text(_signature(os.getpid()))


def note_stopping(job_id: str, stop_signal: int, grace: float) -> None:
    """Notes the job's signal and grace for `cancel`, which stops a job without a ticket by itself."""
    with suppress(OSError):
        log_path(job_id).with_suffix(".stop").write_text(f"{stop_signal} {grace}\n")


def noted_stopping(job_id: str) -> Stopping:
    with suppress(OSError, ValueError):
        number, grace = log_path(job_id).with_suffix(".stop").read_text().split()
        return Stopping(known_signal(int(number)), float(grace))
    return Stopping()


def save_status(job_id: str, status: int) -> None:
    with suppress(OSError):
        log_path(job_id).with_suffix(".exit").write_text(f"{shell_status(status)}\n")


def note_cancelled(job_id: str) -> None:
    """Marks a job that has no ticket as cancelled."""
    with suppress(OSError):
        log_path(job_id).with_suffix(".pid").chmod(CANCELLED_MODE)


def was_cancelled(job_id: str) -> bool:
    with suppress(OSError):
        return stat.S_IMODE(log_path(job_id).with_suffix(".pid").stat().st_mode) == CANCELLED_MODE
    return False


def open_log(job_id: str) -> int:
    try:
        logs_folder().mkdir(0o700, parents=True, exist_ok=True)
        return os.open(log_path(job_id), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise GpulockError(f"can't keep the job's output: {describe(error)}; set XDG_STATE_HOME") from None


def take_log(job_id: str) -> int | None:
    """Opens and locks it. None if another process has it."""
    fd = open_log(job_id)
    with suppress(OSError):  # a home folder on NFS may have no locks
        if not try_lock(fd, fcntl.LOCK_EX):
            os.close(fd)
            return None
    return fd


def prune() -> None:
    """Removes old logs, among a sample of them."""
    import random

    with suppress(OSError):
        names = [name for name in os.listdir(logs_folder()) if name.endswith(".log")]
        for log in map(logs_folder().joinpath, random.sample(names, min(len(names), PRUNED_AT_ONCE))):
            with suppress(OSError):
                ending = log.with_suffix(".exit")
                touched = max(path.stat().st_mtime for path in (log, ending) if path is log or path.exists())
                if time.time() - touched > KEPT_DAYS * 86400 and not is_being_written(log):
                    forget(log)


def forget(log: Path) -> None:
    for suffix in (".pid", ".stop", ".exit", ".log"):
        log.with_suffix(suffix).unlink(missing_ok=True)
