"""Other servers as the app's source. Nothing on them can be changed from here."""

import time
from collections.abc import Iterable

from gputop_lock.monitor.remote.client import Remotes
from gputop_lock.monitor.remote.host import Host
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard.pages.hosts import as_heard
from gputop_lock.tui.feed import Feed


class RemoteFeed(Feed):
    def __init__(self, names: Iterable[str], command: str, interval: float) -> None:
        super().__init__()
        self.remotes = Remotes(names, command, interval, self._deliver)
        self.hosts = self.remotes.hosts
        self._open: Host | None = None

    def refresh(self) -> None:
        self.remotes.refresh()

    def open(self, host: str) -> None:
        before, self._open = self._open, next((each for each in self.hosts if each.name == host), None)
        if before and before.name != host:
            self.remotes.want_past(before.name, 0)
        if self._open is not before or (self._open and self._open.state != "ok"):
            self.latest = as_heard(self._open, time.time()) if self._open else None

    def past(self, span: float) -> Past | None:
        if self._open is None:
            return None
        self.remotes.want_past(self._open.name, span)
        return self._open.past if self._open.past and self._open.past.span == span else None

    def _deliver(self, hosts: tuple[Host, ...]) -> None:
        self.hosts = hosts
        if self._open is None or not any(each is self._open for each in hosts):
            self._wake(None)
