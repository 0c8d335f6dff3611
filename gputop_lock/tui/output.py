"""The end of a detached job's log, as a terminal would have left it."""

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
    if not job_id.isalnum():
        return None
    try:
        with closing(os.open(log_path(job_id), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as fd:
            found = os.fstat(fd)
            if found.st_uid != os.geteuid():
                return None
            tail = os.pread(fd, _TAIL_BYTES, max(0, found.st_size - _TAIL_BYTES))
    except OSError:
        return None
    lines = tail.removesuffix(b"\n").split(b"\n") if tail else []
    whole = lines[1:] if found.st_size > _TAIL_BYTES and len(lines) > 1 else lines
    # A progress bar redraws its line; only its last state counts.
    states = [line.rstrip(b"\r").rpartition(b"\r")[2][: 4 * _LONGEST_LINE] for line in whole[-_LINES_READ:]]
    return tuple(map(_shown, without_stale_frames(states)[-_MOST_LINES:]))


@lru_cache(maxsize=2 * _MOST_LINES)
def _shown(line: bytes) -> str:
    return clean(mask_line(Text.from_ansi(line.decode(errors="replace")).plain.expandtabs(4)), _LONGEST_LINE)
