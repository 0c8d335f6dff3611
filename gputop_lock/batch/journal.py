"""What a run has done so far, one JSON line an event. Workers write to it too, so results outlive the runner."""

import os
from collections.abc import Iterator
from typing import Any, get_args

from gputop_lock.base import procfs
from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import append_line, closing, describe
from gputop_lock.base.masking import mask_line
from gputop_lock.base.procfs import Process
from gputop_lock.base.text import clean
from gputop_lock.batch.tasks import Outcome, State, Task
from gputop_lock.errors import GpulockError

VERSION = 1
_LONGEST_COMMAND = 200  # it is only for show
RUNNER_LOCK = "runner.lock"  # beside the journal, and open in the process that runs it


class Journal:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, "journal.jsonl")

    def write(self, event: str, **values: Any) -> None:
        try:
            with closing(os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)) as fd:
                append_line(fd, compact({"version": VERSION, "event": event} | values))
        except OSError as error:
            raise GpulockError(clean(f"can't write the journal: {self.path}: {error.strerror}")) from None

    def read(self, holding: bytes = b"") -> Iterator[Fields]:
        """A damaged line is passed over."""
        try:
            with open(self.path, "rb") as file:
                for record in (Fields.parse(line) for line in file if holding in line):
                    if (record.whole("version") or 0) > VERSION:
                        raise GpulockError(
                            clean(f"{self.path} was written by a newer gpulock: upgrade, or use --fresh")
                        )
                    if record:
                        yield record
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise GpulockError(clean(f"can't read the journal: {describe(error)}")) from None

    def started(self, task: Task) -> None:
        """Names the calling process, so that a later runner can stop the task."""
        shown = clean(mask_line(task.cmd), _LONGEST_COMMAND)
        self.write("start", task=task.id, digest=task.digest, log=task.log, cmd=shown, **this_worker())

    def ended(self, task: Task, outcome: Outcome) -> None:
        self.write("end", task=task.id, digest=task.digest, **outcome._asdict())

    def latest(self, holding: bytes = b"") -> dict[str, Fields]:
        """Each task's last start or end."""
        return {each.text("task"): each for each in self.read(holding) if each.raw.get("event") in ("start", "end")}

    def last_of(self, task: Task) -> Fields | None:
        return self.latest(compact(task.id)).get(task.id)


def is_open(record: Fields | None) -> bool:
    """Whether the task was started and has no end on record."""
    return record is not None and record.raw.get("event") == "start"


def outcome_in(record: Fields | None, task: Task) -> Outcome | None:
    if record is None or record.raw.get("digest") != task.digest or record.raw.get("state") not in get_args(State):
        return None
    loss = record.raw.get("loss")
    times = record.number("started"), record.number("ended")
    ending = record.raw["state"], record.text("cause"), record.whole("exit_status")
    return Outcome(*ending, *times, loss if isinstance(loss, float) else None)


def this_worker() -> dict[str, Any]:
    """The calling process, as `worker_in` reads it."""
    return {"pid": os.getpid(), "ticks": procfs.start_of(os.getpid()), "machine": _machine()}


def worker_in(record: Fields | None) -> Process | None:
    """The worker that wrote a start, if it is still alive on this machine."""
    if record is None or record.raw.get("machine") != _machine():
        return None
    process = procfs.process(record.whole("pid") or 0)
    return process if process and process.started == record.whole("ticks") else None


def _machine() -> str:
    return f"{procfs.boot_id()}/{procfs.pid_namespace()}"
