"""Who holds or awaits a lock file, by /proc/locks. For names and courtesy only: reads of it can tear."""

import fcntl
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from queue import SimpleQueue
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.files import Folder, closing, try_lock
from gputop_lock.base.folders import MACHINE_LOCK
from gputop_lock.base.threads import start_daemon

_FLOCK = re.compile(r": +(-> +)?FLOCK +\S+ +(\S+) +(-?[0-9]+) (\S+)")


class KernelLock(NamedTuple):
    file: str
    pid: int
    exclusive: bool
    waiting: bool


_EARLY_SECONDS = 0.5
_early: list[tuple[float, "SimpleQueue[bytes]"]] = []
os.register_at_fork(after_in_child=_early.clear)


def read_early() -> None:
    """Begins to read the table, which waits some 10 ms for the kernel, while the caller does something else."""
    answer: SimpleQueue[bytes] = SimpleQueue()
    with suppress(RuntimeError):  # no thread is to be had
        start_daemon("locks", lambda: answer.put(procfs.read("locks", 0)))
        _early[:] = [(time.monotonic(), answer)]


def lock_table(may_be_early: bool = False) -> bytes:
    """All locks of the machine. Empty where the kernel does not list them."""
    began, answer = _early.pop() if may_be_early and _early else (0.0, None)
    return answer.get() if answer and time.monotonic() < began + _EARLY_SECONDS else procfs.read("locks", 0)


def kernel_locks(state: Folder, names: Iterable[str], table: bytes | None = None) -> list[KernelLock]:
    found = {name: each for name in names if (each := state.stat(name))}
    try:
        files = {f"{_device(state, each.st_dev)}:{each.st_ino}": name for name, each in found.items()}
    except OSError:
        return []
    return parse_locks((lock_table() if table is None else table).decode(), files)


def parse_locks(table: str, files: dict[str, str]) -> list[KernelLock]:
    """Lines look like `2: -> FLOCK  ADVISORY  WRITE 4242 fe:00:1234 0 EOF`; the arrow marks a waiter."""
    return [
        KernelLock(files[inode], int(pid), mode == "WRITE", bool(arrow))
        for arrow, mode, pid, inode in _FLOCK.findall(table)
        if inode in files
    ]


def inherited_machine_lock(state: Folder) -> bool:
    """Whether this process runs under a plain `flock` of the whole machine, and so would wait for itself."""
    if machine := state.stat(MACHINE_LOCK):
        for fd in map(int, procfs.listing("self/fd")):
            try:
                if os.path.samestat(os.fstat(fd), machine) and _holds_exclusively(state, fd):
                    return True
            except OSError:
                continue  # the listing's own descriptor
    return False


def _holds_exclusively(state: Folder, machine_fd: int) -> bool:
    if os.path.exists("/proc/locks"):
        return b"WRITE" in _fd_fact(machine_fd, b"lock:")
    # gVisor lists no locks. If someone has the file exclusively, only their own descriptor can lock it again.
    with closing(state.open(MACHINE_LOCK)) as probe:
        return not try_lock(probe, fcntl.LOCK_SH) and try_lock(machine_fd, fcntl.LOCK_EX)


def _fd_fact(fd: int, label: bytes) -> bytes:
    return procfs.read(f"self/fdinfo/{fd}").partition(label)[2].partition(b"\n")[0].strip()


@lru_cache(maxsize=8)
def _device(state: Folder, by_stat: int) -> str:
    """/proc/locks gives the mount's device, which on btrfs and overlayfs is not the one that stat gives."""
    with closing(state.descriptor()) as folder:
        mount_id = _fd_fact(folder, b"mnt_id:")
    major, minor = os.major(by_stat), os.minor(by_stat)
    for words in map(bytes.split, procfs.read("self/mountinfo", 0).splitlines()):
        if words[0] == mount_id:
            major, minor = map(int, words[2].split(b":"))
    return f"{major:02x}:{minor:02x}"
