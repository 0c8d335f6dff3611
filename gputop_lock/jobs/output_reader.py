"""Turns a job's output and reports into its Progress, with the times at which they came."""

from gputop_lock.autopilot.training.pace import Pace
from gputop_lock.autopilot.training.standing import Standing
from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.base.text import plural
from gputop_lock.model import Progress


class OutputReader:
    def __init__(self, loss_pattern: str, command: str) -> None:
        self.watcher, self._pace = LogWatcher(loss_pattern, command), Pace()
        self._readings = 0
        self._first_step_at: float | None = None
        self._stepped_at: float | None = None

    def progress(self, now: float, output_at: float | None, note: str) -> Progress:
        self.watcher.settle()
        if self.watcher.readings != self._readings:
            self._readings, self._stepped_at = self.watcher.readings, output_at
            self._first_step_at = self._first_step_at or self._stepped_at
        standing = self.watcher.standing()
        self._pace.observe(standing, output_at or now)
        return self.watcher.progress()._replace(
            first_step_at=self._first_step_at,
            stepped_at=self._stepped_at,
            output_at=output_at,
            note=note or _tally(standing),
            fraction=None if standing.repeated else standing.fraction,
            ends_at=self._pace.ends_at(now),
        )


def _tally(standing: Standing) -> str:
    """What the run has done, where its printed step does not say."""
    if standing.epochs is None:
        return ""
    epochs = f"{standing.epochs:,} epoch{'s' * (standing.epochs != 1)}"
    return epochs if standing.steps is None else f"{plural(standing.steps, 'step')} in {epochs}"
