"""Where shared state lives, and how those folders come to be."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gputop_lock.base.files import Folder, closing, describe
from gputop_lock.base.text import clean
from gputop_lock.errors import GpulockError

DEFAULT_STATE, DEFAULT_RECORDS = "/tmp/gpu-lock", "/var/tmp/gpu-lock"
MACHINE_LOCK, HISTORY, HISTORY_LOCK = "lock", "history.jsonl", "history.lock"
_OPEN_TO_ALL = 0o1777
_MOST_TRIES = 50


class Folders:
    def __init__(self, state: str, records: str | None = None) -> None:
        self.state = Folder(_resolved(state))
        self.waiting = self.state / "waiting"
        self.jobs = self.state / "jobs"
        self.records = Folder(_resolved(records)) if records else self.state / "records"
        self._records_apart = bool(records)

    @classmethod
    def locate(cls, environ: Mapping[str, str] = os.environ) -> Folders:
        named = environ.get("GPULOCK_DIR")
        return cls(in_home(named, "GPULOCK_DIR")) if named else cls(DEFAULT_STATE, DEFAULT_RECORDS)

    def prepare(self) -> None:
        """Makes whatever is missing of the state folder, again if it is deleted meanwhile."""
        for tries_left in reversed(range(_MOST_TRIES)):
            try:
                if not os.path.lexists(self.state.path):
                    self._build()
                self._add_missing(self.state)
                for folder in (self.waiting, self.jobs):
                    _require_writable(folder)
                return
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY) or not tries_left:
                    raise FolderError(error) from None

    def _build(self) -> None:
        """Makes the state folder under another name, so that nobody finds it half made or with its maker's umask."""
        above, name = os.path.split(self.state.path)
        _make_parents(above)
        draft = Folder(above).make(f".{name}.{os.urandom(6).hex()}", _OPEN_TO_ALL)
        try:
            self._add_missing(draft)
            os.rename(draft.path, self.state.path)
        except OSError:
            import shutil

            shutil.rmtree(draft.path, ignore_errors=True)
            if not os.path.isdir(self.state.path):
                raise

    def _add_missing(self, state: Folder) -> None:
        present = state.names()
        for name in ("waiting", "jobs"):
            if name not in present:
                state.make(name, _OPEN_TO_ALL)
        if MACHINE_LOCK not in present:
            os.close(state.open_or_make(MACHINE_LOCK))
        if not self._records_apart and "records" not in present:
            with suppress(OSError):
                state.make("records", _OPEN_TO_ALL)

    def my_records(self) -> Folder:
        """The folder that only the calling user writes, made if need be. Raises OSError."""
        if found := self.records_of(os.geteuid()):
            return found
        if self._records_apart:
            above, name = os.path.split(self.records.path)
            Folder(above).make(name, _OPEN_TO_ALL)
        else:
            self.state.make("records", _OPEN_TO_ALL)
        self.records.make(str(os.geteuid()), 0o1755)
        # Someone else may have taken the plain name.
        return self.records_of(os.geteuid()) or self.records.make(f"{os.geteuid()}.{os.urandom(6).hex()}", 0o1755)

    def records_of(self, uid: int) -> Folder | None:
        if self.owner_of(str(uid)) is not None:
            return self.records / str(uid)
        return next((folder for _, folder in self.everyones_records(uid)), None)

    def everyones_records(self, only: int | None = None) -> Iterator[tuple[int, Folder]]:
        for name in sorted(self.records.names()):
            if (only is None or name.partition(".")[0] == str(only)) and (uid := self.owner_of(name)) is not None:
                yield uid, self.records / name

    def owner_of(self, name: str) -> int | None:
        """Finds whose records these are. A folder is vouched for by its owner, and not by its name."""
        found = self.records.stat(name)
        if found and name.partition(".")[0] == str(found.st_uid) and found.st_mode & 0o170022 == 0o040000:
            return found.st_uid
        return None


class FolderError(GpulockError):
    def __init__(self, error: OSError) -> None:
        super().__init__(
            clean(f"the state folder is unusable: {describe(error)}. `gpulock doctor` says how to mend it")
        )
        self.cause = error


def private_folder() -> str:
    """Where the caller's logs go. Raises GpulockError for a user without a home."""
    return os.path.join(in_home(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "XDG_STATE_HOME"), "gpulock")


def in_home(path: str, setting: str) -> str:
    """Expands a leading ~, which must not be left to name a folder."""
    if (expanded := os.path.expanduser(path)).startswith("~"):
        raise GpulockError(clean(f"there is no home folder for {path}: set HOME, or {setting} to a full path"))
    return expanded


def _make_parents(path: str) -> None:
    """Makes the missing ones so that colleagues can pass through them, whatever the umask."""
    if not os.path.lexists(path):
        _make_parents(os.path.dirname(path))
        Folder(os.path.dirname(path)).make(os.path.basename(path), 0o755)


def _resolved(path: str) -> str:
    """Follows links, except a last one that another user could have planted: that one then fails to open."""
    above, name = os.path.split(os.path.abspath(path))
    with suppress(OSError):
        if os.lstat(os.path.join(above, name)).st_uid in (0, os.geteuid()):
            return os.path.realpath(path)
    return os.path.join(os.path.realpath(above), name)


def _require_writable(folder: Folder) -> None:
    for _ in range(20):  # a colleague who has just made it may be about to open it up
        with suppress(PermissionError), closing(folder.descriptor()):
            if os.access(folder.path, os.W_OK | os.X_OK, effective_ids=True):
                return
        time.sleep(0.02)
    raise PermissionError(13, "Permission denied", folder.path)
