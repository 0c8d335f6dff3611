"""Lets the markers `# gpu`, `# gpu 8g` and `# nogpu`, and the user's patterns, overrule what a line's commands show."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.units import parse_size
from gputop_lock.errors import UsageError
from gputop_lock.guard.classify.decision import LOCKED, Decision
from gputop_lock.guard.classify.hints import GpuHints, read_hints, read_options
from gputop_lock.guard.classify.learned import USED_A_GPU
from gputop_lock.guard.classify.line import Step
from gputop_lock.guard.shell.parse import Script
from gputop_lock.guard.shell.words import encode
from gputop_lock.guard.tables import BUILTINS, HARMLESS, PROFILE_FUNCTIONS

PATTERN_CHARACTERS = 10_000
# Prose may follow a size or some punctuation. "# gpu is busy" and "# gpu 0 is busy" are only prose.
_GPU_MARKER = r"""(?ix) \#+\s* gpu
    (?: [\s:=]+ (?P<size> [0-9.]+ \s? [kmgt](?:i?b)? \b | [0-9.]+ (?=\s*(?:$|[-(,;\#])) )
      | \s* (?: $ | [(,;:\#] ) | \s+ -
    )"""


class _Marker(NamedTuple):
    gpu: bool
    need_mib: int | None = None


def choose_jobs(
    line: str, script: Script, steps: list[Step], extra: Sequence[str], skip: Sequence[str], peak_mib: int | None = None
) -> tuple[list[Step], int | None, str]:
    """The line's GPU jobs in order, the MiB that a marker declares, and what has ruled jobs out.

    `peak_mib` is what the line used when it last ran as a whole.
    """
    locked = any(step.decision.why == LOCKED for step in steps)
    jobs: list[Step] = []
    why_not, need = LOCKED if locked else "", None
    for marker, group in _group_by_marker(encode(line), script, steps):
        found = [step for step in group if step.decision.hints]
        if marker and not marker.gpu:
            found, why_not = [], "the marker # nogpu"
        elif marker and not (locked and group[-1].decision.settled):
            need = max(need or 0, marker.need_mib or 0) or None
            found = _force(_marked(group, found), "the marker # gpu")
        elif pattern := _matching(skip, line):
            found, why_not = [], f"the skip pattern {pattern}"
        elif not locked and (pattern := _matching(extra, line)):
            named = [step for step in group if _matching(extra, " ".join(word.text for word in step.command.words))]
            forced = _force(
                [step for step in _likeliest(named or group) if not step.decision.hints], f"the pattern {pattern}"
            )
            found += forced if named or not found else []
        elif peak_mib and not locked:
            found = found or _force(_likeliest(group), USED_A_GPU)
            found = [step._replace(decision=step.decision._replace(peak_mib=peak_mib)) for step in found]
        jobs += found
    return sorted(jobs, key=lambda step: step.command.words[0].start), need, why_not


def _group_by_marker(source: bytes, script: Script, steps: list[Step]) -> list[tuple[_Marker | None, list[Step]]]:
    """A marker rules the commands of its own row. One that ends the line rules the unmarked rows too."""
    groups: list[tuple[_Marker | None, list[Step]]] = []
    last: _Marker | None = None
    joined = re.sub(rb"\\\n|&&\n|\|\n", lambda found: b" " * len(found[0]), source)
    final_end = max((step.command.words[-1].end for step in steps), default=0)
    for comment in script.comments[-100:]:
        if not (marker := _read_marker(comment.text)):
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
    unsettled = [step for step in steps if not step.decision.settled]
    programs = [step for step in steps if step.program and step.program not in BUILTINS | PROFILE_FUNCTIONS]
    return (
        unsettled
        or [step for step in programs if step.decision.why or step.program not in HARMLESS]
        or programs
        or steps
    )


def _marked(steps: list[Step], found: list[Step]) -> list[Step]:
    if not found:
        return _likeliest(steps)
    return found if steps[-1].decision.settled or steps[-1].decision.hints else [*found, steps[-1]]


def _force(steps: list[Step], why: str) -> list[Step]:
    def hints(step: Step) -> GpuHints:
        stated = read_hints(read_options([word.text for word in step.command.words]))
        return step.decision.hints or stated._replace(visible=step.visible or None)

    return [step._replace(decision=Decision(why, hints(step), peak_mib=step.decision.peak_mib)) for step in steps]


def _matching(patterns: Sequence[str], text: str) -> str | None:
    for pattern in patterns:
        try:
            if re.search(pattern, text[:PATTERN_CHARACTERS]):
                return pattern
        except (re.error, OverflowError, RecursionError):
            continue  # status and the dashboard list it
    return None


def _read_marker(comment: str) -> _Marker | None:
    comment = comment[:200].strip()
    if re.match(r"(?i)#+\s*no-?gpu\b", comment):
        return _Marker(False)
    if not (found := re.match(_GPU_MARKER, comment)):
        return None
    try:
        return _Marker(True, parse_size(found["size"] or 0) or None)
    except UsageError:
        return _Marker(True)
