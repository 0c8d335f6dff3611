"""Copies the modes that a job sets on its pseudo-terminal to the real terminal, and takes them back."""

import signal
import termios
from typing import Any

Modes = list[Any]  # as termios.tcgetattr gives them
OUTPUT_FLAGS, LOCAL_FLAGS, CHARACTERS = 1, 3, 6
# The pseudo-terminal leaves echo, line editing and signals to the real one, and reports each change of its modes.
EXTPROC: int = getattr(termios, "EXTPROC", 0o200000)


def with_flag(modes: Modes, field: int, flag: int, on: bool) -> Modes:
    return [*modes[:field], modes[field] | flag if on else modes[field] & ~flag, *modes[field + 1 :]]


def for_the_pseudo_terminal(real: Modes) -> Modes:
    """The modes to start with. The real terminal turns line ends into CR LF; twice would be wrong."""
    return with_flag(with_flag(real, OUTPUT_FLAGS, termios.OPOST, False), LOCAL_FLAGS, EXTPROC, True)


def for_the_real_terminal(asked: Modes) -> Modes:
    """The modes that give a program what it asked for. It found OPOST off already, so raw mode stands for that wish."""
    cooked = bool(asked[LOCAL_FLAGS] & (termios.ICANON | termios.ISIG) or asked[OUTPUT_FLAGS] & termios.OPOST)
    return with_flag(with_flag(asked, OUTPUT_FLAGS, termios.OPOST, cooked), LOCAL_FLAGS, EXTPROC, False)


class ModeMirror:
    """Leaves the real terminal alone for as long as the job leaves its pseudo-terminal alone."""

    def __init__(self, real: int, master: int) -> None:
        self._real, self._master = real, master
        self._initial = self._read_asked()
        self._asked = self._initial
        self._saved: Modes | None = None  # the real terminal's own, while ours are on it
        self._applied: Modes | None = None

    @property
    def changed(self) -> bool:
        """Whether the job has other modes than it was given."""
        return self._asked != self._initial

    def notice(self) -> bool:
        """Reads the job's modes. True if they are new."""
        before, self._asked = self._asked, self._read_asked()
        return self._asked != before

    def apply(self) -> None:
        """Gives the real terminal the job's modes. Only for a job in the foreground."""
        if not self.changed:
            self.restore(in_foreground=True)
            return
        if self._saved is None:
            found = termios.tcgetattr(self._real)
            # They are there already if a keeper died with them in force.
            self._saved = self._initial if found == self._asked else found
        if self._applied != self._asked:
            self._set(self._asked)
            self._applied = self._asked

    def restore(self, in_foreground: bool) -> None:
        """Gives the real terminal its own modes back, unless a shell has taken it over and set others."""
        if self._saved is not None and (in_foreground or termios.tcgetattr(self._real) == self._applied):
            self._set(self._saved)
        self._saved = self._applied = None

    def _read_asked(self) -> Modes:
        return for_the_real_terminal(termios.tcgetattr(self._master))

    def _set(self, modes: Modes) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        try:
            termios.tcsetattr(self._real, termios.TCSANOW, modes)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
