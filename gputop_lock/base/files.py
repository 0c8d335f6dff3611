"""Careful access to folders in which other users can plant anything."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The sticky bit keeps systemd-tmpfiles from deleting a file for its age.
SHARED_FILE_MODE = 0o1666
KEPT_FILE_MODE = 0o1644
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_STALE_DRAFT_SECONDS = 60
_RENAME_NOREPLACE = 1

_swept: set[str] = set()  # once a process is enough, since every job starts new ones


class Folder:
    """A shared folder. It is opened afresh for each access, so one that was deleted and made again just works.

    No link is followed to a file, nor on the way to one that is written, and no FIFO is waited for. O_CREAT is used
    only for new, random names: with fs.protected_regular, it fails on a colleague's file.
    """

    def __init__(self, name: str, parent: Folder | None = None) -> None:
        self._name, self._parent = name, parent
        self.path: str = f"{parent.path}/{name}" if parent else name

    def __truediv__(self, name: str) -> Folder:
        return Folder(name, self)

    def descriptor(self) -> int:
        return self._parent._open(self._name, _AS_FOLDER) if self._parent else os.open(self._name, _AS_FOLDER)

    def _open(self, name: str, flags: int) -> int:
        folder = self.descriptor()
        try:
            return os.open(name, flags, dir_fd=folder)
        except OSError as error:
            error.filename = f"{self.path}/{name}"
            raise
        finally:
            os.close(folder)

    def names(self) -> list[str]:
        """Lists the folder. Empty if it is missing or unreadable."""
        try:
            with closing(os.open(self.path, _AS_FOLDER)) as folder:
                return os.listdir(folder)
        except OSError:
            return []

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.path}/{name}")
        except OSError:
            return None

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Opens an existing regular file. One to be written must have no other name, or it could be anyone's."""
        return self.open_and_stat(name, flags)[0]

    def open_and_stat(self, name: str, flags: int = os.O_RDONLY) -> tuple[int, os.stat_result]:
        reading, flags = flags & os.O_ACCMODE == os.O_RDONLY, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        # A link in place of a folder could make a reader see only what it can see anyway.
        fd = os.open(f"{self.path}/{name}", flags) if reading else self._open(name, flags)
        found = os.fstat(fd)
        if stat.S_ISREG(found.st_mode) and (reading or found.st_nlink <= 1):
            return fd, found
        os.close(fd)
        raise OSError(errno.EINVAL, "Not a plain file", f"{self.path}/{name}")

    def open_or_make(self, name: str, flags: int = os.O_RDONLY, mode: int = SHARED_FILE_MODE) -> int:
        try:
            return self.open(name, flags)
        except FileNotFoundError:
            with suppress(FileExistsError):
                os.close(self.publish(name, b"", mode))
            return self.open(name, flags)

    def read(self, name: str, limit: int) -> tuple[bytes, os.stat_result] | None:
        """Reads a whole file. None for anything but a readable regular file within the limit."""
        try:
            fd, found = self.open_and_stat(name)
            try:
                return (os.read(fd, found.st_size), found) if found.st_size <= limit else None
            finally:
                os.close(fd)
        except OSError:
            return None

    def publish(self, name: str, content: bytes, mode: int, *, locked: bool = False) -> int:
        """Makes a file that is complete, and locked if asked, before it has a name. On a full disk it stays empty."""
        with closing(self.descriptor()) as folder:
            return self._publish(folder, name, content, mode, locked)

    def _publish(self, folder: int, name: str, content: bytes, mode: int, locked: bool) -> int:
        try:
            # A nameless file is preferred because a kill leaves nothing of it.
            if (fd := _open_nameless(folder)) is not None:
                with _closing_on_error(fd):
                    _complete(fd, content, mode, locked)
                    os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=folder)
                return fd
            while True:
                with self._draft() as draft:
                    fd = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600, dir_fd=folder)
                    with _closing_on_error(fd):
                        _complete(fd, content, mode, locked)
                        with suppress(FileNotFoundError):  # swept away while this process was stopped
                            _rename_without_replacing(folder, draft, name)
                            return fd
                os.close(fd)
        except OSError as error:
            if error.errno == errno.EPERM and not os.fstat(folder).st_nlink:  # ext4's word for a deleted folder
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path) from None
            error.filename = f"{self.path}/{name}"
            raise

    def replace(self, name: str, content: bytes, mode: int = 0o644) -> None:
        """Writes a file so that readers see the old content or the new. On a full disk the old stays."""
        os.close(self.replace_and_open(name, content, mode))

    def replace_and_open(self, name: str, content: bytes, mode: int, *, locked: bool = False) -> int:
        """Does as `replace`, and returns the new file, which is locked before it has the name if that is asked."""
        try:
            with closing(self.descriptor()) as folder, self._draft() as draft:
                fd = self._publish(folder, draft, content, mode, locked)
                with _closing_on_error(fd):
                    if os.fstat(fd).st_size < len(content):
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                return fd
        except OSError as error:
            error.filename = f"{self.path}/{name}"
            raise

    @contextmanager
    def _draft(self) -> Iterator[str]:
        """Gives a name that every release's readers pass over, and removes its file after an error."""
        if self.path not in _swept:
            _swept.add(self.path)
            self._sweep_drafts()
        draft = f".{os.urandom(6).hex()}.draft"
        try:
            yield draft
        except BaseException:
            self.remove(draft)
            raise

    def _sweep_drafts(self) -> None:
        """Removes the drafts that the caller's killed processes have left."""
        for name in self.names():
            found = self.stat(name) if name.startswith(".") and name.endswith(".draft") else None
            if found and found.st_uid == os.geteuid() and abs(time.time() - found.st_mtime) > _STALE_DRAFT_SECONDS:
                self.remove(name)

    def remove(self, name: str) -> bool:
        """Removes a file. False if it is gone, or is a colleague's, which can only be ignored."""
        with suppress(OSError), closing(self.descriptor()) as folder:
            os.unlink(name, dir_fd=folder)
            return True
        return False

    def make(self, name: str, mode: int) -> Folder:
        """Makes the subfolder if it is missing, with this mode whatever the umask, and returns it."""
        if self.stat(name):
            return self / name
        draft = f".{os.urandom(6).hex()}.draft"  # so that a kill can't leave it closed to colleagues
        with closing(self.descriptor()) as folder:
            try:
                os.mkdir(draft, mode, dir_fd=folder)
                with closing((self / draft).descriptor()) as made:
                    os.fchmod(made, mode)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError as error:
                with suppress(OSError):
                    os.rmdir(draft, dir_fd=folder)
                if not self.stat(name):
                    error.filename = self.path
                    raise
        return self / name

    def still_names(self, name: str, fd: int) -> bool:
        found = self.stat(name)
        return found is not None and os.path.samestat(found, os.fstat(fd))


