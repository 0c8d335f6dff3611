"""What the caller's own ledger says of a command: whether it used a GPU when it last ran under the lock."""

import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gputop_lock.base.fields import Fields
from gputop_lock.base.files import closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean

MOST_BYTES = 1 << 20  # of the newest lines, which is a few thousand jobs
SHORTEST_WATCHED_SECONDS = 2.0  # a job's GPUs are read this often, so a shorter one may have used them unseen
_STORED_CHARACTERS = 200
_MOST_COMPARED = 200
_MOVED_VARIABLES = r"^env (?:(?:PYTHON|LD_|HOME|XDG_|GPULOCK_DIR)\w*=\S* )+"  # as the hook's own rewriting leaves them


class Lesson(NamedTuple):
    peak_mib: int | None  # None: it finished without touching a GPU
    gpu_count: int
    started_at: float


class Lessons:
    def __init__(self, ledger_lines: bytes) -> None:
        """The lines come oldest first."""
        self._lines = ledger_lines
        self._by_folder: dict[str, list[bytes]] = {}  # as a script may ask about hundreds of commands

    def mention(self, program: str) -> bool:
        """False only if no lesson can be about a command with this word."""
        return _as_stored(program) in self._lines

    def about_words(self, argv: Sequence[str], folder: Callable[[], str]) -> Lesson | None:
        if not self.mention(argv[0]):
            return None
        from gputop_lock.base.masking import mask_argv

        return self._latest(mask_argv(argv), argv[0], folder())

    def about_line(self, line: str, folder: Callable[[], str]) -> Lesson | None:
        """For a line that ran as a whole, under `gpulock run -c`."""
        if not (words := line.split(maxsplit=1)) or not self.mention(words[0]):
            return None
        from gputop_lock.base.masking import mask_line

        return self._latest(mask_line(line), words[0], folder())

    def _latest(self, command: str, program: str, folder: str) -> Lesson | None:
        stored, folder = clean(command, _STORED_CHARACTERS), clean(folder, _STORED_CHARACTERS)
        if folder not in self._by_folder:
            in_folder = b'"cwd":"' + _as_stored(folder)
            self._by_folder[folder] = [each for each in self._lines.splitlines() if in_folder in each]
        first_word, last_word = _as_stored(program), _as_stored(re.findall(r"^|[\w.-]+", stored)[-1])
        alike = (each for each in reversed(self._by_folder[folder]) if last_word in each and first_word in each)
        for line in islice(alike, _MOST_COMPARED):
            event = Fields.parse(line)
            same = event.text("cwd") == folder and _is_same(event.text("cmd"), stored)
            # Two long commands can differ past what is stored, so such a match clears nothing.
            if same and (lesson := lesson_of(event)) and (lesson.peak_mib or len(command) <= _STORED_CHARACTERS):
                return lesson
        return None


def lesson_of(event: Fields) -> Lesson | None:
    """None where the record proves nothing, as of a job that failed before it could reach its GPU."""
    at, seconds, count = event.number("at") or 0.0, event.number("seconds") or 0.0, len(event.items("gpus"))
    if event.text("job_kind") or event.text("kind") not in ("ran", "failed", "cancelled", "preempted", "retried"):
        return None
    if peak_mib := event.whole("peak_mib"):
        return Lesson(peak_mib, count, at - seconds)
    was_idle = event.number("mean_util") == 0 and seconds >= SHORTEST_WATCHED_SECONDS
    return Lesson(None, count, at - seconds) if was_idle and event.text("kind") == "ran" else None


def _as_stored(text: str) -> bytes:
    """The start of the text, as far as every way of writing JSON leaves it alone."""
    return json.dumps(text[:_STORED_CHARACTERS])[1:-1].partition("\\")[0].encode()


def _is_same(recorded: str, command: str) -> bool:
    recorded = re.sub(_MOVED_VARIABLES, "", recorded)
    if _without_quotes(recorded) != _without_quotes(command):  # far quicker than splitting
        return False
    with suppress(ValueError):
        return recorded == command or shlex.split(recorded) == shlex.split(command)
    return False


def _without_quotes(command: str) -> str:
    return re.sub(r"""[\s'"\\]""", "", command)


def read_lessons(folders: Folders | None) -> Lessons:
    """From the caller's own ledger alone, so that no colleague can steer the guard."""
    pieces, room = [], MOST_BYTES
    if mine := folders and folders.records_of(os.geteuid()):
        for name in sorted((name for name in mine.names() if name.startswith("events-")), reverse=True):
            with suppress(OSError), closing(mine.open(name)) as fd:
                pieces.append(os.pread(fd, room, max(0, os.fstat(fd).st_size - room)))
                room -= len(pieces[-1])
            if not room:
                break
    return Lessons(b"\n".join(reversed(pieces)))
