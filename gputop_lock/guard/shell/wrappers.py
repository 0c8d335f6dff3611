"""Finds the command inside a wrapper such as sudo, timeout, `uv run` or tmux."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop_lock.guard import tables
from gputop_lock.guard.shell.words import is_literal, program_name

_TMUX_STARTING = tables.names(
    "new new-session new-window neww split-window splitw respawn-pane respawnp respawn-window respawnw"
)
_TMUX_TYPING = tables.names("send send-keys")
_TMUX_ENDS_ROW = r"(?i)enter|kpenter|escape|c-[cjlmu]"


def _find_row(table: Mapping[str, frozenset[str]], argv: Sequence[str]) -> tuple[str, int] | None:
    """The table's row for a program and its verbs, and how many words those take."""
    name = program_name(argv[0])
    for length in (3, 2, 1):
        if len(argv) >= length and (key := "+".join([name, *argv[1:length]])) in table:
            return key, length
    if len(argv) > 2 and argv[1].startswith("-"):  # as in `uv --directory x run`
        for at in range(2, min(len(argv), 6)):
            if (key := f"{name}+{argv[at]}") in table:
                return key, at + 1
    return None


def skip_options(argv: Sequence[str], at: int, valued: frozenset[str]) -> int:
    """The place of the first word from `at` on that could be a program."""
    while at < len(argv):
        word = argv[at]
        if word == "--":
            return at + 1
        if word in ("-mca", "--mca"):
            at += 3
        elif word in valued:
            at += 2
        elif word.startswith("-") or _is_quantity(word, argv[at - 1]):
            at += 1
        else:
            break
    return min(at, len(argv))


def _is_quantity(word: str, previous: str) -> bool:
    """No program's name starts with a digit. A variable after `timeout` or `-n` is taken for a number too."""
    if word[:1].isdigit():
        return "/" not in word and not word.endswith((".py", ".sh"))
    return not is_literal(word) and previous in ("timeout", "-n", "-np", "-c", "-P", "-j") and "/" not in word


def inner_start(argv: Sequence[str]) -> int | None:
    """For a wrapper, the place where its command starts."""
    if row := _find_row(tables.WRAPPERS, argv):
        return skip_options(argv, row[1], tables.WRAPPERS[row[0]])
    if row := _find_row(tables.SKIP_ONE, argv):
        at = skip_options(argv, row[1], frozenset()) + 1
        return at + (at < len(argv) and argv[at] == "--")
    return None


def script_words(argv: Sequence[str]) -> int | None:
    """For a wrapper that hands its words to a shell, the place where they start."""
    if row := _find_row(tables.SHELL_WRAPPERS, argv):
        return skip_options(argv, row[1], tables.SHELL_WRAPPERS[row[0]])
    return None


def is_lock_file(path: str, folder: str) -> bool:
    """Whether a `flock` on this path is a lock on GPUs."""
    parent, _, name = path.rpartition("/")
    is_ours = parent == folder or parent.endswith("/gpu-lock") or "GPULOCK_DIR" in parent
    return is_ours and (name == "lock" or (name.startswith("gpu-") and name.endswith(".lock")))


class Payload(NamedTuple):
    """Places among a tmux call's words. One word is a shell line; several are a program and its arguments."""

    start: int
    end: int
    typed: bool


def tmux_payloads(argv: Sequence[str]) -> list[Payload]:
    """The commands that a tmux call starts or types. They run under the tmux server, and outlive the call."""
    found: list[Payload] = []
    verb = skip_options(argv, 1, tables.names("-L -S -f"))
    for end in (*(at for at, word in enumerate(argv) if word == ";"), len(argv)):
        if verb < end and argv[verb] in _TMUX_TYPING:
            starts_row = True  # other keys are typed one after another, with nothing between them
            for at in range(_past_options(argv, verb + 1, end, "ctN"), end):
                ends_row = bool(re.fullmatch(_TMUX_ENDS_ROW, argv[at]))
                found += [Payload(at, at + 1, True)] if starts_row and not ends_row else []
                starts_row = ends_row
        elif (
            verb < end
            and argv[verb] in _TMUX_STARTING
            and (at := _past_options(argv, verb + 1, end, "cefFlnpstxy")) < end
        ):
            found.append(Payload(at, end, False))
        verb = end + 1
    return found


def _past_options(argv: Sequence[str], at: int, end: int, valued: str) -> int:
    while at < end and argv[at].startswith("-"):
        at += 2 if re.fullmatch(f"-[^{valued}]*[{valued}]", argv[at]) else 1
    return at
