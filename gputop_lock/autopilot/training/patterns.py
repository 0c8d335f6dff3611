"""What the parsers' regular expressions share."""

import re
import sys
from functools import cached_property

# Lightning writes "nan.0". The look-ahead refuses a part of a word, a file name, a time or a percentage.
NUMBER = (
    r"[-+]?(?:(?:\d{1,60}(?:\.\d{1,60}|\.(?=e))?|\.\d{1,60})(?:e[-+]?\d{1,3})?|(?:nan|inf(?:inity)?)(?:\.0+)?)"
    r"(?![\w%]|[.:]\w|-[a-z])"
)
# One escape, class or character, and any possessive quantifier on it. Groups get none: Python 3.11.4 misreads those.
_ATOM = r"(\\x\w\w|\\.|\[\^?(?:\\.|[^\\\]])+\]|.)(?:([*+?]|\{\d+,\d+\})\+)?"


def without_possessives(source: str) -> str:
    """An equivalent pattern for Python 3.10, which lacks possessive quantifiers."""

    def rewrite(found: re.Match[str]) -> str:
        atom, quantifier = found.groups()
        if not quantifier:
            return atom
        if quantifier in "*+":
            return f"{atom}{quantifier}(?!{atom})"
        least, most = (0, 1) if quantifier == "?" else map(int, quantifier[1:-1].split(","))
        return f"(?:{atom}{{{most}}}|{atom}{{{least},{most - 1}}}(?!{atom}))"

    return re.sub(_ATOM, rewrite, source)


class Pattern:
    """A regular expression that is compiled on first use: most jobs never print a line that needs it."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def re(self) -> re.Pattern[str]:
        return re.compile(self._source if sys.version_info >= (3, 11) else without_possessives(self._source), re.ASCII)


_WHOLE_NUMBER = Pattern(NUMBER)


def number(text: str) -> float | None:
    """The value of lower-case text that is a number and nothing else."""
    return to_float(text) if _WHOLE_NUMBER.re.fullmatch(text) else None


def to_float(text: str) -> float:
    """The value of text that NUMBER matched."""
    return float(text.rstrip(".0") if "n" in text else text)
