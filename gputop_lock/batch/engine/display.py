"""A run's progress on stderr: a live bar on a terminal, and a line now and then elsewhere."""

import os
import time
from contextlib import suppress

from gputop_lock.jobs.notices import say
from gputop_lock.render.batch_progress import Standing, progress_bar, progress_words

_REDRAW_SECONDS, _REPEAT_SECONDS = 0.1, 15.0


class Display:
    def __init__(self) -> None:
        self._drawn = False
        self._shown_at = time.monotonic() - _REPEAT_SECONDS
        self._said = 0, ""

    def tell(self, message: str) -> None:
        if message:
            self.clear()
            say(message)

    def show(self, standing: Standing) -> None:
        now, columns = time.monotonic(), _columns()
        if columns and (now - self._shown_at >= _REDRAW_SECONDS or not self._drawn):
            _write(f"\r{progress_bar(standing, columns - 1)}\x1b[K")
            self._drawn, self._shown_at = True, now
        elif (
            not columns and now - self._shown_at >= _REPEAT_SECONDS and (standing.over, standing.held_up) != self._said
        ):
            say(progress_words(standing))
            self._said, self._shown_at = (standing.over, standing.held_up), now

    def clear(self) -> None:
        if self._drawn:
            _write("\r\x1b[K")
            self._drawn = False


def _columns() -> int:
    with suppress(OSError):
        if os.environ.get("TERM") != "dumb" and os.tcgetpgrp(2) == os.getpgrp():
            return os.get_terminal_size(2).columns or 80
    return 0


def _write(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode())
