"""Keeps a failure of bookkeeping away from the job, and its traceback in a small private log."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gputop_lock.base.files import append_line, closing
from gputop_lock.base.folders import private_folder
from gputop_lock.errors import GpulockError

MAX_BYTES = 1 << 18
_logged: set[tuple[str, type]] = set()  # a chore that fails every second is logged once


def failures_log() -> str:
    return os.path.join(private_folder(), "failures.log")


@contextmanager
def surviving(chore: str) -> Iterator[None]:
    """Logs and swallows whatever the block raises."""
    try:
        yield
    except Exception as error:
        log_failure(chore, error)


def log_failure(chore: str, error: BaseException) -> None:
    if (chore, type(error)) in _logged:
        return
    _logged.add((chore, type(error)))
    with suppress(OSError, GpulockError, ImportError, MemoryError):
        import traceback

        entry = f"{time.strftime('%F %T')} pid {os.getpid()}, {chore}:\n{''.join(traceback.format_exception(error))}"
        os.makedirs(private_folder(), 0o700, exist_ok=True)
        with closing(os.open(failures_log(), os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as fd:
            if os.fstat(fd).st_size > MAX_BYTES:
                os.ftruncate(fd, 0)
            append_line(fd, entry[-(1 << 14) :].encode(errors="replace"))