class closing:
    """Closes a descriptor at the end of a `with`. A class, since a generator costs several times as much."""

    __slots__ = ("_fd",)

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


@contextmanager
def _closing_on_error(fd: int) -> Iterator[None]:
    try:
        yield
    except BaseException:
        os.close(fd)
        raise


def _open_nameless(folder: int) -> int | None:
    """Opens a new file that has no name. None without O_TMPFILE, as under gVisor."""
    try:
        return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
            return None
        raise


def _complete(fd: int, content: bytes, mode: int, locked: bool) -> None:
    if locked:  # first, while no colleague can open the file and take the lock
        fcntl.flock(fd, fcntl.LOCK_EX)
    os.fchmod(fd, mode)
    fill(fd, content)


def _rename_without_replacing(folder: int, old: str, new: str) -> None:
    """Renames a file, or raises FileExistsError if the new name is taken.

    A link is the last resort: nobody writes to a file while it has two names, and gVisor's overlay keeps a separate
    flock for each name.
    """
    import ctypes

    if renameat2 := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None):  # glibc has it from 2.28
        if renameat2(folder, os.fsencode(old), folder, os.fsencode(new), _RENAME_NOREPLACE) == 0:
            return
        if (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS):
            raise OSError(number, os.strerror(number))
    os.link(old, new, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    with suppress(FileNotFoundError):
        os.unlink(old, dir_fd=folder)


def fill(fd: int, content: bytes) -> None:
    """Writes an empty file's content, all or nothing."""
    with suppress(OSError):
        if os.pwrite(fd, content, 0) < len(content):
            os.ftruncate(fd, 0)


def append_line(fd: int, line: bytes) -> None:
    """Appends in one write to an O_RDWR | O_APPEND file. A line that a full disk cut short costs only itself."""
    size = os.fstat(fd).st_size
    torn = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
    os.write(fd, b"\n" * torn + line + b"\n")


def tail(fd: int, limit: int) -> bytes:
    """The file's last bytes."""
    size = os.fstat(fd).st_size
    return os.pread(fd, min(size, limit), max(0, size - limit))


def try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    """Unlocks and closes. Closing alone would leave the lock with every fork that shares the descriptor."""
    fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def fill_standard_descriptors() -> None:
    """Opens /dev/null on any that is closed, which would be given to the next file opened, such as a ticket."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def describe(error: OSError) -> str:
    cause = "Is a link, which gpulock does not follow" if error.errno == errno.ELOOP else error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
