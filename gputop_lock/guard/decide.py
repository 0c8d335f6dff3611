"""Turns the rulings on a line's commands, its markers and the user's patterns into one verdict."""

import re
import time
from collections.abc import Sequence

from gputop_lock.base.text import clean
from gputop_lock.guard.demand import Demand, read_demand, read_options
from gputop_lock.guard.judge import LOCKED, Ruling
from gputop_lock.guard.lines import Step, read_line
from gputop_lock.guard.markers import Marker, read_marker
from gputop_lock.guard.programs import BUILTINS, HARMLESS, PROFILE_FUNCTIONS
from gputop_lock.guard.shell import Script, TooSlowError
from gputop_lock.guard.verdict import NO_SIGN, Verdict
from gputop_lock.guard.words import encode, shown

CPU_SECONDS = 0.2  # for reading a whole line
END_CHARACTERS = 1000  # read at each end of a line that takes longer
PATTERN_CHARACTERS = 10_000


def decide(line: str, extra_patterns: Sequence[str], skip_patterns: Sequence[str], lock_folder: str) -> Verdict:
    try:
        return _decide(line, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS)
    except TooSlowError:
        pass
    tail = re.sub(r"^[^;&|\n]*[;&|\n]+", "", line[-END_CHARACTERS:])
    for end in (tail, line[:END_CHARACTERS]):
        try:
            verdict = _decide(end, extra_patterns, skip_patterns, lock_folder, CPU_SECONDS / 2)
        except TooSlowError:
            continue
        if verdict.gpu:
            return verdict._replace(jobs=(), steps=(), complete=False)
    return Verdict(False, "too large to read in full, and neither end points to a GPU", complete=False)


def _decide(line: str, extra: Sequence[str], skip: Sequence[str], lock_folder: str, seconds: float) -> Verdict:
    script, steps = read_line(line, lock_folder, time.thread_time() + seconds)
    locked = any(step.ruling.why == LOCKED for step in steps)
    source = encode(line)
    groups = _group_by_marker(source, script, steps)
    jobs: list[Step] = []
    why_not, need = LOCKED if locked else "", None
    for marker, group in groups:
        found = [step for step in group if step.ruling.demand]
        if marker and not marker.gpu:
            found, why_not = [], "the marker # nogpu"
        elif marker and not (locked and group[-1].ruling.settled):
            need = max(need or 0, marker.need_mib or 0) or None
            found = _force(_marked(group, found), "the marker # gpu")
        elif pattern := _matching(skip, line):
            found, why_not = [], f"the skip pattern {pattern}"
        elif not locked and (pattern := _matching(extra, line)):
            named = [step for step in group if _matching(extra, " ".join(word.text for word in step.command.words))]
            forced = _force(
                [step for step in _likeliest(named or group) if not step.ruling.demand], f"the pattern {pattern}"
            )
            found += forced if named or not found else []
        jobs += found
    if not jobs:
        why = why_not or next((step.ruling.why for step in steps if step.ruling.why), NO_SIGN)
        return Verdict(False, _readable(why))
    jobs.sort(key=lambda step: step.command.words[0].start)
    devices = dict.fromkeys(device for job in jobs if job.ruling.demand for device in job.ruling.demand.devices)
    return Verdict(
        True, _readable(jobs[0].ruling.why), need, tuple(devices), tuple(jobs), tuple(steps), sound=script.sound
    )


def _readable(why: str) -> str:
    from gputop_lock.base.masking import mask_line

    return clean(mask_line(shown(why)), 120)


def _group_by_marker(source: bytes, script: Script, steps: list[Step]) -> list[tuple[Marker | None, list[Step]]]:
    """A marker rules the commands of its own row. One that ends the line rules the unmarked rows too."""
    groups: list[tuple[Marker | None, list[Step]]] = []
    last: Marker | None = None
    joined = re.sub(rb"\\\n|&&\n|\|\n", lambda found: b" " * len(found[0]), source)
    final_end = max((step.command.words[-1].end for step in steps), default=0)
    for comment in script.comments[-100:]:
        if not (marker := read_marker(comment.text)):
            continue
        if comment.start >= final_end:
            last = marker
            continue
        row = range(joined.rfind(b"\n", 0, comment.start) + 1, comment.start + 1)
        groups.append((marker, [step for step in steps if step.command.words[-1].end in row]))
        steps = [step for step in steps if step.command.words[-1].end not in row]
    return [(marker, group) for marker, group in (*groups, (last, steps)) if group]


def _likeliest(steps: list[Step]) -> list[Step]:
    """The commands that a marker or a pattern must have meant, when none shows a sign of its own."""
    unsettled = [step for step in steps if not step.ruling.settled]
    programs = [step for step in steps if step.program and step.program not in BUILTINS | PROFILE_FUNCTIONS]
    return (
        unsettled or [step for step in programs if step.ruling.why or step.program not in HARMLESS] or programs or steps
    )


def _marked(steps: list[Step], found: list[Step]) -> list[Step]:
    if not found:
        return _likeliest(steps)
    return found if steps[-1].ruling.settled or steps[-1].ruling.demand else [*found, steps[-1]]


def _force(steps: list[Step], why: str) -> list[Step]:
    def demand(step: Step) -> Demand:
        stated = read_demand(read_options([word.text for word in step.command.words]))
        return step.ruling.demand or stated._replace(visible=step.visible or None)

    return [step._replace(ruling=Ruling(why, demand(step))) for step in steps]


def _matching(patterns: Sequence[str], text: str) -> str | None:
    for pattern in patterns:
        try:
            if re.search(pattern, text[:PATTERN_CHARACTERS]):
                return pattern
        except (re.error, OverflowError, RecursionError):
            continue  # status and the dashboard list it
    return None
