"""Reads other people's files within a time limit.

A child process touches the disk. A thread would not do: one that is stuck on a dead mount can keep its whole process
from exiting, and the agent waits for that.
"""

import marshal
import os
import select
import signal
import stat
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

MAX_FILE_BYTES = 200_000  # the rest of a file is not read
_HEADER_BYTES = 4


class File(NamedTuple):
    path: str
    content: bytes
    is_whole: bool
    changed_at: float

    @property
    def text(self) -> str:
        """Empty for a binary file."""
        return "" if b"\0" in self.content else self.content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


class Disk:
    def __init__(self, seconds: float) -> None:
        """`seconds` is how long all of its answers together may take."""
        self.hung_on = ""
        self._seconds_left = seconds
        self._files: dict[tuple[str, ...], File | None] = {}
        self._child, self._pipes = 0, list[int]()
        with suppress(OSError):  # with no process or descriptor to spare, no file is read
            self._pipes += os.pipe()
            self._pipes += os.pipe()
            requests, self._requests, self._replies, replies = self._pipes
            if not (child := os.fork()):
                _serve(requests, replies, {0, 1, 2, *self._pipes} - {requests, replies})
            self._child, self._pipes = child, [self._requests, self._replies]
            os.close(requests)
            os.close(replies)

    def close(self) -> None:
        child, self._child = self._child, 0
        while self._pipes:
            os.close(self._pipes.pop())
        if child:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG if self.hung_on else 0)

    def first_file(self, paths: tuple[str, ...]) -> File | None:
        if paths not in self._files:
            found = self._ask("first_file", paths)
            self._files[paths] = File(*found) if found else None
        return self._files[paths]

    def real_path(self, path: str) -> str:
        return self._ask("real_path", (path,)) or path

    def _ask(self, question: str, paths: tuple[str, ...]) -> Any:
        if not self._child:
            return None
        deadline = time.monotonic() + self._seconds_left
        try:
            _send(self._requests, (question, paths))
            return _receive(self._replies, deadline)
        except OSError:
            self.hung_on = paths[0]
            self.close()
            return None
        finally:
            self._seconds_left = deadline - time.monotonic()


def _serve(requests: int, replies: int, inherited: set[int]) -> NoReturn:
    try:
        for descriptor in inherited:  # the agent waits for the hook's output to be closed, and we for the requests
            with suppress(OSError):
                os.close(descriptor)
        while True:
            question, paths = _receive(requests, None)
            found = _real_path(paths[0]) if question == "real_path" else next(filter(None, map(_read, paths)), None)
            _send(replies, found)
    finally:
        os._exit(0)


def _real_path(path: str) -> str | None:
    with suppress(OSError, ValueError):
        return os.path.realpath(path)
    return None


def _read(path: str) -> tuple[str, bytes, bool, float] | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        # Merely opening a FIFO or a device can disturb it, and the kernel's own files claim to be empty.
        if stat.S_ISREG(found.st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                content = file.read(min(found.st_size, MAX_FILE_BYTES)) or b""
            return path, content, found.st_size <= MAX_FILE_BYTES, found.st_mtime
    return None


def _send(descriptor: int, value: Any) -> None:
    body = marshal.dumps(value)
    rest = memoryview(len(body).to_bytes(_HEADER_BYTES, "big") + body)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _receive(descriptor: int, deadline: float | None) -> Any:
    """Raises OSError once the deadline has passed, or the other side has gone."""
    poller, received = select.poll(), b""
    poller.register(descriptor, select.POLLIN)
    while len(received) < _HEADER_BYTES + int.from_bytes(received[:_HEADER_BYTES], "big"):
        if deadline is not None and not poller.poll(max(0.0, deadline - time.monotonic()) * 1000):
            raise TimeoutError
        if not (more := os.read(descriptor, 1 << 16)):
            raise BrokenPipeError
        received += more
    return marshal.loads(received[_HEADER_BYTES:])
