"""A job's progress, fed from several threads. Reading is rationed, so that it never slows the job's output."""

import threading
import time
from typing import TYPE_CHECKING

from gputop_lock.model import Progress

if TYPE_CHECKING:
    from gputop_lock.jobs.output_reader import OutputReader

_SHARE_OF_TIME = 0.1
_SAVED_SECONDS = 0.5  # a burst, such as a stack trace from every rank, is read whole


def load_reader() -> "type[OutputReader]":
    """Late, as it is a tenth of a job's start-up; but not so late that gpulock may have been upgraded since."""
    from gputop_lock.jobs.output_reader import OutputReader

    return OutputReader


class Tracker:
    def __init__(self, loss_pattern: str, watched: bool, command: str = "") -> None:
        """`command` is the job's command line, which may hold its total of steps or epochs."""
        self._loss_pattern, self._command = loss_pattern, command
        self._reader: OutputReader | None = None
        self._guard = threading.Lock()
        self._credit, self._credited_at = _SAVED_SECONDS, time.monotonic()
        self._output_at = time.time() if watched else None
        self.note = ""
        self.complaint = ""  # why the job fails, if it has reported that

    def restart(self, note: str, command: str = "") -> None:
        """Forgets the run so far, for the next task of a batch."""
        with self._guard:
            self._reader, self._command, self.note = None, command, note

    def _started_reader(self) -> "OutputReader":
        self._reader = self._reader or load_reader()(self._loss_pattern, self._command)
        return self._reader

    def feed(self, chunk: bytes, stream: int) -> None:
        with self._guard:
            watcher, began = self._started_reader().watcher, time.monotonic()
            self._credit = min(_SAVED_SECONDS, self._credit + (began - self._credited_at) * _SHARE_OF_TIME)
            self._credited_at, self._output_at = began, time.time()
            if self._credit <= 0:
                watcher.skim(chunk, stream)
            else:
                watcher.feed(chunk, stream)
                self._credit -= time.monotonic() - began

    def report(self, step: int | None, loss: float | None, total: int | None = None) -> None:
        with self._guard:
            self._started_reader().watcher.report(step, loss, total)
            self._output_at = time.time()

    def finish(self) -> str:
        """Reads the last words of a job that has failed. Gives the line that says why, where no finding does."""
        with self._guard:
            if not self._reader:
                return ""
            self._reader.watcher.finish()
            return self._reader.watcher.complaint()

    def progress(self) -> Progress:
        with self._guard:
            if self._reader is None:
                return Progress(output_at=self._output_at, note=self.note)
            return self._reader.progress(time.time(), self._output_at, self.note)
