"""The keys and values that manifests and specs have in common."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from gputop_lock.base.checks import guess, time_limit, whole, wrong
from gputop_lock.base.text import clean
from gputop_lock.base.units import parse_size
from gputop_lock.batch.tasks import NO_GPU, Needs
from gputop_lock.errors import UsageError

MAX_TEXT_BYTES = 100_000  # the kernel takes no argument or variable above 128 KiB

Parsers = Mapping[str, Callable[[Any], Any]]


class FieldError(UsageError):
    """What is wrong, and the keys that lead to it."""

    def __init__(self, problem: str, *keys: str) -> None:
        super().__init__(f"{'.'.join(clean(key, 60) for key in keys)}: {problem}")
        self.problem, self.keys = problem, keys


@contextmanager
def under(*keys: str) -> Iterator[None]:
    """Says where a problem that is raised inside lies."""
    try:
        yield
    except FieldError as error:
        raise FieldError(error.problem, *keys, *error.keys) from None
    except UsageError as error:
        raise FieldError(str(error), *keys) from None


def read_keys(pairs: Iterable[tuple[str, Any]], parsers: Parsers) -> dict[str, Any]:
    """Keys may be in any letter case. A null counts as left out."""
    values: dict[str, Any] = {}
    for spelled, value in pairs:
        key = spelled if spelled in parsers else spelled.strip().lower().replace("-", "_")
        if key not in parsers:
            raise FieldError(f"unknown key; {guess(key, parsers, 'the keys are')}", spelled)
        if key in values:
            raise FieldError("is given twice", spelled)
        if value is not None:
            with under(spelled):
                values[key] = parsers[key](value)
    return values


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise wrong(value, "text in quotes")
    if re.search("[\0\ud800-\udfff]", value):
        raise UsageError("holds a character that no command can take, such as NUL")
    try:
        size = len(os.fsencode(value))
    except UnicodeEncodeError:
        raise UsageError("holds a character that this locale lacks: set LC_ALL=C.UTF-8") from None
    if size > MAX_TEXT_BYTES:
        raise UsageError(f"is longer than the limit of {MAX_TEXT_BYTES:,} bytes")
    return value


def filled(value: Any) -> str:
    if not text(value).strip():
        raise UsageError("is empty")
    return str(value)


def flag(value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "false"):
        raise wrong(value, "true or false")
    return spelled == "true"


_gpu_count = whole(0, 100_000)
parallel = whole(1, 500)  # each costs the runner a descriptor


def _gpus(value: Any) -> int | Literal["all"]:
    return "all" if str(value).strip().lower() == "all" else _gpu_count(value)


RESOURCES: Parsers = {"gpus": _gpus, "mem": parse_size, "share": flag, "time": time_limit}


def needs_of(values: Mapping[str, Any]) -> Needs:
    gpus = values.get("gpus", 1)
    return Needs(gpus, values.get("mem"), values.get("share"), values.get("time")) if gpus else NO_GPU
