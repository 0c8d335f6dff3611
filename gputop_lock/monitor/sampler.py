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

_PATIENCE_SECONDS = 2.0


class Sampler:
    """`deliver` is called on the sampler's thread: a daemon, so that a hung read never delays the exit."""

    def __init__(self, monitor: Monitor, interval: float, deliver: Callable[[Snapshot], object]) -> None:
        self._monitor, self._interval, self._deliver = monitor, interval, deliver
        self._wanted = threading.Event()  # any number of refresh requests collapse into one read
        self._stopped = False
        self._load = HostLoad()

    def start(self) -> None:
        start_daemon("sampler", self._run)

    def refresh(self) -> None:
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
                snapshot = self._load.added_to(self._monitor.snapshot(_PATIENCE_SECONDS))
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
