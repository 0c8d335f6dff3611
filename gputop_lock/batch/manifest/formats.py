"""Decides which format a manifest has. Any text is a list of commands to bash, so that is the last resort."""

import os
import re
from collections.abc import Callable, Mapping, Sequence

from gputop_lock.batch.manifest.command_list import read_command_list
from gputop_lock.batch.manifest.json_lines import read_json_lines
from gputop_lock.batch.manifest.keys import PARSERS, LineError, NumberedFields
from gputop_lock.batch.manifest.source import filled_lines
from gputop_lock.batch.manifest.table import find_header, read_table
from gputop_lock.batch.values import MAX_TEXT_BYTES
from gputop_lock.errors import UsageError

READERS: Mapping[str, Callable[[Sequence[str]], NumberedFields]] = {
    "json": read_json_lines,
    "csv": read_table,
    "list": read_command_list,
}
_JSON_SUFFIXES = {"json", "jsonl", "ndjson"}
_TABLE_SUFFIXES = {"csv", "tsv"}
_FOREIGN_SUFFIXES = {"toml", "yaml", "yml", "py", "ipynb", "md"}
_KEY = "|".join(PARSERS)
_LIKE_JSON = re.compile(
    rf"""^[^\w$\x1b]{{0,9}}[{{\[]                    # its start, perhaps behind stray quotes
    |^\W{{0,9}}(?:{_KEY})\\?["'”’]\s*:               # a key at the start
    |\bcmd\\?["'”’]\s*:|(?<!\$)\{{\s*(?:cmd|id)\s*:  # a key anywhere
    |^(?=.*"\s*:).*(?:["\]}}]|":\s*\w+)\s*\}},?$     # its last keys
    |^[^{{]*\}},?$                                   # its end alone""",
    re.VERBOSE | re.IGNORECASE,
)
_SHELL_BRACKETS = re.compile(r"""\(? ?(?:\[\[? (?:-[a-z] |! |"?\$)|\{ [\w./-]+ [^:=].*; ?\})""")
_LIKE_YAML_OR_TOML = re.compile(rf"(?:- +)?(?:{_KEY}|command|tasks)(?::(?: |$)| += )", re.IGNORECASE)
_FORMATS = "a manifest is a list of commands, CSV, TSV or JSON lines, and a spec goes to `gpulock sweep`"


def format_of(path: str, lines: Sequence[str]) -> str:
    suffixes = os.path.basename(path).lower().split(".")[1:]
    suffix = suffixes[-1] if suffixes else ""
    first = next((line.lstrip() for _, line in filled_lines(lines)), "{")
    if suffix in _JSON_SUFFIXES or (first.startswith("{") and not _SHELL_BRACKETS.match(first)):
        return "json"
    if suffix in _TABLE_SUFFIXES or find_header(lines):
        return "csv"
    if suffix in _FOREIGN_SUFFIXES:
        raise UsageError(f"can't read a .{suffix} file: {_FORMATS}")
    if _JSON_SUFFIXES.intersection(suffixes):  # such as tasks.jsonl.old
        return "json"
    for number, line in _starts_of_commands(lines):
        if _LIKE_YAML_OR_TOML.match(line):
            raise LineError(number, f"looks like YAML or TOML: {_FORMATS}")
        if _LIKE_JSON.search(line) and not _SHELL_BRACKETS.match(line):
            return "json"
    return "list"


def _starts_of_commands(lines: Sequence[str]) -> list[tuple[int, str]]:
    """Leaves out the lines after a backslash, which may well be a command's JSON argument."""
    return [
        (number, line.lstrip()[:MAX_TEXT_BYTES])
        for number, line in filled_lines(lines)
        if number == 1 or not lines[number - 2].rstrip().endswith("\\")
    ]
