"""A job's progress, fed from several threads. Reading is rationed, so that it never slows the job's output."""

import threading
import time

from gputop_lock.autopilot.training.pace import Pace
from gputop_lock.autopilot.training.standing import Standing
from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.base.text import plural
from gputop_lock.model import Progress

_SHARE_OF_TIME = 0.1
_SAVED_SECONDS = 0.5  # a burst, such as a stack trace from every rank, is read whole


class Tracker:
    def __init__(self, loss_pattern: str, watched: bool, command: str = "") -> None:
        """`command` is the job's command line, which may hold its total of steps or epochs."""
        self._loss_pattern = loss_pattern
        self._watcher = LogWatcher(loss_pattern, command)
        self._pace, self._paced = Pace(), self._watcher
        self._guard = threading.Lock()
        self._credit, self._credited_at = _SAVED_SECONDS, time.monotonic()
        self._readings = 0
        self._first_step_at: float | None = None
        self._stepped_at: float | None = None
        self._output_at = time.time() if watched else None
        self.note = ""

    def restart(self, note: str, command: str = "") -> None:
        """Forgets the run so far, for the next task of a batch."""
        with self._guard:
            self._watcher, self._readings, self.note = LogWatcher(self._loss_pattern, command), 0, note
            self._first_step_at = self._stepped_at = None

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

    def report(self, step: int | None, loss: float | None, total: int | None = None) -> None:
        with self._guard:
            self._watcher.report(step, loss, total)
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
            if self._paced is not self._watcher:
                self._pace, self._paced = Pace(), self._watcher
            standing, now = self._watcher.standing(), time.time()
            self._pace.observe(standing, self._output_at or now)
            return self._watcher.progress()._replace(
                first_step_at=self._first_step_at,
                stepped_at=self._stepped_at,
                output_at=self._output_at,
                note=self.note or _tally(standing),
                fraction=None if standing.repeated else standing.fraction,
                ends_at=self._pace.ends_at(now),
            )


def _tally(standing: Standing) -> str:
    """What the run has done, where its printed step does not say."""
    if standing.epochs is None:
        return ""
    epochs = f"{standing.epochs:,} epoch{'s' * (standing.epochs != 1)}"
    return epochs if standing.steps is None else f"{plural(standing.steps, 'step')} in {epochs}"
