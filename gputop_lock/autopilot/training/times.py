"""Finds the times on one line of lower-case text: the time left, the time taken and the time of day."""

from typing import NamedTuple

from gputop_lock.autopilot.training.patterns import Pattern


class Times(NamedTuple):
    left: float | None = None
    elapsed: float | None = None  # since its bar began
    per_step: float | None = None


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK = r"(?:\d{1,4}+ ?d(?:ays?)?,? ?)?\d{1,5}+(?::\d\d?){1,3}(?![\d:])"
_PART = r"(\d{1,9}+(?:\.\d{1,20}+)?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z/])"
_SPAN = rf"(?:{_CLOCK}|(?:{_PART}[, :]{{0,2}}){{1,4}})"
_PARTS = Pattern(_PART)
_TQDM = Pattern(rf"\[({_CLOCK})<({_CLOCK})")
_LIGHTNING = Pattern(rf" ({_CLOCK}) [•<] ({_CLOCK})")
_RICH = Pattern(rf"[━╸╺] ++(?:\d++% *+)?(?:\d++/\d++ ++)?({_CLOCK}|\d++s\b|\d++:\d\d)(?! ?\d++:)")
_SAID = Pattern(
    r"(?<![a-z])(?:eta|estimated time|remaining(?:[_ ]time)?|remain|time[_ ](?:left|remaining)|left[_ ]time)"
    rf"""["']?(?: ?\([a-z ]{{1,20}}+\))?[:=]? *+["'~]?({_SPAN})"""
)
_SAID_AFTER = Pattern(rf"(?<![\w.:])({_SPAN}) ?(?:left|remaining)\b")
_PER_STEP = Pattern(
    r"(?<![\w])(?:batch_)?(?<!data )(?<!total )time: ?(\d{1,6}+\.\d{1,20}+)(?! ?ms)"
    r"|(?:time per iteration \(ms\): *+|step_avg:(?=[\d.]++ms))(\d{1,9}+(?:\.\d{1,20}+)?)"
)
_STAMP = Pattern(r"(?<![\d:.])(?:(?:\d{4}[-/])?(\d\d)[-/]?(\d\d)[ t_])?(\d\d):(\d\d):(\d\d)(?![\d:])")
_DAYS_BEFORE_MONTH = 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334


def read_times(line: str) -> Times:
    if bar := _TQDM.re.search(line) or _LIGHTNING.re.search(line):
        return Times(_seconds(bar[2]), _seconds(bar[1]))
    said = _SAID.re.search(line) or _RICH.re.search(line) or _SAID_AFTER.re.search(line)
    step = _PER_STEP.re.search(line)
    per_step = None if not step else float(step[1]) if step[1] else float(step[2]) / 1000
    return Times(_seconds(said[1]) if said else None, None, per_step)


def seconds_between(earlier: str, later: str) -> float | None:
    """By the dates and times with which a logger began two lines."""
    stamps = []
    for line in (earlier, later):
        found = _STAMP.re.search(line, 0, 60)
        if not found or not found[1] or not 1 <= int(found[1]) <= 12:
            return None
        month, day, hour, minute, second = map(int, found.groups())
        stamps.append(((_DAYS_BEFORE_MONTH[month - 1] + day) * 24 + hour) * 3600 + minute * 60 + second)
    return stamps[1] - stamps[0] if stamps[1] > stamps[0] else None


def _seconds(span: str) -> float:
    named = sum(float(count) * _UNITS[unit[0]] for count, unit in _PARTS.re.findall(span))
    clock = _PARTS.re.sub("", span).strip(" ,:").split(":")
    return named + sum(int(part or 0) * size for part, size in zip(reversed(clock), (1, 60, 3600, 86400), strict=False))
