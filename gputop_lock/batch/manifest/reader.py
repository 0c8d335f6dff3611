"""Reads a whole manifest, or says on which line and in which field it is wrong."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.batch import values
from gputop_lock.batch.manifest.formats import READERS, format_of
from gputop_lock.batch.manifest.keys import NumberedFields
from gputop_lock.batch.manifest.source import Source, name_of
from gputop_lock.batch.state import LOGS
from gputop_lock.batch.tasks import Task, digest_of
from gputop_lock.errors import UsageError

_PLAIN_NAME = re.compile(r"\w[\w.+=@,-]{0,99}", re.ASCII)


class Entry(NamedTuple):
    task: Task
    line: int
    inputs: tuple[str, ...]
    after: tuple[str, ...]


def read_manifest(
    source: Source, state: str, named_format: str | None = None, defaults: Mapping[str, Any] = {}
) -> list[Entry]:
    """Gives the tasks in the file's order, except that each comes after those that it waits for."""
    try:
        read = READERS[named_format or format_of(source.path, source.lines)]
        return _in_order(_entries(read(source.lines), source.folder, state, defaults))
    except UsageError as error:
        raise UsageError(clean(f"{name_of(source.path)}: {error}", 1000)) from None


def _entries(tasks: NumberedFields, folder: str, state: str, defaults: Mapping[str, Any]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    repeats: Counter[str] = Counter()
    for number, own in tasks:
        fields = {**defaults, **own}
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
        raise UsageError("holds no tasks: write one on each line")
    return entries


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
