"""Carries a watched job's output to where it was going, byte for byte."""

import errno
import fcntl
import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress

_CHUNK_BYTES = 1 << 16
_BACKLOG_BYTES = 1 << 20  # the most that a pipe or a pseudo-terminal holds


class Channel:
    """A pseudo-terminal in front of a terminal, so that progress bars still draw; a pipe in front of anything else."""

    def __init__(self, numbers: tuple[int, ...]) -> None:
        self.numbers = numbers  # the job's descriptors that lead here
        self._target = os.dup(numbers[0])
        self.is_terminal = os.isatty(self._target)
        self._source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            with suppress(termios.error):
                modes = termios.tcgetattr(self._target)
                modes[1] &= ~termios.OPOST  # the real terminal turns line ends into CR LF; twice would be wrong
                termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.resize()
        self.closed = self._carrying = False
        self.loss: str | None = None  # why output could not be written
        self._carried, self._owed = 0, float("inf")

    def resize(self) -> bool:
        """True if the size has changed."""
        with suppress(termios.error):
            if self.is_terminal and (size := termios.tcgetwinsize(self._target)) != termios.tcgetwinsize(self._source):
                termios.tcsetwinsize(self._source, size)
                return True
        return False

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            os.close(self._source)
            os.close(self._target)

    def carry(self, see: Callable[[bytes], object], patience_ms: int | None = None) -> None:
        """Until the job's side is closed, or the reader's: then the job gets SIGPIPE, as it would have.

        With a patience, only for as long as output keeps coming.
        """
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        with suppress(OSError):  # a pseudo-terminal ends with EIO
            while True:
                if not poll.poll(patience_ms):
                    return
                self._carrying = True
                chunk = os.read(self._source, _CHUNK_BYTES)
                if not chunk or not self._deliver(chunk):
                    break
                see(chunk)
                self._carried += len(chunk)
                self._carrying = False
        self.close()

    def _deliver(self, chunk: bytes) -> bool:
        left = memoryview(chunk)
        while left:
            try:
                left = left[os.write(self._target, left) :]
            except BlockingIOError:
                _ready(self._target, select.POLLOUT, None)
            except OSError as error:  # a closed terminal or a full disk loses output, but not the job
                if error.errno in (errno.EPIPE, errno.ECONNRESET):
                    return False
                self.loss = self.loss or (None if self.is_terminal else error.strerror)
                break
        return True

    def mark_end(self) -> None:
        """The command has ended, though processes that it left may write on."""
        self._owed = self._carried + _BACKLOG_BYTES + _CHUNK_BYTES

    @property
    def caught_up(self) -> bool:
        if self.closed or self._carried >= self._owed:
            return True
        return not _ready(self._source, select.POLLIN, 0) and not self._carrying


def _ready(fd: int, event: int, timeout: int | None) -> bool:
    poll = select.poll()
    poll.register(fd, event)
    return bool(poll.poll(timeout))


def open_channels() -> list[Channel]:
    """One channel where stdout and stderr lead to the same place, which keeps their order; otherwise one each."""
    writable = [fd for fd in (1, 2) if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY]
    together = len(writable) == 2 and os.path.sameopenfile(1, 2)
    try:
        return [Channel((1, 2))] if together else [Channel((fd,)) for fd in writable]
    except OSError:  # out of pseudo-terminals or descriptors: the job runs unwatched
        return []
