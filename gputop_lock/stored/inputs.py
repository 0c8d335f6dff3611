"""Takes in what a detached command would read from its caller, who has gone by the time that it runs."""

import os
import re
import select
import stat
import time
from collections.abc import Sequence
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.errors import UsageError
from gputop_lock.jobs.commands.shell_lines import POSIX_SHELLS, without_prefixes
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.process_tree import inherited_descriptors

MAX_BYTES = 16 << 20
_PATIENCE_SECONDS, _FIRST_BYTE_SECONDS = 10.0, 3.0
_WRAPPERS = "timeout", "time", "uv", "pixi", "flock"  # which hand their stdin on, and read none of it
_INTERPRETER = re.compile(r"(python[0-9.]*|ipython|perl|ruby|node|julia|Rscript|sh|bash|dash|zsh|ksh)")
_INSTEAD = "save it to a file, and name that in the command"


def take_inputs(argv: Sequence[str]) -> dict[int, bytes]:
    """Reads the command's inputs, by descriptor. Raises UsageError for one that it needs and can't be stored."""
    named = {int(number) for word in argv for number in re.findall(r"/(?:dev|proc/self)/fd/([0-9]{1,4})\b", word)}
    inputs = {fd: _whole(fd, f"/dev/fd/{fd}") for fd in sorted(named.intersection(inherited_descriptors()))}
    if content := _standard_input(needed=0 in named or names_stdin(argv)):
        inputs[0] = content
    return inputs


def names_stdin(argv: Sequence[str]) -> bool:
    """Whether the command plainly reads its program, or a file, from stdin."""
    if any(word == "/dev/stdin" or word.endswith("=/dev/stdin") for word in argv):
        return True
    words = without_prefixes(argv)
    if words[1:2] and words[1] == "run":  # as in `uv run python -`
        words = words[next((at for at, word in enumerate(words) if _INTERPRETER.fullmatch(word)), 0) :]
    if not words or not _INTERPRETER.fullmatch(program := os.path.basename(words[0])):
        return False
    for word in words[1:]:
        if word == "-" or (program in POSIX_SHELLS and re.fullmatch(r"-[a-z]*s[a-z]*", word)):
            return True
        if not re.fullmatch(r"-[uxBOIsS]+" + "|-[eux]+" * (program in POSIX_SHELLS), word):
            return False
    return True


def _standard_input(needed: bool) -> bytes:
    """Reads nothing that a loop around this command may go on to read."""
    mode = os.fstat(0).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        if needed:
            say("warning: the command reads its stdin, and a detached job's is empty unless you redirect it")
        return b""
    shared = _is_shared(only_with_a_shell=needed)
    if stat.S_ISREG(mode) and os.lseek(0, 0, os.SEEK_CUR) == 0:  # no loop has begun to read it
        if needed or not shared:
            return _whole(0, "stdin")
    elif needed and shared:
        raise UsageError(f"the command reads its stdin, which the shell around it may be reading too: {_INSTEAD}")
    elif needed or (not shared and _brings_input()):
        return _whole(0, "stdin")
    return b""


def _brings_input() -> bool:
    """An idle pipe, as from ssh, brings none. One from the command before this in a pipeline may just be slow."""
    if _is_ready(0):
        return True
    if not (stat.S_ISFIFO(os.fstat(0).st_mode) and any(_is_my_stdin(each.pid, 1) for each in procfs.own_processes())):
        return _is_ready(0)  # that command may have ended meanwhile
    if not (is_ready := _is_ready(_FIRST_BYTE_SECONDS)):
        say(f"warning: nothing came on stdin within {_FIRST_BYTE_SECONDS:.0f} s, so the job gets no input")
    return is_ready


def _is_ready(seconds: float) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _is_my_stdin(pid: int, fd: int) -> bool | None:
    """None for a process that is closed to this one."""
    try:
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), os.fstat(0))
    except OSError as error:
        return None if isinstance(error, PermissionError) else False


def _is_shared(only_with_a_shell: bool) -> bool:
    """Whether an ancestor has the same stdin, as a `while read` loop has."""
    for place, ancestor in enumerate(procfs.lineage(os.getppid())):
        if ancestor.name in POSIX_SHELLS or not (only_with_a_shell or ancestor.name in _WRAPPERS):
            is_same = _is_my_stdin(ancestor.pid, 0)
            if is_same or (is_same is None and place == 0):  # as under sudo
                return True
    return False


def _whole(fd: int, name: str) -> bytes:
    """A file is read without moving its offset."""
    content, deadline = bytearray(), time.monotonic() + _PATIENCE_SECONDS
    try:
        os.read(fd, 0)
    except OSError:
        raise UsageError(
            f"{name} is an output of this shell's, which a detached job outlasts: put it in a -c line"
        ) from None
    with suppress(BlockingIOError):
        if stat.S_ISREG((found := os.fstat(fd)).st_mode):
            at = os.lseek(fd, 0, os.SEEK_CUR)
            content += os.pread(fd, min(max(0, found.st_size - at), MAX_BYTES + 1), at)
        while not stat.S_ISREG(found.st_mode) and len(content) <= MAX_BYTES:
            if not select.select([fd], [], [], max(0.0, deadline - time.monotonic()))[0]:
                raise UsageError(
                    f"{name} has not ended after {_PATIENCE_SECONDS:.0f} s, so it can't be stored: {_INSTEAD}"
                )
            if not (chunk := os.read(fd, 1 << 20)):
                break
            content += chunk
    if len(content) > MAX_BYTES:
        raise UsageError(
            f"{name} is over {MAX_BYTES >> 20} MiB, which is the most that is stored with a job: {_INSTEAD}"
        )
    return bytes(content)
