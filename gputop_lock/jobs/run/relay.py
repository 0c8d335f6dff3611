"""Carries a watched job's output to where it was going, byte for byte."""

import errno
import fcntl
import os
import select
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from gputop_lock.jobs.notices import note_job_output

if TYPE_CHECKING:
    from gputop_lock.jobs.run.keyboard import Keyboard

_CHUNK_BYTES = 1 << 16
_BACKLOG_BYTES = 1 << 20  # the most that a pipe or a pseudo-terminal holds


class Channel:
    """A pseudo-terminal in front of a terminal, so that progress bars still draw; a pipe in front of anything else."""

    def __init__(self, numbers: tuple[int, ...]) -> None:
        self.numbers = numbers  # the job's descriptors that lead here
        self._target = os.dup(numbers[0])
        self.is_terminal = os.isatty(self._target)
        self._source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        self._keyboard: Keyboard | None = None
        self._in_packets = False
        if self.is_terminal:
            self._set_up_terminal()
        self.closed = self._carrying = False
        self.loss: str | None = None  # why output could not be written
        self._carried, self._owed = 0, float("inf")

    def _set_up_terminal(self) -> None:
        from gputop_lock.jobs.run.keyboard import Keyboard
        from gputop_lock.jobs.run.terminal_modes import for_the_pseudo_terminal

        with suppress(termios.error):
            termios.tcsetattr(self.inlet, termios.TCSANOW, for_the_pseudo_terminal(termios.tcgetattr(self._target)))
        with suppress(OSError, termios.error):  # a terminal that we may only write to has no keys for the job
            self._keyboard = Keyboard(self._target, self._source, self.inlet)
            # In packet mode a change of the job's modes wakes the relay, so nothing has to poll for one.
            fcntl.ioctl(self._source, termios.TIOCPKT, struct.pack("i", 1))
            self._in_packets = True
        self.resize()

    def resize(self) -> bool:
        """True if the size has changed."""
        with suppress(OSError):
            if self.is_terminal and (size := _window_size(self._target)) != _window_size(self._source):
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                return True
        return False

    def resume(self) -> None:
        """Sets the job's terminal modes again, after SIGCONT."""
        if self._keyboard:
            self._keyboard.resume()

    def release_terminal(self) -> None:
        """Restores the terminal's modes and takes no more keys. Output still passes."""
        if self._keyboard:
            self._keyboard.end()

    def close(self) -> None:
        if not self.closed:
            self.release_terminal()
            self.closed = True
            os.close(self._source)
            os.close(self._target)

    def carry(self, see: Callable[[bytes], object], patience_ms: int | None = None) -> None:
        """Until the job's side is closed, or the reader's: then the job gets SIGPIPE, as it would have.

        With a patience, only for as long as output keeps coming.
        """
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        if self._keyboard:
            poll.register(self._keyboard, select.POLLIN)
        with suppress(OSError):  # a pseudo-terminal ends with EIO
            while True:
                if not self._await_output(poll, patience_ms):
                    if patience_ms is None:
                        continue
                    return
                self._carrying = True
                packet = os.read(self._source, _CHUNK_BYTES)
                chunk = packet[1:] if self._in_packets else packet
                if self._keyboard:
                    self._keyboard.attend()  # first, since the modes say how line ends are to be written
                if not packet or not self._deliver(chunk):
                    break
                if 2 in self.numbers:
                    note_job_output(chunk)
                if chunk:
                    see(chunk)
                self._carried += len(chunk)
                self._carrying = False
        self.close()

    def _await_output(self, poll: "select.poll", patience_ms: int | None) -> bool:
        pause = self._keyboard.pause if self._keyboard and patience_ms is None else None
        if any(fd == self._source for fd, _ in poll.poll(patience_ms if pause is None else pause * 1000)):
            return True
        if self._keyboard:
            self._keyboard.attend()
        return False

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


def _window_size(fd: int) -> bytes:
    return fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8))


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
