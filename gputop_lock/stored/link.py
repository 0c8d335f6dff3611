"""How a command reaches the dispatcher, and starts one if there is none.

The dispatcher holds a flock, and listens on a socket beside it that only its user can reach. A caller sends the ids
of the jobs that it has changed, and the dispatcher closes the connection once colleagues can see the change.
"""

import errno
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.failures import log_failure
from gputop_lock.base.files import closing, try_lock
from gputop_lock.stored.context import Context
from gputop_lock.stored.store import Store

LOCK, SOCKET, QUIT = "lock", "socket", "quit!"
_PATIENCE_SECONDS = 5.0
_UNSUPPORTED = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EINVAL


class LastDispatcher(NamedTuple):
    boot: str
    context: Context
    was_told_to_go: bool  # as at a shutdown, when nothing more should start


def last_dispatcher(store: Store) -> LastDispatcher | None:
    with suppress(OSError, ValueError, KeyError, TypeError), open(f"{store.path}/dispatcher", "rb") as file:
        stored = json.load(file)
        return LastDispatcher(stored["boot"], Context.decode(stored["context"]), stored["was_told_to_go"])
    return None


def note_dispatcher(store: Store, was_told_to_go: bool = False) -> None:
    """Notes this process's boot and context as the dispatcher's."""
    stored = {"boot": procfs.boot_id(), "context": Context.current()._asdict(), "was_told_to_go": was_told_to_go}
    with suppress(OSError):
        with open(draft := f"{store.path}/drafts/dispatcher", "w") as file:
            json.dump(stored, file)
        os.rename(draft, f"{store.path}/dispatcher")


def is_paused_by_a_reboot(store: Store) -> bool:
    last = last_dispatcher(store)
    return last is not None and last.boot != procfs.boot_id()


def ring(store: Store, ids: Iterable[str] = (), *, start: bool = True, patient: bool = True) -> bool:
    """Tells the dispatcher of changed jobs. With `start` it starts one if jobs wait. False if none has heard."""
    message, deadline = " ".join(ids).encode(), time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            reached = _try_to_reach(store, message, start, deadline if patient else None)
        except OSError as error:
            log_failure("reaching the dispatcher", error)
            return False
        if reached != "again":
            return reached == "heard"
        time.sleep(0.01)
    return False


def _try_to_reach(
    store: Store, message: bytes, start: bool, deadline: float | None
) -> Literal["heard", "none", "again"]:
    for place in _places(store):
        with closing(os.open(place, os.O_RDONLY | os.O_DIRECTORY)) as folder:
            address = f"/proc/self/fd/{folder}/{SOCKET}"  # an address has room for only 107 bytes
            try:
                _send(address, message, deadline)
                return "heard"
            except (ConnectionResetError, BrokenPipeError, BlockingIOError):  # it was leaving, or is busy
                return "again"
            except TimeoutError:  # it is stopped
                return "none"
            except (FileNotFoundError, ConnectionRefusedError):
                pass
            try:
                return "again" if _make_sure_of_one(store, folder, address, start) else "none"
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
    return "none"


def local_folder(store: Store) -> str:
    """A private folder for locks and sockets, which a home folder may not allow."""
    return store.folders.my_records().make(f"queue-{store.key}", 0o700).path


def _places(store: Store) -> Iterator[str]:
    if os.path.isdir(store.path):
        yield store.path
        yield local_folder(store)


def _send(address: str, message: bytes, deadline: float | None) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(max(0.01, deadline - time.monotonic()) if deadline else 1.0)
        connection.connect(address)
        connection.sendall(message)
        connection.shutdown(socket.SHUT_WR)
        if deadline and not connection.recv(1):
            raise ConnectionResetError


def _make_sure_of_one(store: Store, folder: int, address: str, start: bool) -> bool:
    """Whether there is a dispatcher now. A new one is handed its lock and socket, so two can't start at once."""
    with closing(os.open(LOCK, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=folder)) as lock:
        if not try_lock(lock, fcntl.LOCK_EX):
            return True
        with suppress(FileNotFoundError):
            os.unlink(SOCKET, dir_fd=folder)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            if not (start and store.ids("waiting")):
                return False
            listener.listen(socket.SOMAXCONN)
            _start_dispatcher(store, (lock, listener.fileno()))
    return True


def _start_dispatcher(store: Store, passed: tuple[int, int]) -> None:
    from gputop_lock.stored.recipe import apart_from  # late, since most callers find one running
    from gputop_lock.stored.spawning import spawn_module

    note_dispatcher(store)
    spawn_module("dispatcher", passed, apart_from(None, os.environ), pass_fds=passed, cwd="/")
