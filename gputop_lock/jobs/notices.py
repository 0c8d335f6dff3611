"""gpulock's own messages. They go to stderr, and a stderr that can't be written is no reason to fail."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

OFF_NOTICE = "the lock is off for you: running at once, unlocked (`gpulock on` turns it back on)"
SLOW_NOTICE = "the NVIDIA driver is slow to answer: waiting for it (`gpulock doctor` may say why)"
_TAIL_BYTES = 64
_job_tail = b""  # the last that the job has written where these messages go


def note_job_output(chunk: bytes) -> None:
    global _job_tail
    _job_tail = (_job_tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]


def _line_break() -> str:
    """Ends a line that the job has left open, as a progress bar does."""
    global _job_tail
    text, _job_tail = re.sub(rb"\x1b[\[(][0-9;?]*[A-Za-z]", b"", _job_tail) if _job_tail else b"", b""
    return "\n" if text[-1:] not in b"\r\n" else ""


def _write(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode(errors="replace"))


def say(message: str) -> None:
    _write(f"{_line_break()}gpulock: {message}\n")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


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
