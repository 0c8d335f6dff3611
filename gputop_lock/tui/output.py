"""The end of a detached job's or a task's log, as a terminal would have left it."""

import os
from functools import lru_cache

from rich.text import Text

from gputop_lock.base.files import closing
from gputop_lock.base.masking import mask_line
from gputop_lock.base.text import clean
from gputop_lock.jobs.logs import log_path
from gputop_lock.render.redraws import without_stale_frames

# Most of a log can be redraws of bars, so far more is read than is shown.
_TAIL_BYTES, _LINES_READ, _MOST_LINES, _LONGEST_LINE = 1 << 19, 2000, 200, 1000


def output_of(job_id: str) -> tuple[str, ...] | None:
    """None unless the caller has a log of that job."""
    return shown_output(str(log_path(job_id))) if job_id.isalnum() else None


def own_tail(path: str, most_bytes: int) -> list[bytes] | None:
    """The last lines of a file. None unless it is the caller's own."""
    try:
        with closing(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as fd:
            found = os.fstat(fd)
            if found.st_uid != os.geteuid():
                return None
            tail = os.pread(fd, most_bytes, max(0, found.st_size - most_bytes))
    except (OSError, ValueError):
        return None
    lines = tail.removesuffix(b"\n").split(b"\n") if tail else []
    return lines[1:] if found.st_size > most_bytes and len(lines) > 1 else lines


def shown_output(path: str) -> tuple[str, ...] | None:
    if (whole := own_tail(path, _TAIL_BYTES)) is None:
        return None
    # A progress bar redraws its line; only its last state counts.
    states = [line.rstrip(b"\r").rpartition(b"\r")[2][: 4 * _LONGEST_LINE] for line in whole[-_LINES_READ:]]
    return tuple(map(_shown, without_stale_frames(states)[-_MOST_LINES:]))


@lru_cache(maxsize=2 * _MOST_LINES)
def _shown(line: bytes) -> str:
    return clean(mask_line(Text.from_ansi(line.decode(errors="replace")).plain.expandtabs(4)), _LONGEST_LINE)
