"""Does slow work on a thread, for a screen that wants it again and again but never waits for it."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gputop_lock.base.threads import start_daemon

T = TypeVar("T")


class BackgroundFetch(Generic[T]):
    """One daemon thread, started on first use, which only ever takes up the newest request."""

    def __init__(self, name: str, done: Callable[[Exception | None], object]) -> None:
        self._name, self._done = name, done
        self._request: tuple[Hashable, object, Callable[[], T]] | None = None
        self._answer: tuple[Hashable, T] | None = None
        self._asked = threading.Event()

    def get(self, subject: Hashable, stamp: object, work: Callable[[], T]) -> T | None:
        """The last answer about `subject`, if there is one yet. `work` is done anew whenever `stamp` changes."""
        if (before := self._request) is None or before[:2] != (subject, stamp):
            self._request = subject, stamp, work
            self._asked.set()
            if before is None:
                start_daemon(self._name, self._run)
        answer = self._answer
        return answer[1] if answer and answer[0] == subject else None

    def _run(self) -> None:
        failed: Hashable = None
        while self._asked.wait() and self._request:
            self._asked.clear()
            subject, _, work = self._request
            try:
                self._answer = subject, work()
            except Exception as error:
                if subject != failed:  # told once, not every second
                    self._done(error)
                failed = subject
            else:
                self._done(None)
