"""Where the app gets what it shows, and this machine as such a source."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from gputop_lock.errors import UsageError
from gputop_lock.locks.tickets import Pid
from gputop_lock.model import Snapshot
from gputop_lock.monitor.details import BatchWish, Details, Wish
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.sampler import Sampler
from gputop_lock.records.archive import Past, read_archive
from gputop_lock.tui.background_fetch import BackgroundFetch
from gputop_lock.tui.batch_counts import BatchCounts
from gputop_lock.tui.gpuless_jobs import GpulessJobs

if TYPE_CHECKING:
    from gputop_lock.monitor.inspection import Inspector
    from gputop_lock.monitor.remote.host import Host
    from gputop_lock.tui.batch_tasks import BatchTasks
    from gputop_lock.tui.commands import Reply

READ_ONLY = "Other servers are read-only: log in there to change anything."


class Feed:
    """What the app reads and acts through; this base is empty and read-only. Only `run` and `send` may block."""

    def __init__(self) -> None:
        self.latest: Snapshot | None = None
        self.hosts: tuple[Host, ...] = ()  # other servers; `latest` is then of the one that is open
        self._wake: Callable[[Exception | None], object] = lambda _: None

    def listen(self, wake: Callable[[Exception | None], object]) -> None:
        """`wake` is called, on any thread, whenever there is something new to show, or reading it has failed."""
        self._wake = wake

    def refresh(self) -> None:
        pass

    def open(self, host: str) -> None:
        """Makes `latest` that host's, as of now; "" for none."""

    def past(self, span: float) -> Past | None:
        """The long history, once it has been read. Asked for every frame, with 0 while none is wanted."""
        return None

    def details(self, subject: Hashable, wish: Wish | BatchWish | None) -> Details | None:
        """A page's details, once they have been read. Asked for every frame, with no wish while none are wanted."""
        return None

    def set_enabled(self, enabled: bool) -> None:
        raise UsageError(READ_ONLY)

    def run(self, words: Sequence[str]) -> Reply:
        """Runs that `gpulock` command."""
        raise UsageError(READ_ONLY)

    def send(self, process: Pid, number: signal.Signals) -> None:
        raise UsageError(READ_ONLY)


class LocalFeed(Feed):
    """This machine's newest snapshot. What few viewers need is imported late, to keep the first frame quick."""

    def __init__(
        self,
        monitor: Monitor,
        interval: float,
        extend: Callable[[Past], Past] = lambda past: past,
        recast: Callable[[Details, Wish | BatchWish], Details] = lambda details, _: details,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """The demo adds to the long history with `extend`, makes up details with `recast`, and has an `environment`
        in which commands find its folders.
        """
        super().__init__()
        self.sampler = Sampler(monitor, interval, self._deliver)
        self._monitor, self._extend, self._recast = monitor, extend, recast
        self._switched: tuple[float, bool] | None = None
        self._guard = threading.Lock()
        self._pasts: BackgroundFetch[Past] = BackgroundFetch("history", lambda error: self._wake(error))
        self._details: BackgroundFetch[Details] = BackgroundFetch("details", lambda error: self._wake(error))
        self._inspector: Inspector | None = None
        self._tasks: BatchTasks | None = None
        self._gpuless, self._counts, self._environment = GpulessJobs(monitor.folders), BatchCounts(), environment

    def refresh(self) -> None:
        self.sampler.refresh()

    def past(self, span: float) -> Past | None:
        if not span or (snapshot := self.latest) is None:
            return None
        labels = {gpu.uuid: gpu.label for gpu in snapshot.gpus}
        stamp = snapshot.at // min(60, span / 240), labels
        folders = self._monitor.folders
        return self._pasts.get(span, stamp, lambda: self._extend(read_archive(folders, span, snapshot.at, labels)))

    def details(self, subject: Hashable, wish: Wish | BatchWish | None) -> Details | None:
        was_detailed, self._monitor.detailed = self._monitor.detailed, isinstance(wish, Wish)
        if wish is None or self.latest is None:
            return None
        if isinstance(wish, BatchWish):
            return self._details.get(subject, (self.latest.at, wish), lambda: self._read_tasks(wish))
        if not was_detailed:
            self.refresh()
        return self._details.get(subject, self.latest.at, lambda: self._inspect(wish))

    def _inspect(self, wish: Wish) -> Details:
        from gputop_lock.monitor.inspection import Inspector
        from gputop_lock.tui.output import output_of

        self._inspector = self._inspector or Inspector(self._monitor.folders)
        return self._recast(self._inspector.read(wish), wish)._replace(output=output_of(wish.job))

    def _read_tasks(self, wish: BatchWish) -> Details:
        from gputop_lock.tui.batch_tasks import BatchTasks

        self._tasks = self._tasks or BatchTasks()
        return self._recast(self._tasks.read(wish), wish)

    def set_enabled(self, enabled: bool) -> None:
        """Switches the lock, which shows at once, even while the driver holds up the next snapshot."""
        self._monitor.set_enabled(enabled)
        with self._guard:
            self._switched = time.time(), enabled
            self.latest = self.latest and self.latest._replace(enabled=enabled)

    def run(self, words: Sequence[str]) -> Reply:
        from gputop_lock.tui.commands import run_gpulock

        return run_gpulock(words, self._environment)

    def send(self, process: Pid, number: signal.Signals) -> None:
        from gputop_lock.jobs.signalling import signal_mine

        signal_mine(process, number)

    def _deliver(self, snapshot: Snapshot) -> None:
        snapshot = self._counts.added_to(self._gpuless.added_to(snapshot))
        with self._guard:
            if self._switched and snapshot.at <= self._switched[0]:  # it was being read as the key was pressed
                snapshot = snapshot._replace(enabled=self._switched[1])
            self.latest, self._switched = snapshot, None
        self._wake(None)
