"""Gives each attempt of a job the input that the first had, where that can be done."""

import os
import select
import stat
from contextlib import suppress


class StandardInput:
    def __init__(self) -> None:
        self._mode, self._offset = 0, 0
        with suppress(OSError):
            self._mode = os.fstat(0).st_mode
            self._offset = os.lseek(0, 0, os.SEEK_CUR)

    def warnings(self) -> list[str]:
        """An idle pipe, as from ssh, is no input."""
        poll = select.poll()
        poll.register(0, select.POLLIN)
        if stat.S_ISFIFO(self._mode) and any(events & select.POLLIN for _, events in poll.poll(0)):
            return ["what this job reads from its piped input is gone if it is run again; give it a file instead"]
        return []

    def rewind(self) -> None:
        if stat.S_ISREG(self._mode):
            with suppress(OSError):
                os.lseek(0, self._offset, os.SEEK_SET)
