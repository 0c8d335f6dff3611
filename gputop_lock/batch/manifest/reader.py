"""Reads a whole manifest, or says on which line and in which field it is wrong."""

import json
import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from gputop_lock.base import checks
from gputop_lock.base.text import clean
from gputop_lock.batch import values
from gputop_lock.batch.state import LOGS
from gputop_lock.batch.tasks import Task, digest_of
from gputop_lock.batch.values import FieldError
from gputop_lock.errors import UsageError

FILE_NAME = "gpu_tasks.jsonl"
MAX_BYTES, MAX_TASKS = 256 << 20, 1_000_000
_MAX_ID_LENGTH = 200
_PLAIN_NAME = re.compile(r"\w[\w.+=@,-]{0,99}", re.ASCII)


class Entry(NamedTuple):
    task: Task
    line: int
    inputs: tuple[str, ...]
    after: tuple[str, ...]


class _Pairs(tuple[tuple[str, Any], ...]):
    """A JSON object with any repeated keys still in it."""

    def __repr__(self) -> str:
        return repr(dict(self))


_decode = json.JSONDecoder(object_pairs_hook=_Pairs).decode


def manifest_file(path: str) -> str:
    return os.path.join(path, FILE_NAME) if os.path.isdir(path) else path


def read_manifest(path: str, state: str) -> list[Entry]:
    """In the file's order, except that each task comes after those that it waits for."""
    try:
        return _in_order(_entries(path, state))
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "not UTF-8 text: save it as UTF-8"
    except UsageError as error:
        cause = str(error)
    raise UsageError(clean(f"{path}: {cause}", 1000))


def _entries(path: str, state: str) -> dict[str, Entry]:
    folder, entries = os.path.dirname(os.path.abspath(path)), dict[str, Entry]()
    repeats: Counter[str] = Counter()
    for number, line in _lines(path):
        try:
            fields = _fields(line)
        except UsageError as error:
            raise UsageError(f"line {number}: {error}") from None
        needs, env, cwd = values.needs_of(fields), fields.get("env", {}), fields.get("cwd", ".")
        # Not memory or time: raising those for the tasks that failed must not repeat the ones that finished.
        digest = digest_of(fields["cmd"], cwd, sorted(env.items()), needs.gpus)
        if (name := fields.get("id")) is None:  # not the line's number, which an added line would change
            repeats[digest] += 1
            name = f"task-{digest[:12]}" + (f"-{repeats[digest]}" if repeats[digest] > 1 else "")
        if name in entries:
            raise UsageError(f"line {number}: id: '{name}' is a duplicate of line {entries[name].line}")
        cwd = os.path.normpath(os.path.join(folder, os.path.expanduser(cwd)))
        task = Task(name, fields["cmd"], cwd, _log_path(state, name), digest, needs, fields.get("time"), env)
        entries[name] = Entry(task, number, fields.get("needs", ()), fields.get("after", ()))
    if not entries:
        raise UsageError('holds no tasks: write one on each line, such as {"cmd": "python train.py"}')
    return entries


def _lines(path: str) -> Iterator[tuple[int, str]]:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        raise UsageError("not a regular file, which a run needs in order to resume")
    if found.st_size > MAX_BYTES:
        raise UsageError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    with open(path, encoding="utf-8-sig") as file:
        lines = file.read().split("\n")
    if len(lines) > MAX_TASKS + 1:
        raise UsageError(f"longer than the limit of {MAX_TASKS:,} lines")
    for number, line in enumerate(lines, 1):
        # Files that were joined with cat have a BOM in the middle.
        if (line := line.lstrip("\ufeff").rstrip()) and not line.lstrip().startswith("#"):
            yield number, line


def _fields(line: str) -> dict[str, Any]:
    hint = "; a manifest has one whole JSON object on each line"
    try:
        pairs = _decode(line)
    except json.JSONDecodeError as error:
        raise UsageError(f"not valid JSON at column {error.colno}: {error.msg}{hint}") from None
    except (ValueError, RecursionError):
        raise UsageError("not valid JSON: a number is too long, or brackets are nested too deeply") from None
    if not isinstance(pairs, _Pairs):
        raise UsageError(f"not a JSON object{hint}")
    fields = values.read_keys(pairs, _PARSERS)
    if "cmd" not in fields:
        raise FieldError("is missing", "cmd")
    return fields


def _in_order(entries: dict[str, Entry]) -> list[Entry]:
    waits = {name: entry.after for name, entry in entries.items() if entry.after}
    for name, after in waits.items():
        if unknown := next((each for each in after if each not in entries), None):
            raise UsageError(f"line {entries[name].line}: after: no task has the id '{unknown}'")
    try:
        waiting = [entries[name] for name in TopologicalSorter(waits).static_order() if name in waits]
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = cycle if len(cycle) <= 8 else [*cycle[:6], "…", cycle[-1]]
        raise UsageError(f"line {entries[cycle[0]].line}: after: a cycle: {' after '.join(shown)}") from None
    return [entry for entry in entries.values() if not entry.after] + waiting


def _log_path(state: str, name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        name = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:80] + f"~{digest_of(name)}"
    return f"{state}/{LOGS}/{name}.log"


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
    if not isinstance(value, _Pairs):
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


_PARSERS: values.Parsers = {
    "id": _id,
    "cmd": _command,
    **values.RESOURCES,
    "cwd": lambda value: values.text(value) or ".",
    "env": _environment,
    "needs": lambda value: tuple(map(values.filled, _as_list(value))),
    "after": lambda value: tuple(dict.fromkeys(map(_id, _as_list(value)))),
}
