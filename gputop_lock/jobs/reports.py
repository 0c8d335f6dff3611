"""How a job's processes report to the one that does its upkeep: through a pipe that only its user can open."""

import json
import os
import stat
import threading
from collections.abc import Mapping
from contextlib import suppress

from gputop_lock.base.fields import Fields
from gputop_lock.base.files import closing
from gputop_lock.base.masking import mask_message
from gputop_lock.jobs.tracker import Tracker

VARIABLE = "GPULOCK_REPORTS"


class ReportPipe:
    """Reached through /proc, because launchers such as torchrun close inherited descriptors."""

    def __init__(self) -> None:
        self._fd, self._kept_open = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._guard = threading.Lock()
        self.address = f"/proc/{os.getpid()}/fd/{self._fd}:{os.fstat(self._fd).st_ino}"

    def close(self) -> None:
        with self._guard:
            os.close(self._fd)
            os.close(self._kept_open)
            self._fd = -1

    def pass_on(self, tracker: Tracker) -> None:
        with self._guard, suppress(OSError):  # empty, or closed
            for fields in map(Fields.parse, os.read(self._fd, 1 << 16).splitlines()):
                loss = fields.raw.get("loss")
                tracker.note = fields.text("note", 100) or tracker.note
                tracker.complaint = fields.text("complaint", 200) or tracker.complaint
                if "step" in fields.raw:
                    tracker.report(
                        fields.whole("step"), loss if isinstance(loss, float) else None, fields.whole("total")
                    )


def send_report(step: int | None = None, loss: float | None = None, note: str = "", total: int | None = None) -> None:
    """Never blocks and never fails: a report that can't be delivered is dropped."""
    values = {} if step is None and loss is None and total is None else {"step": step, "loss": loss, "total": total}
    _send(values | {"note": note[:100]})


def send_complaint(words: str) -> None:
    """Says why this process is about to fail, if it is a job's own command: a script around it may go on."""
    if os.environ.get(VARIABLE, "").startswith(f"/proc/{os.getppid()}/"):
        _send({"complaint": mask_message(words)[:200]})


def _send(values: Mapping[str, object]) -> None:
    path, _, inode = os.environ.get(VARIABLE, "").rpartition(":")
    with suppress(OSError):
        found = os.stat(path)
        if stat.S_ISFIFO(found.st_mode) and str(found.st_ino) == inode:
            with closing(os.open(path, os.O_RDWR | os.O_NONBLOCK)) as fd:
                os.write(fd, json.dumps(values).encode() + b"\n")
