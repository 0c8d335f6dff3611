"""What the parsers' regular expressions share."""

import re
from functools import cached_property

# Lightning writes "nan.0". The look-ahead refuses a part of a word, a file name, a time or a percentage.
# Possessive groups match wrongly before Python 3.11.5, so these patterns use atomic groups.
NUMBER = (
    r"[-+]?(?>(?:\d{1,60}(?:\.\d{1,60}|\.(?=e))?|\.\d{1,60})(?:e[-+]?\d{1,3})?|(?:nan|inf(?:inity)?)(?:\.0+)?)"
    r"(?![\w%]|[.:]\w|-[a-z])"
)


class Pattern:
    """A regular expression that is compiled on first use: most jobs never print a line that needs it."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def re(self) -> re.Pattern[str]:
        return re.compile(self._source, re.ASCII)


_WHOLE_NUMBER = Pattern(NUMBER)


def number(text: str) -> float | None:
    """The value of lower-case text that is a number and nothing else."""
    return to_float(text) if _WHOLE_NUMBER.re.fullmatch(text) else None


def to_float(text: str) -> float:
    """The value of text that NUMBER matched."""
    return float(text.rstrip(".0") if "n" in text else text)
