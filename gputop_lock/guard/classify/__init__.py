"""Says whether a shell line is a GPU job. Most lines are settled here, without loading the parser."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gputop_lock.base.folders import DEFAULT_STATE
from gputop_lock.base.text import clean
from gputop_lock.guard import tables
from gputop_lock.guard.project import Project

if TYPE_CHECKING:
    from gputop_lock.guard.classify.line import Step

NO_SIGN = "nothing in it points to a GPU"
CPU_SECONDS = 0.2  # for reading a whole line
END_CHARACTERS, END_COMMANDS = 1000, 100  # the most that is read at each end of a line that takes longer
_SPLIT_CHARACTERS = 20_000
_SEPARATORS = str.maketrans("&|\n(`", ";;;;;")
_KEYWORDS = tables.names("if then elif else fi while until do done time { } !")
_NAMES_CODE = r"python|/|\.py\b|sh\b|\b(?:g?make|source|run|\w+corn)\b"


# Its annotations are not postponed: typing would compile them, which costs every hook call a millisecond.
class Classification(NamedTuple):
    gpu: bool
    why: str
    need_mib: int | None = None
    devices: tuple[str, ...] = ()  # the ids that the text spells out
    jobs: tuple["Step", ...] = ()
    steps: tuple["Step", ...] = ()  # every command, job or not
    complete: bool = True  # False if the line was too large to read in full
    sound: bool = True  # False after a syntax error, when no command can be wrapped where it stands
    file: str | None = None  # with `line`, the code that decided
    line: int | None = None
    peak_mib: int | None = None  # when its jobs last ran


def classify(
    line: str,
    extra_patterns: Sequence[str] = (),
    skip_patterns: Sequence[str] = (),
    lock_folder: str = DEFAULT_STATE,
    project: Project | None = None,
    folder: str | None = None,
) -> Classification:
    """Without a `project`, only the line's words count. `folder` is where it starts, if not in the project's."""
    if not extra_patterns and not _needs_parsing(line, project):
        return Classification(False, NO_SIGN)
    return classify_parsed(line, extra_patterns, skip_patterns, lock_folder, project, folder)


def classify_parsed(
    line: str,
    extra_patterns: Sequence[str],
    skip_patterns: Sequence[str],
    lock_folder: str,
    project: Project | None = None,
    folder: str | None = None,
) -> Classification:
    """Classifies by parsing the line, or only its ends where the whole takes too long."""
    from gputop_lock.guard.shell.parse import TooSlowError

    try:
        return _within(line, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS, project, folder)
    except TooSlowError:
        pass
    for end in _ends(line):
        try:
            classified = _within(end, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS / 2)
        except TooSlowError:
            continue
        if classified.gpu:
            return classified._replace(jobs=(), steps=(), complete=False)
    return Classification(False, "too large to read in full, and neither end points to a GPU", complete=False)


def _ends(line: str) -> tuple[str, str]:
    """The line's last commands, without one that is cut off, and its first."""
    head, tail = (re.findall(r"[^;&|\n]*[;&|\n]+|.+", end) for end in (line[:END_CHARACTERS], line[-END_CHARACTERS:]))
    return "".join((tail[1:] or tail)[-END_COMMANDS:]), "".join(head[:END_COMMANDS])


def _within(
    line: str,
    extra: Sequence[str],
    skip: Sequence[str],
    lock_folder: str,
    seconds: float,
    project: Project | None = None,
    folder: str | None = None,
) -> Classification:
    from gputop_lock.guard.classify.decision import Decision, highest_peak
    from gputop_lock.guard.classify.line import read_line
    from gputop_lock.guard.classify.overrides import choose_jobs

    folder = folder or (project.folder if project else None)
    script, steps = read_line(line, lock_folder, time.thread_time() + seconds, project, folder)
    lesson = project.lessons.about_line(line, partial(project.real_path, folder)) if project and folder else None
    jobs, need, why_not = choose_jobs(line, script, steps, extra, skip, lesson.peak_mib if lesson else None)
    reasons = (step.decision for step in steps if step.decision.why)
    decisive = jobs[0].decision if jobs else Decision(why_not) if why_not else next(reasons, Decision(NO_SIGN))
    why = decisive.why
    if project and decisive.file:
        why = f"{project.shown(decisive.file)[-60:]}{f':{decisive.line}' * bool(decisive.line)}: {why}"
    classified = Classification(bool(jobs), _readable(why), file=decisive.file, line=decisive.line)
    if not jobs:
        return classified
    devices = dict.fromkeys(device for job in jobs if job.decision.hints for device in job.decision.hints.devices)
    return classified._replace(
        need_mib=need,
        devices=tuple(devices),
        jobs=tuple(jobs),
        steps=tuple(steps),
        sound=script.sound,
        peak_mib=highest_peak([job.decision for job in jobs]),
    )


def _needs_parsing(line: str, project: Project | None) -> bool:
    """False only where neither the line's words, a file that it names, nor the ledger can show a GPU job."""
    if len(line) > _SPLIT_CHARACTERS:
        return has_telling_word(line) or bool(project and re.search(_NAMES_CODE, line))
    programs = {word for word in _first_words(line) if word not in tables.HARMLESS or word == "nvcc"}
    if not programs and not any(mark in line for mark in "\"'#\\"):  # these could hide a command, or mark one
        return False
    if has_telling_word(line):
        return True
    if not project or not programs:
        return False
    wrapped = line.split()[:20] if programs & tables.KNOWN else []
    return bool(re.search(_NAMES_CODE, line)) or any(map(project.lessons.mention, [*sorted(programs)[:20], *wrapped]))


def _first_words(line: str) -> Iterator[str]:
    """Each word that may be a command's program, and some in quoted text that are none."""
    for piece in line.replace(">&", ">").replace("&>", ">").translate(_SEPARATORS).split(";"):
        words = (word for word in piece.split() if word not in _KEYWORDS and not word.partition("=")[1])
        if first := next(words, "").strip("\"')"):
            yield first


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
