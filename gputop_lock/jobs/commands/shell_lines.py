"""Reads shell lines well enough to advise on them, and gives them functions such as `conda activate`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

POSIX_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
# The functions that shell_functions.bash can set up, each with the subcommands that no program could carry out.
FUNCTIONS = {
    "conda": ("activate", "deactivate"),
    "mamba": ("activate", "deactivate"),
    "micromamba": ("activate", "deactivate"),
    "pyenv": ("activate", "deactivate", "shell"),
    "spack": ("load", "unload", "env"),
    "module": (),
    "ml": (),
    "workon": (),
}
_FUNCTIONS_FILE = os.path.join(os.path.dirname(__file__), "shell_functions.bash")
_SEPARATORS = ";&|()\n"
_MOST_CHARACTERS = 1 << 16
_PREFIXES = frozenset({"exec", "env", "time", "nohup", "nice", "command", "if", "then", "else", "do", "!", "{"})


def with_functions(line: str) -> str:
    """The bash line, led by the set-up of the functions that it calls. Line numbers stay as they were."""
    if not any(name in line for name in FUNCTIONS):
        return line
    names = sorted({name for words in split_line(line) if (name := function_called(without_prefixes(words)))})
    # A cluster's node may lack the file; the line then runs as it is.
    return f". {shlex.quote(_FUNCTIONS_FILE)} {' '.join(names)} 2>/dev/null; {line}" if names else line


def function_called(words: Sequence[str]) -> str:
    """The name of the shell function that this command needs, if it is a known one."""
    subcommands = FUNCTIONS.get(words[0]) if words else None
    if subcommands is None or (subcommands and not set(words[1:2]) & set(subcommands)):
        return ""
    return words[0]


def split_line(line: str) -> list[list[str]]:
    """The words of each command, unquoted but not expanded, up to the first quote that is left open."""
    text = re.sub(r"(?m)^[ \t]*#.*|\\\n", "", line[:_MOST_CHARACTERS])
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    with suppress(ValueError):
        for word in lexer:
            if word and not word.strip(_SEPARATORS):
                commands.append([])
            else:
                commands[-1].append(word)
    return [words for words in commands if words]


def without_prefixes(words: Sequence[str]) -> Sequence[str]:
    """The command from its program on, without assignments and words such as `exec`."""
    at = 0
    while at < len(words) and (words[at] in _PREFIXES or re.match(r"\w+=", words[at])):
        at += 1
    return words[at:]


def commands_of(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command itself, without any line that it hands to a shell, and then the commands of that line."""
    words, at = without_prefixes(argv), None
    if words and os.path.basename(words[0]) in POSIX_SHELLS:
        at = next((at + 1 for at, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
    yield argv[:at]
    for inner in split_line(argv[at]) if at else ():
        yield from commands_of(inner)
