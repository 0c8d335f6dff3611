"""What lies behind a line: the files that it names, and how its commands fared before. Nothing is ever run."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gputop_lock.base.folders import Folders

if TYPE_CHECKING:
    from gputop_lock.guard.project.disk import Disk, File
    from gputop_lock.guard.project.lessons import Lessons

CPU_SECONDS = 0.12  # for making sense of all of a line's files
WAIT_SECONDS = 0.5  # for the disk to hand them over


class Project:
    """The surroundings of one line. It loads and reads nothing until it is asked."""

    def __init__(
        self,
        folder: str,
        folders: Folders | None = None,
        cpu_seconds: float = CPU_SECONDS,
        wait_seconds: float = WAIT_SECONDS,
    ) -> None:
        """`folder` is where the line starts. Without `folders`, the ledger is left out."""
        self.folder: str | None = None
        with suppress(OSError):  # our own has been deleted
            self.folder = os.path.abspath(folder)
        self.cpu_seconds = cpu_seconds
        self.parsed: dict[str, Any] = {}  # by path, as a script may start one program many times
        self.readings: dict[object, Any] = {}
        self.changed_at = 0.0  # the latest change to any file that was read
        self._folders, self._wait_seconds = folders, wait_seconds
        self._disk: Disk | None = None

    def __enter__(self) -> Project:
        return self

    def __exit__(self, *_: object) -> None:
        if self._disk:
            self._disk.close()

    @cached_property
    def deadline(self) -> float:
        """On the thread's CPU clock, which starts to count when this is first asked."""
        return time.thread_time() + self.cpu_seconds

    @property
    def out_of_time(self) -> bool:
        return time.thread_time() > self.deadline or bool(self.hung_on)

    @property
    def hung_on(self) -> str:
        """The path that the disk never answered for, if any."""
        return self._disk.hung_on if self._disk else ""

    @cached_property
    def lessons(self) -> Lessons:
        from gputop_lock.guard.project.lessons import read_lessons

        return read_lessons(self._folders)

    def first_file(self, paths: Sequence[str]) -> File | None:
        """The first of these full paths that is a readable, regular file."""
        file = self._started_disk().first_file(tuple(paths)) if paths else None
        self.changed_at = max(self.changed_at, file.changed_at if file else 0.0)
        return file

    def real_path(self, path: str) -> str:
        return self._started_disk().real_path(path)

    def shown(self, path: str) -> str:
        """The path from the line's folder, if it lies below that."""
        return path.removeprefix(f"{self.folder}/")

    def _started_disk(self) -> Disk:
        if not self._disk:
            from gputop_lock.guard.project.disk import Disk

            self._disk = Disk(self._wait_seconds)
        return self._disk
