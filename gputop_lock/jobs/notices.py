"""gpulock's own messages. They go to stderr, and a stderr that can't be written is no reason to fail."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from gputop_lock.base.text import cut
from gputop_lock.base.units import format_duration

SLOW_NOTICE = "the NVIDIA driver is slow to answer: waiting for it (`gpulock doctor` may say why)"
_RECOUNT_SECONDS, _REPEAT_SECONDS = 3.0, 15.0


def _write(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode(errors="replace"))


def say(message: str) -> None:
    _write(f"gpulock: {message}\n")


def live_columns() -> int:
    """0 unless stderr is a terminal that is ours to redraw."""
    with suppress(OSError):
        if os.tcgetpgrp(2) == os.getpgrp() and os.environ.get("TERM") != "dumb":
            return os.get_terminal_size(2).columns or 80
    return 0


class LiveLine:
    """A line on the terminal that is drawn over itself."""

    def __init__(self) -> None:
        self.drawn = False

    def draw(self, line: str) -> None:
        _write(f"\r{line}\x1b[K")
        self.drawn = True

    def clear(self) -> None:
        if self.drawn:
            _write("\r\x1b[K")
            self.drawn = False


class WaitLine(LiveLine):
    """One live line on a terminal; elsewhere a line now and then, when there is news."""

    def __init__(self, job_id: str) -> None:
        super().__init__()
        self._job_id, self._began = job_id, time.monotonic()
        self._reason, self._place, self._counted_at = "", 0, float("-inf")

    @property
    def shown(self) -> bool:
        return bool(self._place)

    def show(self, reason: str, count_place: Callable[[], int]) -> None:
        now, columns = time.monotonic(), live_columns()
        changed, age = reason != self._reason, now - self._counted_at
        if not columns and not (
            changed and (age > _REPEAT_SECONDS or (self._place > 1 and not reason.startswith("behind")))
        ):
            return
        if changed or age > _RECOUNT_SECONDS:
            self._reason, self._place, self._counted_at = reason, count_place(), now
        if columns:
            line = f"gpulock: {self._job_id} waiting {format_duration(now - self._began)}, #{self._place}: {reason}"
            self.draw(cut(line, columns - 1))
        else:
            say(f"{self._job_id} is waiting, #{self._place} in the queue: {reason}")
