"""What to run, and starting it as the caller's shell would have."""

import errno
import fcntl
import os
import re
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.errors import EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, GpulockError
from gputop_lock.masking import mask_argv, mask_line
from gputop_lock.text import clean

STOPPABLE_ON = ("nan", "diverging", "hang", "oom", "crash")
FIRST_LOCK_DESCRIPTOR = 200  # out of the way of scripts that say `exec 3>log`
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
_IGNORES_VISIBLE = re.compile(
    r"\bdeepspeed\b.*--(num_gpus|num_nodes|include|exclude)"
    r"|\b(docker|podman|nerdctl)\b.*(--gpus[ =]['\"]?(all|[0-9])|gpu=all)"
)


class SpawnError(GpulockError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        cause = "command not found" if missing and "/" not in program else error.strerror
        hint = "; a shell line goes after -c" if missing and re.search(r"^\w+=|\s", program) else ""
        if missing and "/" not in program and os.path.isfile(program):
            hint = f"; for the file here, write {'python ' if program.endswith('.py') else './'}{clean(program, 200)}"
        super().__init__(f"{clean(program, 200)}: {cause}{hint}")
        self.exit_status = EXIT_NOT_FOUND if missing else EXIT_NOT_EXECUTABLE


class Command(NamedTuple):
    """What to run, and how closely to watch it."""

    argv: tuple[str, ...]
    shown: str  # masked
    watch: bool = True
    stop_on: tuple[str, ...] = ()

    @classmethod
    def of_argv(cls, argv: Sequence[str], watch: bool = True, stop_on: Sequence[str] = ()) -> "Command":
        watch = watch and (bool(stop_on) or not _needs_the_real_terminal(argv))
        return cls(tuple(argv), mask_argv(argv), watch, tuple(stop_on))

    @classmethod
    def of_line(cls, line: str, watch: bool = True, stop_on: Sequence[str] = ()) -> "Command":
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        watch = watch and (bool(stop_on) or not _needs_the_real_terminal(line.split() or [""]))
        return cls((shell, "-c", line), mask_line(line), watch, tuple(stop_on))

    def require_program(self) -> None:
        """So that a typo does not wait for hours. A path may yet be made by a job further up the queue."""
        program = self.argv[0]
        if "/" not in program and not any(os.path.exists(os.path.join(each, program)) for each in os.get_exec_path()):
            raise SpawnError(program, FileNotFoundError(errno.ENOENT, ""))

    @property
    def ignores_visible_devices(self) -> bool:
        return bool(_IGNORES_VISIBLE.search(self.shown[:1000]))


def _needs_the_real_terminal(argv: Sequence[str]) -> bool:
    """Job control and curses set up the terminal through stdout, which under a watch is only a stand-in."""
    program = os.path.basename(argv[0])
    interactive = all(word.startswith("-") for word in argv[1:]) or "-i" in argv[1:3]
    return program in _FULL_SCREEN or (program in _SHELLS and interactive)


def spawn(
    argv: Sequence[str],
    environment: Mapping[str, str],
    outputs: Mapping[int, int],
    locks: Iterable[int],
    signal_mask: Iterable[int],
) -> int:
    """The job has the locks too, so that they outlive gpulock's own processes."""
    passed = []
    with suppress(OSError):
        for fd in locks:
            passed.append(fcntl.fcntl(fd, fcntl.F_DUPFD, FIRST_LOCK_DESCRIPTOR))

    def start(words: Sequence[str]) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in outputs.items()]
        python_ignores = signal.SIGPIPE, signal.SIGXFSZ
        return os.posix_spawnp(
            words[0], list(words), environment, file_actions=actions, setsigmask=signal_mask, setsigdef=python_ignores
        )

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
