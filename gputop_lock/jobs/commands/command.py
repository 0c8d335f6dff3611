"""What to run, and starting it as the caller's shell would have."""

import errno
import fcntl
import os
import re
import shlex
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gputop_lock.base.masking import mask_argv, mask_line
from gputop_lock.base.text import clean
from gputop_lock.errors import EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, GpulockError, UsageError
from gputop_lock.jobs.commands.scripts import fault_of, script_of
from gputop_lock.jobs.commands.shell_lines import function_called, with_functions

STOPPABLE_ON = ("nan", "diverging", "hang", "oom", "crash")
_FIRST_LOCK_DESCRIPTOR = 200  # out of the way of scripts that say `exec 3>log`
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "nu", "xonsh"}
_FULL_SCREEN = {
    "tmux",
    "screen",
    "vi",
    "vim",
    "nvim",
    "nano",
    "emacs",
    "less",
    "top",
    "htop",
    "nvtop",
    "nvitop",
    "watch",
}
_BUILT_INS = ("source", ".", "cd", "export", "ulimit", "set", "eval", "exec")
NOT_FOUND_HINT = (
    "a -c line does not read ~/.bashrc; if the missing command is a function or an alias from there, "
    "write: gpulock run -- bash -ic 'LINE'"
)


class SpawnError(GpulockError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        super().__init__(f"{clean(program, 200)}: {_why_missing(program, error) if missing else error.strerror}")
        self.exit_status = EXIT_NOT_FOUND if missing else EXIT_NOT_EXECUTABLE


def _why_missing(program: str, error: OSError) -> str:
    if program and (script := script_of([program])) and script.interpreter:
        fault = fault_of(script)
        return fault.message if fault else f"its #! line names {clean(script.interpreter[0], 200)}, which is missing"
    cause = "command not found" if "/" not in program else str(error.strerror)
    if "/" not in program and os.path.isfile(program):
        return (
            f"{cause}; for the file here, write {'python ' if program.endswith('.py') else './'}{clean(program, 200)}"
        )
    if program in _BUILT_INS or function_called([program]):
        return f"{cause}; it is part of the shell, so write -c '{program} … && COMMAND'"
    return f"{cause}; a shell line goes after -c" if re.search(r"^\w+=|\s", program) else cause


class Command(NamedTuple):
    """What to run, and how closely to watch it."""

    argv: tuple[str, ...]
    shown: str  # masked
    watch: bool = True
    stop_on: tuple[str, ...] = ()
    is_line: bool = False

    @classmethod
    def of_argv(cls, argv: Sequence[str], watch: bool = True, stop_on: Sequence[str] = ()) -> "Command":
        watch = watch and (bool(stop_on) or not _needs_the_real_terminal(argv))
        words = tuple(argv)
        if len(words) > 2 and os.path.basename(words[0]) == "bash" and words[1] == "-c":
            words = (*words[:2], with_functions(words[2]), *words[3:])
        return cls(words, mask_argv(argv), watch, tuple(stop_on))

    @classmethod
    def of_line(cls, line: str, watch: bool = True, stop_on: Sequence[str] = ()) -> "Command":
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        watch = watch and (bool(stop_on) or not _needs_the_real_terminal(line.split() or [""]))
        argv = shell, "-c", with_functions(line) if shell == "/bin/bash" else line
        return cls(argv, mask_line(line), watch, tuple(stop_on), is_line=True)

    def require_sense(self) -> None:
        """Refuses a command that is sure to fail, or to do nothing, once it has its GPUs."""
        if len(self.argv) > 1 and self.argv[1] in ("activate", "deactivate") and function_called(self.argv):
            raise UsageError(
                f"`{self.argv[0]} {self.argv[1]}` changes only the shell that runs it, "
                f"so write -c {shlex.quote(clean(self.shown, 200) + ' && COMMAND')}"
            )
        if self.argv[0] and (script := script_of(self.argv)) and (fault := fault_of(script)) and fault.fatal:
            error = GpulockError(fault.message)
            error.exit_status = EXIT_NOT_EXECUTABLE
            raise error

    def require_program(self) -> None:
        """So that a typo does not wait for hours. A path may yet be made by a job further up the queue."""
        program = self.argv[0]
        if "/" not in program and not any(os.path.exists(os.path.join(each, program)) for each in os.get_exec_path()):
            raise SpawnError(program, FileNotFoundError(errno.ENOENT, ""))


def _needs_the_real_terminal(argv: Sequence[str]) -> bool:
    """Job control needs stderr to be the controlling terminal, and a full screen holds no training log."""
    program = os.path.basename(argv[0])
    interactive = all(word.startswith("-") for word in argv[1:]) or "-i" in argv[1:3]
    return program in _FULL_SCREEN or (program in _SHELLS and interactive)


def spawn(
    argv: Sequence[str],
    environment: Mapping[str, str],
    outputs: Mapping[int, int],
    locks: Sequence[int],
    signal_mask: Iterable[int] = (),
    own_group: bool = False,
    stop_signal: int = signal.SIGTERM,
) -> int:
    """Starts a command. It has the locks too, so that they outlive gpulock's own processes."""
    passed: list[int] = []
    first = min(_FIRST_LOCK_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") - len(locks))
    for fd in locks:
        for lowest in (max(first, 10), 10):
            with suppress(OSError):
                passed.append(fcntl.fcntl(fd, fcntl.F_DUPFD, lowest))
                break

    def start(words: Sequence[str]) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in outputs.items()]
        # Python ignores the first two; a shell, the others for whatever it starts in the background.
        typed = [each for each in (signal.SIGINT, signal.SIGQUIT) if own_group or each == stop_signal]
        defaults = (signal.SIGPIPE, signal.SIGXFSZ, *typed)
        options: dict[str, Any] = {"setsigmask": signal_mask, "setsigdef": defaults} | (
            {"setpgroup": 0} if own_group else {}
        )
        return os.posix_spawnp(words[0], list(words), environment, file_actions=actions, **options)

    try:
        if not argv[0]:
            raise FileNotFoundError(errno.ENOENT, "")
        return start(argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise SpawnError(argv[0], error) from None
        return start(["/bin/sh", "-c", 'exec "$@"', "sh", *argv])  # a script without a #! line
    finally:
        for fd in passed:
            os.close(fd)
