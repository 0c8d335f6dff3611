"""The keys of a task, whatever the manifest's format."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from gputop_lock.base import checks
from gputop_lock.batch import values
from gputop_lock.batch.values import FieldError
from gputop_lock.errors import UsageError

_MAX_ID_LENGTH = 200

NumberedFields = Iterator[tuple[int, dict[str, Any]]]  # each task's line and checked values


class Pairs(tuple[tuple[str, Any], ...]):
    """A JSON object with any repeated keys still in it."""

    def __repr__(self) -> str:
        return repr(dict(self))


class LineError(UsageError):
    def __init__(self, line: int, problem: object) -> None:
        super().__init__(f"line {line}: {problem}")


def task_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = values.read_keys(pairs, PARSERS)
    if "cmd" not in fields:
        raise FieldError("is missing", "cmd")
    return fields


def require_plain_command(command: str) -> None:
    """Refuses what comes unseen with pasted or piped text. A JSON manifest is not held to this."""
    if "\x1b" in command:
        raise UsageError("holds a terminal's colour codes: make the list without colour")
    if "\xa0" in command and "\xa0" in without_quoted(command):
        raise UsageError("holds a no-break space, which parts no words for bash: type a plain space, or quote it")


def without_quoted(line: str) -> str:
    return re.sub(r"'[^']*'|\"[^\"]*\"", "", line)


def _id(value: Any) -> str:
    name = str(value) if type(value) is int else values.filled(value).strip()
    if len(name) > _MAX_ID_LENGTH or not name.isprintable():
        raise checks.wrong(value, f"at most {_MAX_ID_LENGTH} printable characters")
    return name


def _word(value: Any) -> str:
    return json.dumps(value) if isinstance(value, int | float) else values.text(value)


def _command(value: Any) -> str:
    return values.filled(shlex.join(map(_word, value)) if isinstance(value, list) else value)


def _environment(value: Any) -> dict[str, str]:
    if not isinstance(value, Pairs):
        raise checks.wrong(value, 'an object, such as {"SEED": "3"}')
    variables = {}
    for name, each in value:
        with values.under(name):
            if not name or "=" in name or not name.isprintable():
                raise UsageError("can't be the name of a variable")
            if name == "CUDA_VISIBLE_DEVICES":
                raise UsageError("is set by gpulock to the task's GPUs; ask for them with gpus")
            variables[name] = _word(each)
    return variables


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


PARSERS: values.Parsers = {
    "id": _id,
    "cmd": _command,
    **values.RESOURCES,
    "cwd": lambda value: values.text(value) or ".",
    "env": _environment,
    "needs": lambda value: tuple(map(values.filled, _as_list(value))),
    "after": lambda value: tuple(dict.fromkeys(map(_id, _as_list(value)))),
}
