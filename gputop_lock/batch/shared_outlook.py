"""Carries a run's outlook from the runner to its workers, which hear nothing else from it while a task runs."""

import mmap
import struct

from gputop_lock.batch.outlook import Outlook

_LAYOUT = struct.Struct("4q2d")  # an unknown time is 0


class SharedOutlook:
    """Memory that forks share. There is no lock: a reading torn by a write mixes two moments, and is soon replaced."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)

    def write(self, outlook: Outlook) -> None:
        self._memory[:] = _LAYOUT.pack(*(value or 0 for value in outlook))

    def read(self) -> Outlook:
        done, failed, total, running, usual, ends_at = _LAYOUT.unpack(self._memory[:])
        return Outlook(done, failed, total, running, usual or None, ends_at or None)
