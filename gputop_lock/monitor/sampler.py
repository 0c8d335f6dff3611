"""The worker thread behind anything that shows the machine live."""

import threading
import time
from collections.abc import Callable

from gputop_lock.base.failures import log_failure
from gputop_lock.base.text import clean
from gputop_lock.base.threads import start_daemon
from gputop_lock.model import Snapshot
from gputop_lock.monitor.host_load import HostLoad
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.rereading import with_readings

_PATIENCE_SECONDS = 2.0
# A reading this soon after a whole one takes only the GPUs, unless a job or a process has come or gone.
_JOBS_LAST_SECONDS = 1.5


class Sampler:
    """`deliver` is called on the sampler's thread: a daemon, so that a hung read never delays the exit."""

    def __init__(self, monitor: Monitor, interval: float, deliver: Callable[[Snapshot], object]) -> None:
        self._monitor, self._interval, self._deliver = monitor, interval, deliver
        self._wanted = threading.Event()  # any number of refresh requests collapse into one read
        self._stopped = self._asked = False
        self._load = HostLoad()
        self._whole: tuple[float, object, Snapshot] | None = None  # when it was begun, and the tickets' names then

    def start(self) -> None:
        start_daemon("sampler", self._run)

    def refresh(self) -> None:
        """Has everything read at once."""
        self._asked = True
        self._wanted.set()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()

    def _run(self) -> None:
        snapshot = None
        while not self._stopped:
            began = time.monotonic()
            self._wanted.clear()
            try:
                snapshot = self._load.added_to(self._read(began))
                if not self._stopped:
                    self._deliver(snapshot)
                    self._monitor.record(snapshot)
                    self._load.look_if_due(snapshot)
            except Exception as error:  # a dead thread would leave a frozen screen that looks alive
                log_failure("taking a sample", error)
                snapshot = snapshot or Snapshot(time.time(), "", -1)
                self._deliver(snapshot._replace(problems=(clean(f"reading failed, so this is old: {error!r}"),)))
            # A hair over the interval, or every other sample would come just too early for the history.
            self._wanted.wait(max(0.05, began + self._interval + 0.005 - time.monotonic()))

    def _read(self, began: float) -> Snapshot:
        monitor, whole = self._monitor, None if self._asked else self._whole
        self._whole, self._asked = None, False
        names = {name for folder in (monitor.folders.jobs, monitor.folders.waiting) for name in folder.names()}
        if whole and began - whole[0] < _JOBS_LAST_SECONDS and names == whole[1]:
            reading = monitor.hardware.read(_PATIENCE_SECONDS, detailed=monitor.detailed)
            if snapshot := with_readings(whole[2], reading, time.time()):
                return snapshot
        snapshot = monitor.snapshot(_PATIENCE_SECONDS)
        self._whole = began, names, snapshot
        return snapshot
