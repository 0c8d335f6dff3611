"""Several servers at once. Each has its own ssh and thread."""

import threading
import time
from collections.abc import Callable, Iterable

from gputop_lock.base.threads import start_daemon
from gputop_lock.monitor.remote.host import Host
from gputop_lock.monitor.remote.link import Link, Timing
from gputop_lock.monitor.remote.names import host_names
from gputop_lock.monitor.remote.ssh import MOST_DIALS

_STOP_SECONDS = 1.0


class Remotes:
    """`deliver` gets all hosts, in the order given, whenever one changes: on its thread, one call at a time.

    `command` is Settings.remote_command. Raises UsageError for a name that is no host's.
    """

    def __init__(
        self,
        names: Iterable[str],
        command: str,
        interval: float | None,
        deliver: Callable[[tuple[Host, ...]], object],
        timing: Timing | None = None,
    ) -> None:
        self._links = [Link(name, command, interval, timing or Timing(), self._changed) for name in host_names(names)]
        self._deliver = deliver
        self._delivering = threading.Lock()
        self._threads: list[threading.Thread] = []

    @property
    def hosts(self) -> tuple[Host, ...]:
        return tuple(link.host for link in self._links)

    def start(self) -> None:
        self._threads = [start_daemon(f"host {link.host.name}", link.run) for link in self._links]

    def refresh(self) -> None:
        """Live hosts read now, and dead ones are tried now."""
        for link in self._links:
            link.refresh()

    def want_past(self, name: str, span: float) -> None:
        """Has that host keep `Host.past` up to date for this many seconds back; 0 ends that."""
        for link in self._links:
            if link.host.name == name and link.span != span:
                link.span = span
                link.refresh()

    def stop(self) -> None:
        for link in self._links:
            link.stop()
        self.join(_STOP_SECONDS)

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _changed(self) -> None:
        with self._delivering:
            self._deliver(self.hosts)


def read_once(names: Iterable[str], command: str) -> tuple[Host, ...]:
    """Each host with one Snapshot, or with the cause of having none."""
    timing = Timing(dead=15.0)  # the far end waits up to 10 s for its driver
    remotes = Remotes(names, command, None, lambda _: None, timing)
    remotes.start()
    remotes.join((2 + len(remotes.hosts) // MOST_DIALS) * timing.dead)
    remotes.stop()
    return remotes.hosts
