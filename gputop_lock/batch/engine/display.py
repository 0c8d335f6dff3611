"""A run's progress on stderr: a live bar on a terminal, and a line now and then elsewhere."""

import time

from gputop_lock.jobs.notices import LiveLine, live_columns, say
from gputop_lock.render.batch_progress import Standing, progress_bar, progress_words

_REDRAW_SECONDS, _REPEAT_SECONDS = 0.1, 15.0


class Display(LiveLine):
    def __init__(self) -> None:
        super().__init__()
        self._shown_at = time.monotonic() - _REPEAT_SECONDS
        self._said = 0, ""

    def tell(self, message: str) -> None:
        if message:
            self.clear()
            say(message)

    def show(self, standing: Standing) -> None:
        now, columns = time.monotonic(), live_columns()
        if columns and (now - self._shown_at >= _REDRAW_SECONDS or not self.drawn):
            self.draw(progress_bar(standing, columns - 1))
            self._shown_at = now
        elif (
            not columns and now - self._shown_at >= _REPEAT_SECONDS and (standing.over, standing.held_up) != self._said
        ):
            say(progress_words(standing))
            self._said, self._shown_at = (standing.over, standing.held_up), now
