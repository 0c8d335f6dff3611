"""Finds out whether a process waits for input from a pseudo-terminal, which its master side is never told."""

import os
import re
import select
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gputop_lock.base import procfs
from gputop_lock.base.files import closing

# The system calls that wait for several descriptors, by their numbers.
_WAITS = {
    "x86_64": {7: "poll", 271: "poll", 23: "select", 270: "select", 232: "epoll", 281: "epoll", 441: "epoll"},
    "aarch64": {73: "poll", 72: "select", 22: "epoll", 441: "epoll"},
    "ppc64le": {167: "poll", 281: "poll", 142: "select", 280: "select", 238: "epoll", 303: "epoll", 441: "epoll"},
}.get(os.uname().machine, {})
_MOST_DESCRIPTORS = 1024
_POLL_ENTRY = struct.Struct("ihh")


def has_unread_input(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))


def has_blocked_reader(fd: int) -> bool:
    """Whether any process is in `read` on this terminal. `fd` must be non-blocking.

    A terminal admits one reader at a time, so even a read of no bytes is then refused.
    """
    try:
        os.read(fd, 0)
    except BlockingIOError:
        return True
    return False


def is_polled(terminal: str, pids: Iterable[int]) -> bool:
    """Whether one of the processes is in `poll`, `select` or `epoll_wait` for input from the terminal at this path."""
    for pid in pids:
        for thread in procfs.listing(f"{pid}/task"):
            with suppress(OSError, ValueError, OverflowError, struct.error):  # it has moved on, or is closed to us
                if any(procfs.link(f"{pid}/fd/{fd}") == terminal for fd in _awaited_descriptors(pid, thread)):
                    return True
    return False


def is_stdin(terminal: str, pids: Iterable[int]) -> bool:
    """Whether one of the processes has made the terminal at this path its stdin."""
    return any(procfs.link(f"{pid}/fd/0") == terminal for pid in pids)


def _awaited_descriptors(pid: int, thread: str) -> Iterator[int]:
    number, first, second = procfs.read(f"{pid}/task/{thread}/syscall", 256).split()[:3]
    call, arguments = _WAITS.get(int(number)), (int(first, 16), int(second, 16))
    if call == "poll":
        address, count = arguments
        entries = _POLL_ENTRY.iter_unpack(_memory(pid, address, min(count, _MOST_DESCRIPTORS) * _POLL_ENTRY.size))
        yield from (fd for fd, events, _ in entries if events & select.POLLIN)
    elif call == "select" and arguments[1]:
        count = min(arguments[0], _MOST_DESCRIPTORS)
        bits = int.from_bytes(_memory(pid, arguments[1], (count + 7) // 8), "little")
        yield from (fd for fd in range(count) if bits >> fd & 1)
    elif call == "epoll":
        watched = re.findall(rb"tfd: *(\d+) events: *(\w+)", procfs.read(f"{pid}/fdinfo/{arguments[0]}"))
        yield from (int(fd) for fd, events in watched if int(events, 16) & select.EPOLLIN)


def _memory(pid: int, address: int, size: int) -> bytes:
    with closing(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as fd:
        return os.pread(fd, size, address)
