"""This machine's snapshots, as the app wants them: only ever the newest."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.sampler import Sampler


class LocalFeed:
    def __init__(self, monitor: Monitor, interval: float) -> None:
        self.latest: Snapshot | None = None
        self.sampler = Sampler(monitor, interval, self._deliver)
        self._monitor = monitor
        self._wake: Callable[[], object] = lambda: None
        self._switched: tuple[float, bool] | None = None
        self._guard = threading.Lock()

    def listen(self, wake: Callable[[], object]) -> None:
        self._wake = wake

    def refresh(self) -> None:
        self.sampler.refresh()

    def set_enabled(self, enabled: bool) -> None:
        """Shows at once, even while the driver holds up the next snapshot."""
        self._monitor.set_enabled(enabled)
        with self._guard:
            self._switched = time.time(), enabled
            self.latest = self.latest and replace(self.latest, enabled=enabled)

    def _deliver(self, snapshot: Snapshot) -> None:
        with self._guard:
            if self._switched and snapshot.at <= self._switched[0]:  # it was being read as the key was pressed
                snapshot = replace(snapshot, enabled=self._switched[1])
            self.latest, self._switched = snapshot, None
        self._wake()
