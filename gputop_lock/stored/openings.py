"""Finds the stored jobs that the scheduler would start now, though they are not first in their user's order."""

import os
import time
from collections.abc import Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.config import Settings
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.offline import offline_snapshot

_REST_SECONDS = 5.0  # between looks while no job starts or ends


class Openings:
    def __init__(self, settings: Settings, folders: Folders) -> None:
        self._settings, self._folders = settings, folders
        self._monitor: Monitor | None = None
        self._seen: tuple[set[str], int] | None = None
        self._looked_at, self._due = 0.0, list[str]()

    def look_again(self) -> None:
        self._seen = None

    def due(self, jobs_listing: Sequence[str]) -> list[str]:
        """Their ids. The driver is asked only once declarations leave room for one."""
        seen = {name for name in jobs_listing if name.endswith(".json")}, len(self._folders.waiting.names())
        if seen != self._seen or time.monotonic() > self._looked_at + _REST_SECONDS:
            self._seen, self._looked_at = seen, time.monotonic()
            if due := _starting(offline_snapshot(self._settings, self._folders, forecast=False)):
                self._monitor = self._monitor or Monitor(self._settings, self._folders)
                due = _starting(self._monitor.snapshot(1, events=False))
            self._due = due
        return self._due


def _starting(snapshot: Snapshot) -> list[str]:
    """Picks those that could start. One that preempts counts with a ticket too, or it would lose that meanwhile."""
    own = (job for job in snapshot.waiting if job.uid == os.geteuid())
    return [job.id for job in own if (job.obstacles[0].kind == "preempting" if job.obstacles else job.stored)]
