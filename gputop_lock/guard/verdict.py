"""Says whether a shell line is a GPU job. Most lines are settled here, without loading the parser."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputop_lock.base.folders import DEFAULT_STATE
from gputop_lock.guard import programs, signs

if TYPE_CHECKING:
    from gputop_lock.guard.lines import Step

NO_SIGN = "nothing in it points to a GPU"


class Verdict(NamedTuple):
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
) -> Verdict:
    if not extra_patterns and not has_telling_word(line):
        return Verdict(False, NO_SIGN)
    from gputop_lock.guard.decide import decide

    return decide(line, extra_patterns, skip_patterns, lock_folder)


def has_telling_word(line: str) -> bool:
    """False only where no rule can find a GPU job."""
    text = line.lower().replace("\\\n", "").translate({ord(mark): None for mark in "'\"\\"})
    if any(stem in text for stem in _STEMS):
        return True
    spaced = re.sub("[^a-z0-9]+", "_", text)
    words = set(spaced.split("_"))
    tables = (programs.GPU_PROGRAMS, programs.GPU_VERBS, programs.GPU_PACKAGES, signs.GPU_ONLY_OPTIONS)
    for name in (name for table in (*tables, signs.PARALLEL_OPTIONS, signs.MODEL_OPTIONS) for name in table):
        name = name.replace("-", "_").replace(".", "_")
        if name in words or ("_" in name and name in spaced):
            return True
    return False


_STEMS = (
    *signs.JOB_WORDS,
    *signs.GPU_WORDS,
    *signs.GPU_VALUES,
    *signs.VIDEO_ENGINES,
    *signs.MODEL_ENDINGS,
    *signs.MODEL_FAMILIES,
    *signs.GPU_ONLY_VALUES,
    *(start.lower() for start in signs.GPU_VARIABLE_STARTS),
    *("device", "ngl", "nvidia", "nvcc", "--nv", "cuarray", "tun", "fit"),
)
