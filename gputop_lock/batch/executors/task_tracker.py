"""The progress of a batch's job: the step and loss of its present task, and the end of its whole grant."""

import math
import time
from collections.abc import Callable

from gputop_lock.batch.outlook import Outlook, grant_ends_at
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.model import Progress


class TaskTracker(Tracker):
    """Follows the tasks of a batch one after another."""

    def __init__(self, loss_pattern: str) -> None:
        super().__init__(loss_pattern, watched=True)
        self.read_outlook: Callable[[], Outlook] = Outlook
        self.seconds_left: Callable[[], float] = lambda: math.inf  # of the grant's limit
        self._grant_began = self._task_began = time.time()
        self._room = 0

    def begin_task(self, note: str, command: str, room: int) -> None:
        """After this task the grant may take `room` more."""
        self.restart(note, command)
        self._task_began, self._room = time.time(), room

    def progress(self) -> Progress:
        task, run, now = super().progress(), self.read_outlook(), time.time()
        ends_at = grant_ends_at(run, now, self._task_began, task.ends_at, self._room, self.seconds_left())
        length = ends_at - self._grant_began if ends_at else 0.0
        fraction = min(1.0, round((now - self._grant_began) / length, 2)) if length > 0 else None
        grant = task._replace(fraction=fraction, ends_at=ends_at)
        if not run.total:
            return grant
        return grant._replace(
            tasks_done=run.done, tasks_failed=run.failed, tasks_total=run.total, tasks_end_at=run.ends_at
        )
