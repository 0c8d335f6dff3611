"""Wakes a waiter the moment a lock is let go, by blocking on it in the kernel."""

import fcntl
import os
import threading
from contextlib import suppress

from gputop_lock.files import Folder, unlock
from gputop_lock.threads import start_daemon


class Watcher:
    """A blocked flock can't be called off, so each runs on a daemon thread that ends when the lock comes free."""

    def __init__(self) -> None:
        self._woken = threading.Event()
        self._guard = threading.Lock()
        self._blocked: dict[str, int] = {}
        self._won: dict[str, int] = {}
        self._closed = False

    def watch(self, folder: Folder, name: str, mode: int = fcntl.LOCK_SH, *, keep: bool = False) -> None:
        """With `keep` the lock is not let go again, or a stream of plain flocks would always get in between."""
        with self._guard:
            if name in self._blocked:
                return
            try:
                self._blocked[name] = fd = folder.open(name)
            except OSError:
                self._woken.set()
                return
        try:
            start_daemon("watch", lambda: self._block(name, fd, mode, keep))
        except RuntimeError:  # out of threads: the slow tick still finds the change
            os.close(self._blocked.pop(name))

    def _block(self, name: str, fd: int, mode: int, keep: bool) -> None:
        with suppress(OSError):
            fcntl.flock(fd, mode)
        with self._guard:
            del self._blocked[name]
            if keep and not self._closed and name not in self._won:
                self._won[name] = fd
            else:
                unlock(fd)
        self._woken.set()

    def is_watching(self, name: str) -> bool:
        return name in self._blocked

    def wait(self, seconds: float) -> bool:
        """True if something came free."""
        woken = self._woken.wait(seconds)
        if woken:
            self._woken.clear()
        return woken

    def collect(self) -> dict[str, int]:
        """The locks that were kept, by file name. They are now the caller's."""
        with self._guard:
            won, self._won = self._won, {}
        return won

    def close(self) -> None:
        self._closed = True
        for fd in self.collect().values():
            unlock(fd)
