"""Says whether a shell line is a GPU job. Most lines are settled here, without loading the parser."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputop_lock.base.folders import DEFAULT_STATE
from gputop_lock.base.text import clean
from gputop_lock.guard import tables

if TYPE_CHECKING:
    from gputop_lock.guard.classify.line import Step

NO_SIGN = "nothing in it points to a GPU"
CPU_SECONDS = 0.2  # for reading a whole line
END_CHARACTERS = 1000  # read at each end of a line that takes longer


class Classification(NamedTuple):
    gpu: bool
    why: str
    need_mib: int | None = None
    devices: tuple[str, ...] = ()  # the ids that the text spells out
    jobs: tuple[Step, ...] = ()
    steps: tuple[Step, ...] = ()  # every command, job or not
    complete: bool = True  # False if the line was too large to read in full
    sound: bool = True  # False after a syntax error, when no command can be wrapped where it stands


def classify(
    line: str, extra_patterns: Sequence[str] = (), skip_patterns: Sequence[str] = (), lock_folder: str = DEFAULT_STATE
) -> Classification:
    if not extra_patterns and not has_telling_word(line):
        return Classification(False, NO_SIGN)
    return classify_parsed(line, extra_patterns, skip_patterns, lock_folder)


def classify_parsed(
    line: str, extra_patterns: Sequence[str], skip_patterns: Sequence[str], lock_folder: str
) -> Classification:
    """Classifies by parsing the line, or only its ends where the whole takes too long."""
    from gputop_lock.guard.shell.parse import TooSlowError

    try:
        return _within(line, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS)
    except TooSlowError:
        pass
    tail = re.sub(r"^[^;&|\n]*[;&|\n]+", "", line[-END_CHARACTERS:])
    for end in (tail, line[:END_CHARACTERS]):
        try:
            classified = _within(end, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS / 2)
        except TooSlowError:
            continue
        if classified.gpu:
            return classified._replace(jobs=(), steps=(), complete=False)
    return Classification(False, "too large to read in full, and neither end points to a GPU", complete=False)


def _within(line: str, extra: Sequence[str], skip: Sequence[str], lock_folder: str, seconds: float) -> Classification:
    from gputop_lock.guard.classify.line import read_line
    from gputop_lock.guard.classify.overrides import choose_jobs

    script, steps = read_line(line, lock_folder, time.thread_time() + seconds)
    jobs, need, why_not = choose_jobs(line, script, steps, extra, skip)
    if not jobs:
        why = why_not or next((step.decision.why for step in steps if step.decision.why), NO_SIGN)
        return Classification(False, _readable(why))
    devices = dict.fromkeys(device for job in jobs if job.decision.hints for device in job.decision.hints.devices)
    return Classification(
        True, _readable(jobs[0].decision.why), need, tuple(devices), tuple(jobs), tuple(steps), sound=script.sound
    )


def _readable(why: str) -> str:
    from gputop_lock.base.masking import mask_line
    from gputop_lock.guard.shell.words import shown

    return clean(mask_line(shown(why)), 120)


def has_telling_word(line: str) -> bool:
    """False only where no rule can find a GPU job."""
    text = line.lower().replace("\\\n", "").translate({ord(mark): None for mark in "'\"\\"})
    if any(stem in text for stem in _STEMS):
        return True
    spaced = re.sub("[^a-z0-9]+", "_", text)
    words = set(spaced.split("_"))
    listed = (tables.GPU_PROGRAMS, tables.GPU_VERBS, tables.GPU_PACKAGES, tables.GPU_ONLY_OPTIONS)
    for name in (name for table in (*listed, tables.PARALLEL_OPTIONS, tables.MODEL_OPTIONS) for name in table):
        name = name.replace("-", "_").replace(".", "_")
        if name in words or ("_" in name and name in spaced):
            return True
    return False


_STEMS = (
    *tables.JOB_WORDS,
    *tables.GPU_WORDS,
    *tables.GPU_VALUES,
    *tables.VIDEO_ENGINES,
    *tables.MODEL_ENDINGS,
    *tables.MODEL_FAMILIES,
    *tables.GPU_ONLY_VALUES,
    *(start.lower() for start in tables.GPU_VARIABLE_STARTS),
    *("device", "ngl", "nvidia", "nvcc", "--nv", "cuarray", "tun", "fit"),
)
