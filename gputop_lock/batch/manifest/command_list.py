"""Reads a manifest that has one bash command on each line."""

import re
from collections.abc import Iterator, Sequence

from gputop_lock.base.text import clean
from gputop_lock.batch.manifest.keys import LineError, NumberedFields, require_plain_command, task_fields
from gputop_lock.errors import UsageError

_GOES_ON = re.compile(r"(?<!\\)(?:\\\\)*\\$|(?:&&|(?<!\\)\|)$")
# A script's lines depend on each other, and run apart they would do something else.
_SETS_UP_THE_SHELL = re.compile(
    r"""(?:cd|pushd|export|unset|set|source|\.|module|(?:conda|mamba|micromamba)\s+activate)\s[^;&|]*
    |\w+=(?:[^\s"'$;&|]|"[^"]*"|'[^']*'|\$\([^()]*\)|\$(?!\())*(?:\s+\#.*)?""",
    re.VERBOSE,
)
_PART_OF_A_BLOCK = re.compile(
    r"^(?:do|done|then|fi|esac|\})(?![^\s;])|;\s*(?:do|then)$|\s<<-? ?['\"]?[A-Z]+['\"]?(?!\S)"
)


def read_command_list(lines: Sequence[str]) -> NumberedFields:
    for number, command in _commands(lines):
        try:
            fields = task_fields([("cmd", command)])
            require_plain_command(command)
            _require_standing_alone(command)
        except UsageError as error:
            raise LineError(number, error) from None
        yield number, fields


def _commands(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Joins a line that ends in a backslash, && or | with the next, as bash does."""
    first, parts = 0, list[str]()
    for number, line in enumerate(map(str.rstrip, lines), 1):
        if not line or line.lstrip().startswith("#"):
            if parts and parts[-1].endswith("\\"):
                break
            continue
        first = first if parts else number
        parts.append(line)
        if not (line.endswith(("\\", "&", "|")) and _GOES_ON.search(line)):
            yield first, "\n".join(parts).lstrip()
            parts = []
    if parts:
        raise LineError(first, "the command ends in \\, && or |, and nothing follows")


def _require_standing_alone(command: str) -> None:
    if _SETS_UP_THE_SHELL.fullmatch(command):
        advice = "would not reach the other lines: put it before each command with &&, or run it before gpulock"
    elif _PART_OF_A_BLOCK.search(command):
        advice = "is part of a block: put the block on one line, or have a loop print the commands"
    else:
        return
    raise UsageError(f"each line runs in a shell of its own, so '{clean(command, 40)}' {advice}")
