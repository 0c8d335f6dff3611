"""Wakes a waiter the moment a lock is let go, by blocking on it in the kernel."""

import fcntl
import os
import threading
from contextlib import suppress

from gputop_lock.base.files import Folder, unlock
from gputop_lock.base.threads import start_daemon

# A blocked flock can't be called off, so each has a daemon thread until its lock comes free. Waiters share those
# threads, or a program that keeps asking with wait=0 would pile them up.
_Lock = tuple[int, int, int]  # device, inode, mode
_interested: dict[_Lock, dict["Watcher", tuple[str, bool]]] = {}
_guard = threading.Lock()


def _forget_the_parents_threads() -> None:
    global _guard
    _guard = threading.Lock()
    _interested.clear()


os.register_at_fork(after_in_child=_forget_the_parents_threads)


class Watcher:
    def __init__(self) -> None:
        self._woken = threading.Event()
        self._watching: set[str] = set()
        self._won: dict[str, int] = {}

    def watch(self, folder: Folder, name: str, mode: int = fcntl.LOCK_SH, *, keep: bool = False) -> None:
        """Blocks on the file's lock in the background. With `keep` it is kept, or plain flocks would get in between."""
        if name in self._watching:
            return
        try:
            fd = folder.open(name)
        except OSError:
            self._woken.set()
            return
        found = os.fstat(fd)
        lock = found.st_dev, found.st_ino, mode
        with _guard:
            try:
                if lock in _interested:
                    os.close(fd)
                else:
                    start_daemon("watch", lambda: Watcher._block(lock, fd))
            except RuntimeError:  # out of threads: the tick still finds the change
                os.close(fd)
                return
            _interested.setdefault(lock, {})[self] = name, keep
            self._watching.add(name)

    @staticmethod
    def _block(lock: _Lock, fd: int) -> None:
        with suppress(OSError):
            fcntl.flock(fd, lock[2])
        with _guard:
            watchers = _interested.pop(lock)
            taker = next((each for each, (name, keep) in watchers.items() if keep and name not in each._won), None)
            if taker:
                taker._won[watchers[taker][0]] = fd
            else:
                unlock(fd)
            for watcher, (name, _) in watchers.items():
                watcher._watching.discard(name)
                watcher._woken.set()

    def is_watching(self, name: str) -> bool:
        return name in self._watching

    def wait(self, seconds: float) -> bool:
        """Sleeps until something comes free, and returns whether it did."""
        woken = self._woken.wait(seconds)
        if woken:
            self._woken.clear()
        return woken

    def collect(self) -> dict[str, int]:
        """The locks that were kept, by file name. They are now the caller's."""
        with _guard:
            won, self._won = self._won, {}
        return won

    def close(self) -> None:
        with _guard:
            for watchers in _interested.values():
                watchers.pop(self, None)
        for fd in self.collect().values():
            unlock(fd)
