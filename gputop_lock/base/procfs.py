"""The few facts about processes that every `gpulock run` needs. psutil takes too long to import for that path."""

import os
import pwd
import time
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from gputop_lock.base.masking import mask_argv
from gputop_lock.base.text import clean

LONGEST_LOGIN = 256  # glibc's LOGIN_NAME_MAX; a directory service's names can be far over useradd's 32
DISPATCHER_NAME, STORED_JOB_NAME = APART = "gpulock-queue", "gpulock-stored"
GUEST_PREFIX = "gpu-in-"  # with a job's id, names a process that runs beside that job in its grant
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_UNKNOWN_PID_NAMESPACE = 1
_FIRST_PERSON_UID, _NOBODY = 1000, 65534


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    group: int
    session: int
    started: int  # clock ticks after boot
    stopped: bool = False


def read(path: str, limit: int = 1 << 16) -> bytes:
    """A file under /proc; empty if its process has gone or is hidden from us."""
    try:
        fd = os.open(f"/proc/{path}", os.O_RDONLY)
        try:
            return os.read(fd, limit) if limit else b"".join(iter(lambda: os.read(fd, 1 << 16), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def process(pid: int) -> Process | None:
    """Reads a process's state. None for one that has ended, zombies included."""
    head, _, rest = read(f"{pid}/stat", 2048).rpartition(b")")
    fields = rest.split(maxsplit=20)
    # A leader whose other threads still run looks like a zombie too.
    if len(fields) < 20 or (fields[0] in b"ZX" and fields[17] in (b"0", b"1")):
        return None
    name = os.fsdecode(head.partition(b"(")[2])
    return Process(pid, name, int(fields[1]), int(fields[2]), int(fields[3]), int(fields[19]), fields[0] == b"T")


def start_of(pid: int) -> int | None:
    return found.started if (found := process(pid)) else None


def has_ended(pid: int) -> bool:
    """Whether it is gone, as opposed to hidden from us."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return process(pid) is None and owner(pid) is not None
    except (ProcessLookupError, OverflowError):
        return True
    return process(pid) is None


def status_field(pid: int, name: str) -> str:
    return read(f"{pid}/status", 4096).partition(f"\n{name}:".encode())[2].partition(b"\n")[0].strip().decode()


def link(path: str) -> str:
    """Where a link under /proc leads; empty if it can't be read."""
    try:
        return os.readlink(f"/proc/{path}")
    except OSError:
        return ""


def start_uptime(started: int) -> float:
    return started / os.sysconf("SC_CLK_TCK")


def start_time(started: int) -> float:
    return time.time() - uptime() + start_uptime(started)


def uptime() -> float:
    """A clock that all processes share and that nobody can set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def owner(pid: int) -> int | None:
    uids = read(f"{pid}/status", 4096).partition(b"\nUid:")[2].split(maxsplit=1)
    return int(uids[0]) if uids else None


def command(pid: int) -> str:
    """Reads a process's command line, masked and cleaned."""
    words = os.fsdecode(read(f"{pid}/cmdline", 8192)).rstrip("\0").split("\0")
    if len(words) == 1:  # a title that the process gave itself, not a word to quote
        words = words[0].split()
    return clean(mask_argv(words))


def environment(pid: int) -> dict[str, str]:
    """Reads the environment that a process was started with. Empty for other users' processes."""
    pairs = (entry.partition("=") for entry in os.fsdecode(read(f"{pid}/environ", 0)).split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def lineage(pid: int) -> list[Process]:
    """The process and its ancestors, nearest first."""
    line: list[Process] = []
    while pid > 0 and len(line) < 256 and (found := process(pid)):
        line.append(found)
        pid = found.parent
    return line


def descendants(pid: int, but: Container[int] = ()) -> list[Process]:
    """Lists them, without the subtrees of `but` and of the stored queue, which a job may have started."""
    found: dict[int, Process] = {}
    children_of = _listed_children if _kernel_lists_children() else _scan_for_children()
    parents = [pid]
    while parents:
        for child in children_of(parents.pop()):
            if child not in found and child not in but and (alive := process(child)) and alive.name not in APART:
                found[child] = alive
                parents.append(child)
    return list(found.values())


def orphans_with(variable: str, value: str) -> list[Process]:
    """The children of init that were started with this in their environment, and their descendants."""
    marked = (process(pid) for pid in _scan_for_children()(1) if environment(pid).get(variable) == value)
    return [each for root in marked if root for each in (root, *descendants(root.pid))]


@cache
def _kernel_lists_children() -> bool:
    """Whether /proc lists each thread's children: not under gVisor, nor without CONFIG_PROC_CHILDREN."""
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def _listed_children(pid: int) -> list[int]:
    threads = listing(f"{pid}/task")
    return [int(child) for thread in threads for child in read(f"{pid}/task/{thread}/children", 0).split()]


def _scan_for_children() -> Callable[[int], list[int]]:
    """Reads every process's parent once, and gives a look-up of children by pid."""
    children: dict[int, list[int]] = {}
    for pid in all_pids():
        if found := process(pid):
            children.setdefault(found.parent, []).append(found.pid)
    return lambda pid: children.get(pid, [])


def listing(path: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{path}")
    except OSError:
        return []


def all_pids() -> list[int]:
    return [int(name) for name in listing("") if name.isdigit()]


def has_gpu_open(pid: int) -> bool:
    return any(link(f"{pid}/fd/{fd}").startswith(("/dev/nvidia", "/dev/dxg")) for fd in listing(f"{pid}/fd"))


def own_processes(uid: int | None = None) -> list[Process]:
    """All that run as that user, or else as the calling one."""
    uid = os.geteuid() if uid is None else uid
    return [found for pid in all_pids() if owner(pid) == uid and (found := process(pid))]


@cache
def pid_namespace() -> int:
    """Identifies this pid namespace, outside which a pid means another process."""
    with suppress(OSError):
        found = os.stat("/proc/self/ns/pid")
        # Older gVisors have no nsfs, and make up a new inode for each process that asks.
        if found.st_dev != os.stat("/proc/self").st_dev:
            return found.st_ino
    return _UNKNOWN_PID_NAMESPACE


def in_container() -> bool:
    return pid_namespace() != _HOST_PID_NAMESPACE


@cache
def boot_id() -> str:
    """Identifies this boot: by the kernel's id for it, or, under gVisor, by its time."""
    found = read("sys/kernel/random/boot_id") or read("stat", 0).partition(b"\nbtime ")[2].partition(b"\n")[0]
    return found.decode().strip()


def host_memory() -> tuple[int, int]:
    """Total and available MiB."""
    words = read("meminfo", 512).split()
    return int(words[words.index(b"MemTotal:") + 1]) >> 10, int(words[words.index(b"MemAvailable:") + 1]) >> 10


@lru_cache(maxsize=1024)
def user_name(uid: int | None) -> str:
    if uid is None:
        return "?"
    try:
        return clean(pwd.getpwuid(uid).pw_name, LONGEST_LOGIN)
    except (KeyError, OverflowError):
        return str(uid)


def is_service(uid: int) -> bool:
    """Root or a system account, as opposed to a person."""
    return uid < _FIRST_PERSON_UID or uid == _NOBODY
