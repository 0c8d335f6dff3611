"""The folder that holds a run's journal and logs. One runner at a time may have it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gputop_lock.base.files import describe
from gputop_lock.base.folders import in_home
from gputop_lock.base.text import clean
from gputop_lock.batch.journal import RUNNER_LOCK, Journal, is_open
from gputop_lock.errors import BusyError, GpulockError
from gputop_lock.jobs.logs import is_being_written

LOGS, TRIALS = "logs", "trials"


def state_folder(source: str, named: str | None) -> str:
    return os.path.abspath(in_home(named, "--state-dir")) if named else f"{os.path.abspath(source)}.gpulock"


@contextmanager
def sole_runner(folder: str, fresh: bool) -> Iterator[None]:
    """Locks the folder for this runner. Workers don't keep the lock, so a run can resume beside their tasks."""
    lock = FileLock(os.path.join(folder, RUNNER_LOCK), blocking=False)
    try:
        os.makedirs(folder, exist_ok=True)
        lock.acquire()
        if fresh:
            _set_aside(Path(folder))
    except Timeout:
        raise BusyError(clean(f"another gpulock is at work in {folder}: wait for it, or stop it")) from None
    except OSError as error:
        raise GpulockError(clean(f"can't keep the journal: {describe(error)}; choose a --state-dir")) from None
    try:
        yield
    finally:
        lock.release()


def is_running(log: str) -> bool:
    """Whether a task runs: each of its processes holds a lock on its log, whatever has become of gpulock's."""
    return is_being_written(Path(log))


def _set_aside(folder: Path) -> None:
    journal = Journal(str(folder))
    running = []
    with suppress(GpulockError):  # a journal that can't be read is a reason to start afresh
        running = [
            name for name, last in journal.latest().items() if is_open(last) and is_running(last.text("log", 4096))
        ]
    if running:
        raise BusyError(f"{running[0]} is still running from an earlier run: let it end before using --fresh")
    if parts := [each for each in (Path(journal.path), folder / LOGS, folder / TRIALS) if each.exists()]:
        aside = next(each for number in count(1) if not (each := folder / f"earlier-{number}").exists())
        aside.mkdir()
        for part in parts:
            part.rename(aside / part.name)
