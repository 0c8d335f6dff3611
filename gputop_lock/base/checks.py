"""Checks of single values that users write, in settings, manifests, specs and options."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from gputop_lock.base.text import clean
from gputop_lock.base.units import parse_duration
from gputop_lock.errors import UsageError


def wrong(value: object, allowed: str) -> UsageError:
    return UsageError(f"must be {allowed}, not {clean(repr(value), 60)}")


def guess(name: str, known: Iterable[str], listing: str, form: str = "{}") -> str:
    """The likeliest of `known`, put in `form`, or all of them after the words `listing`."""
    from difflib import get_close_matches  # only after a mistake

    by_lower = {each.lower(): each for each in known}
    close = get_close_matches(name[:100].lower(), by_lower, 1, 0.65)
    if close:
        return clean(f"did you mean {form.format(by_lower[close[0]])}?")
    return clean(f"{listing} {', '.join(by_lower.values())}")


def whole(low: int, high: int, unit: str = "") -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        found = re.fullmatch(r"([0-9]{1,18})(?:\.0*)?", str(value).strip().removesuffix(unit).strip())
        if found and low <= int(found[1]) <= high:
            return int(found[1])
        raise wrong(value, f"a whole number from {low} to {high:,}")

    return parse


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        *others, last = (f'"{choice}"' for choice in choices)
        raise wrong(value, f"{', '.join(others)} or {last}")

    return parse


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"is not a regular expression: {error}") from None


def time_limit(value: Any) -> float:
    if seconds := parse_duration(value):
        return seconds
    raise UsageError("must be more than 0")


def device_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and value:
        names = tuple(str(item).strip() for item in value)
        if all(re.fullmatch(r"(?i)[0-9]+(:[0-9]+)?|(GPU|MIG)-[\w/-]+", name) for name in names):
            return names
    raise wrong(value, "a list of GPU indexes or UUIDs, such as [0, 1]")
