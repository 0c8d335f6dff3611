"""Finds the scripts that a command runs, and names the faults that an editor on Windows leaves in them."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.base.files import closing
from gputop_lock.base.text import clean
from gputop_lock.jobs.commands.shell_lines import POSIX_SHELLS, commands_of, without_prefixes

_BOM = b"\xef\xbb\xbf"
_HEAD_BYTES = 1 << 15
_MOST_SCRIPTS = 16


class Script(NamedTuple):
    path: str
    head: bytes
    executed: bool  # by its #! line, rather than handed to a shell

    @property
    def interpreter(self) -> list[str]:
        """The words of its #! line as the kernel splits them, so with any carriage return."""
        line = self.head.removeprefix(_BOM).partition(b"\n")[0]
        return re.findall(r"[^ \t]+", os.fsdecode(line[2:256])) if line.startswith(b"#!") else []

    @property
    def is_for_a_shell(self) -> bool:
        names = {os.path.basename(word.strip()) for word in self.interpreter}
        return not self.executed or not names or bool(names & POSIX_SHELLS)


class Fault(NamedTuple):
    message: str
    fatal: bool  # the script can't even start


def fault_of(script: Script) -> Fault | None:
    name = clean(script.path, 200)
    if script.head.startswith(_BOM):
        mend = f"sed -i '1s/^\\xef\\xbb\\xbf//; s/\\r$//' {shlex.quote(name)}"
        harm = "hides its #! line" if script.interpreter else "the shell takes for part of a command"
        message = f"{name} starts with a byte order mark (BOM), which {harm}; remove it with: {mend}"
        return Fault(message, fatal=not script.is_for_a_shell)
    words = script.interpreter if script.executed else []
    program = words[1:2] if len(words) > 1 and os.path.basename(words[0]) == "env" else words[:1]
    fatal = any(word.endswith("\r") for word in program)
    # Python and Perl read CRLF well once they have started, and a lone CR may be a shell script's data.
    first_line_ends_so = script.head.partition(b"\n")[0].endswith(b"\r")
    mostly = 2 * script.head.count(b"\r\n") > script.head.count(b"\n")
    spoils_option = first_line_ends_so and len(words) > 1 and "python" in words[0]
    if fatal or spoils_option or (script.is_for_a_shell and (first_line_ends_so or mostly)):
        return Fault(
            f"{name} has Windows (CRLF) line ends; convert them with: sed -i 's/\\r$//' {shlex.quote(name)}", fatal
        )
    return None


def scripts_of(argv: Sequence[str], folder: str = "") -> Iterator[Script]:
    """The scripts that the command or its shell line names, as far as they exist yet."""
    seen: set[Script] = set()
    for command in commands_of(argv):
        words = without_prefixes(command)
        if len(words) == 2 and words[0] == "cd":
            folder = os.path.join(folder, os.path.expanduser(words[1]))
        elif words and len(seen) < _MOST_SCRIPTS and (script := script_of(words, folder)) and script not in seen:
            seen.add(script)
            yield script


def script_of(words: Sequence[str], folder: str = "") -> Script | None:
    """The script that one command runs."""
    name, executed = words[0], True
    if os.path.basename(name) in POSIX_SHELLS or name in (".", "source"):
        options = [word for word in words[1:2] if re.fullmatch(r"-[a-z]*[cs][a-z]*", word)]
        operands = [word for word in words[1:] if not word.startswith(("-", "+")) and word != "pipefail"]
        if options or not operands:
            return None
        name, executed = operands[0], False
    elif "/" not in name:
        candidates = (os.path.join(each, name) for each in os.get_exec_path())
        name = next((path for path in candidates if os.path.isfile(path)), "")
    path = os.path.join(folder, os.path.expanduser(name))
    with suppress(OSError, ValueError):
        if stat.S_ISREG(os.stat(path).st_mode):  # reading a pipe, as in `bash <(…)`, would use it up
            with closing(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as fd:
                head = os.pread(fd, _HEAD_BYTES, 0)
            if name and b"\0" not in head[:256]:
                return Script(path if folder else name, head, executed)
    return None
