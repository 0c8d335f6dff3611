"""A job's progress, fed from several threads. Reading is rationed, so that it never slows the job's output."""

import threading
import time

from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.model import Progress

_SHARE_OF_TIME = 0.1
_SAVED_SECONDS = 0.5  # a burst, such as a stack trace from every rank, is read whole


class Tracker:
    def __init__(self, loss_pattern: str, watched: bool) -> None:
        self._watcher = LogWatcher(loss_pattern)
        self._guard = threading.Lock()
        self._credit, self._credited_at = _SAVED_SECONDS, time.monotonic()
        self._readings = 0
        self._first_step_at: float | None = None
        self._stepped_at: float | None = None
        self._output_at = time.time() if watched else None
        self.note = ""

    def feed(self, chunk: bytes, stream: int) -> None:
        with self._guard:
            began = time.monotonic()
            self._credit = min(_SAVED_SECONDS, self._credit + (began - self._credited_at) * _SHARE_OF_TIME)
            self._credited_at, self._output_at = began, time.time()
            if self._credit <= 0:
                self._watcher.skim(chunk, stream)
            else:
                self._watcher.feed(chunk, stream)
                self._credit -= time.monotonic() - began

    def report(self, step: int | None, loss: float | None) -> None:
        with self._guard:
            self._watcher.report(step, loss)
            self._output_at = time.time()

    def finish(self) -> None:
        with self._guard:
            self._watcher.finish()

    def progress(self) -> Progress:
        with self._guard:
            self._watcher.settle()
            if self._watcher.readings != self._readings:
                self._readings, self._stepped_at = self._watcher.readings, self._output_at
                self._first_step_at = self._first_step_at or self._stepped_at
            return self._watcher.progress()._replace(
                first_step_at=self._first_step_at,
                stepped_at=self._stepped_at,
                output_at=self._output_at,
                note=self.note,
            )
