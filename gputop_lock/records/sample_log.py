"""Logs what each GPU did in every slot of ten seconds, for the report.

A slot is a line in a small file of the user's own. When that is full, its lines become bits in the files of their days.
"""

import os
from contextlib import suppress

from gputop_lock.base.failures import surviving
from gputop_lock.base.fields import compact
from gputop_lock.base.files import KEPT_FILE_MODE, Folder, append_line, closing, tail
from gputop_lock.base.folders import Folders
from gputop_lock.model import Gpu, Snapshot
from gputop_lock.records import usage_folder
from gputop_lock.records.usage_folder import LATEST_SAMPLES, MAX_LATEST_BYTES, SAMPLES_FORMAT, SLOT_SECONDS
from gputop_lock.scheduling.fit import WORKING_PERCENT
from gputop_lock.scheduling.outside import outside_uids

FULL_BYTES = 1 << 16


class SampleLog:
    def __init__(self, folders: Folders) -> None:
        self._folders, self._logged = folders, -1

    def add(self, snapshot: Snapshot) -> None:
        """Does nothing if this user has logged the Snapshot's slot. Never raises."""
        at = int(snapshot.at) // SLOT_SECONDS * SLOT_SECONDS
        if at != self._logged:
            self._logged = at
            with surviving("logging a sample for the report"), suppress(OSError):  # as on a full disk
                if line := encode_slot(at, snapshot):
                    _append(usage_folder.made_in(self._folders.my_records()), line)


def encode_slot(at: int, snapshot: Snapshot) -> bytes:
    """Empty if no GPU could be read."""
    gpus = {
        gpu.uuid: [gpu.label, _activity(gpu), outside_uids(gpu, snapshot.holders(gpu))]
        for gpu in snapshot.usable
        if gpu.uuid and (gpu.used_mib is not None or gpu.util is not None)
    }
    return compact({"gpulock": SAMPLES_FORMAT, "at": at, "gpus": gpus}) if gpus else b""


def _activity(gpu: Gpu) -> str:
    return "unknown" if gpu.util is None else "busy" if gpu.util >= WORKING_PERCENT else "idle"


def _append(usage: Folder, line: bytes) -> None:
    with closing(usage.open_or_make(LATEST_SAMPLES, os.O_RDWR | os.O_APPEND, KEPT_FILE_MODE)) as fd:
        if line[: line.index(b'"gpus"')] in tail(fd, 2 * len(line)):
            return
        if os.fstat(fd).st_size >= FULL_BYTES:
            from gputop_lock.records.sample_days import add_to_days  # late, as it is needed a few times an hour

            add_to_days(usage, tail(fd, MAX_LATEST_BYTES))
            os.ftruncate(fd, 0)  # if this process dies just before, the next one sets the same bits again
        append_line(fd, line)
