"""Gives keys and terminal modes to the programs of a job that use its stdout or stderr as their terminal.

A watched job's stdin and /dev/tty are the real terminal, and its output is a pseudo-terminal. Pagers read keys from
the latter, and curses sets modes on it. A key is moved there only while a program waits for it there, because it
can't be put back for the shell or for a program that reads stdin.
"""

import errno
import os
import select
import termios
import threading
import time
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.files import closing
from gputop_lock.jobs.run import terminal_readers
from gputop_lock.jobs.run.terminal_modes import (
    CHARACTERS,
    EXTPROC,
    LOCAL_FLAGS,
    ModeMirror,
    for_the_pseudo_terminal,
    with_flag,
)

_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 1.0  # between looks at keys that nobody has read
_FOREGROUND_PAUSE = 0.2  # no signal tells of `fg` on a running job
_SEARCH_SECONDS = 2.0  # after a key, for how long a job with unchanged modes is searched for a reader
_UNREAD_SECONDS = 0.1
_LINE_BYTES = 4096


class Keyboard:
    """Call `attend` whenever `fileno()` is readable, the job has written, or `pause` has passed."""

    def __init__(self, target: int, master: int, slave: int) -> None:
        """`target` is the terminal that the output goes to. Raises OSError or termios.error if it can't be read."""
        self._master, self._slave_path = master, os.ttyname(slave)
        self._real = _open_for_keys(target)
        self._typed = select.epoll()
        # Edge-triggered, because type-ahead may lie there for hours.
        self._typed.register(self._real, select.EPOLLIN | select.EPOLLET)
        # A job in the background would find the modes of the shell's line editor.
        model = self._real if self._foreground_group() == os.getpgrp() else slave
        termios.tcsetattr(slave, termios.TCSANOW, for_the_pseudo_terminal(termios.tcgetattr(model)))
        self._mirror = ModeMirror(self._real, master)
        self._guard, self._ended = threading.Lock(), False
        self._news_at = self._typed_at = 0.0
        self._due_at: float | None = None

    def fileno(self) -> int:
        return self._typed.fileno()

    @property
    def pause(self) -> float | None:
        """Seconds until the next look; None if only an event can change anything."""
        return None if self._due_at is None else max(0.0, self._due_at - time.monotonic())

    def attend(self) -> None:
        """Mirrors the job's modes, and passes on a key if the job waits for one."""
        with self._guard, suppress(OSError, termios.error):  # the terminal may have hung up
            now, due_at, self._due_at = time.monotonic(), self._due_at, None
            typed = bool(self._typed.poll(0))
            if self._ended:
                return
            if typed:
                self._typed_at = now
            if self._mirror.notice() or typed:
                self._news_at = now
            elif due_at is None or now < due_at:
                self._due_at = due_at
                return
            pause = self._look(now)
            self._due_at = None if pause is None else time.monotonic() + pause

    def resume(self) -> None:
        """Sets the job's modes again after a stop, in which the shell has set its own."""
        with self._guard, suppress(OSError, termios.error):
            if not self._ended and self._mirror.changed and self._in_foreground():
                self._mirror.restore(in_foreground=False)
                self._mirror.apply()

    def end(self) -> None:
        """Gives the terminal back for good, with its own modes."""
        with self._guard, suppress(OSError, termios.error):
            if not self._ended:
                self._ended = True
                with closing(self._real):
                    self._mirror.restore(self._in_foreground())

    def _look(self, now: float) -> float | None:
        """Returns the pause until the next look."""
        if not self._in_foreground():
            self._mirror.restore(in_foreground=False)
            return _FOREGROUND_PAUSE if self._mirror.changed else None
        self._mirror.apply()
        if not terminal_readers.has_unread_input(self._real):
            return _LONGEST_PAUSE if self._mirror.changed else None
        if self._is_awaited(now):
            self._pass_key()
            self._news_at = now
        return min(max(_SHORTEST_PAUSE, (now - self._news_at) / 2), _LONGEST_PAUSE)

    def _is_awaited(self, now: float) -> bool:
        # Opened for a moment only, or the master would never see the job's side closed.
        with closing(os.open(self._slave_path, _OPEN_FLAGS)) as slave:
            if terminal_readers.has_unread_input(slave):
                return False
            if terminal_readers.has_blocked_reader(slave):
                return True
        if not self._mirror.changed and now > self._news_at + _SEARCH_SECONDS:
            return False
        pids = [each.pid for each in procfs.descendants(os.getpid())]
        if terminal_readers.is_polled(self._slave_path, pids):
            return True
        # For a program that never blocks, or whose system calls are hidden from us.
        unread = now > self._typed_at + _UNREAD_SECONDS
        return unread and self._mirror.changed and terminal_readers.is_stdin(self._slave_path, pids)

    def _pass_key(self) -> None:
        modes = termios.tcgetattr(self._master)
        if not modes[LOCAL_FLAGS] & EXTPROC:  # as after `stty sane`
            termios.tcsetattr(self._master, termios.TCSANOW, with_flag(modes, LOCAL_FLAGS, EXTPROC, True))
        if self._foreground_group() == os.getpgrp():
            _move_key(self._real, self._master)
        elif helper := os.fork():
            with suppress(ChildProcessError):  # the keeper reaps every child
                os.waitpid(helper, 0)
        else:
            try:
                os.setsid()  # a shell in the job has the foreground; only a process outside the session may still read
                _move_key(self._real, self._master)
            finally:
                os._exit(0)

    def _foreground_group(self) -> int:
        try:
            return os.tcgetpgrp(self._real)
        except OSError as error:
            if error.errno != errno.ENOTTY:
                raise
            return os.getpgrp()  # not our controlling terminal, so it has no job control for us

    def _in_foreground(self) -> bool:
        group = self._foreground_group()
        return group == os.getpgrp() or any(each.group == group for each in procfs.descendants(os.getpid()))


def _open_for_keys(target: int) -> int:
    """A descriptor of our own, since O_NONBLOCK on the caller's would reach the job and the shell."""
    with suppress(OSError):
        if not termios.tcgetattr(target)[LOCAL_FLAGS] & EXTPROC:  # with it, this is an outer job's pseudo-terminal
            os.tcgetpgrp(target)  # fails unless it is the controlling terminal
        return os.open("/dev/tty", _OPEN_FLAGS)  # which, unlike its own path, stays open to us after `su`
    return os.open(os.ttyname(target), _OPEN_FLAGS)


def _move_key(real: int, master: int) -> None:
    """Moves one line, or in raw mode one key: what follows a pager's `q` is the shell's."""
    modes = termios.tcgetattr(real)
    key = b""
    with suppress(BlockingIOError):
        if modes[LOCAL_FLAGS] & termios.ICANON:
            key = os.read(real, _LINE_BYTES) or modes[CHARACTERS][termios.VEOF]
        else:
            while is_partial_key(key) and (byte := os.read(real, 1)):
                key += byte
    os.write(master, key)


def is_partial_key(key: bytes) -> bool:
    """Whether more bytes may belong to this escape sequence or UTF-8 character."""
    if key in (b"", b"\x1b", b"\x1b[", b"\x1bO"):
        return True
    if key.startswith(b"\x1b["):
        return key[-1] < 0x40 and len(key) < 64
    return len(key) < 1 + (key[0] >= 0xC0) + (key[0] >= 0xE0) + (key[0] >= 0xF0)
