"""The files of the caller's stored jobs, which nobody else can read.

A job is one file of JSON lines: its facts at submission, all that is needed to run it, and then each change. The
folder that it is in is its stage. Whoever renames it has taken that step, so no lock is needed to start or end a job
only once.
"""

import json
import os
import time
from binascii import crc32
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO, get_args

from gputop_lock.base.fields import Fields
from gputop_lock.base.files import append_line, closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.errors import EXIT_FAILED
from gputop_lock.locks.tickets import OUR_ID, Ticket, decode_ticket, encode_ticket
from gputop_lock.model import Job
from gputop_lock.stored.entry import Conditions, Entry, Outcome, Stage, with_facts
from gputop_lock.stored.place import queue_folder

FORMAT = 1
DAMAGED = "its stored file is damaged"
_STAGES: tuple[Stage, ...] = get_args(Stage)
_STALE_DRAFT_SECONDS = 3600


class Store:
    def __init__(self, folders: Folders) -> None:
        """Raises GpulockError for a user without a home."""
        self.folders, self.path = folders, queue_folder(folders)
        self.key = f"{crc32(os.fsencode(self.path)):08x}"  # tells the queue's files apart outside its folder

    def _path(self, stage: str, job_id: str) -> str:
        return f"{self.path}/{stage}/{job_id}"

    def ids(self, stage: Stage) -> list[str]:
        try:
            return list(filter(OUR_ID.fullmatch, os.listdir(f"{self.path}/{stage}")))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def changed_at(self, stage: Stage) -> int:
        with suppress(OSError):
            return os.stat(f"{self.path}/{stage}").st_mtime_ns
        return 0

    def stage_of(self, job_id: str) -> Stage | None:
        if not OUR_ID.fullmatch(job_id):
            return None
        # Twice, because a job that queues again moves against this order.
        return next((stage for stage in _STAGES * 2 if os.path.exists(self._path(stage, job_id))), None)

    def add(self, entry: Entry, recipe: bytes) -> None:
        """Stores the job whole and durably. Raises OSError, and then has stored nothing."""
        for folder in (
            os.path.dirname(self.path),
            self.path,
            *(f"{self.path}/{each}" for each in (*_STAGES, "drafts")),
        ):
            if not os.path.isdir(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
                _sync(os.path.dirname(folder))
        self._sweep_drafts()
        ticket = Fields.parse(encode_ticket(Ticket(entry.job))).raw | {"since": entry.job.since}
        plain = {key: getattr(entry, key) for key in ("wait", "queued_at", "inside", "commit", "setup")}
        facts = {"gpulock": FORMAT, "ticket": ticket, "recipe_bytes": len(recipe) + 1} | entry.conditions._asdict()
        draft, final = self._path("drafts", entry.job.id), self._path(entry.stage, entry.job.id)
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(b"%s\n%s\n" % (json.dumps(facts | plain).encode(), recipe))
                file.flush()
                os.fsync(file.fileno())
            os.rename(draft, final)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        _sync(os.path.dirname(final))

    def _sweep_drafts(self) -> None:
        for draft in os.scandir(f"{self.path}/drafts"):
            with suppress(OSError):
                if time.time() - draft.stat().st_mtime > _STALE_DRAFT_SECONDS:
                    os.unlink(draft)

    def _open(self, job_id: str, flags: int = os.O_RDONLY) -> tuple[int, Stage]:
        for stage in _STAGES * 2 if OUR_ID.fullmatch(job_id) else ():
            with suppress(FileNotFoundError):
                return os.open(self._path(stage, job_id), flags), stage
        raise FileNotFoundError(job_id)

    def read(self, job_id: str) -> Entry | None:
        """Reads a job's facts. None if there is no such job, or its file can't be opened."""
        try:
            fd, stage = self._open(job_id)
            with open(fd, "rb") as file:
                with suppress(ValueError, KeyError, TypeError):
                    if entry := _entry_in(file, job_id, stage):
                        return entry
                return _damaged(job_id, stage, os.fstat(fd).st_mtime)
        except OSError:
            return None

    def entries(self, *stages: Stage) -> list[Entry]:
        """Reads the jobs at these stages, in the order of their submission."""
        ids = {job_id for stage in stages for job_id in self.ids(stage)}
        return sorted(filter(None, map(self.read, ids)), key=lambda entry: entry.job.since)

    def recipe(self, job_id: str) -> bytes:
        """Reads the line with all that is needed to run the job. Raises OSError."""
        with open(self._open(job_id)[0], "rb") as file:
            file.readline()
            return file.readline()

    def note(self, job_id: str, durably: bool = False, **facts: Any) -> None:
        """Adds to what is known of the job, at whatever stage it is. Raises OSError."""
        with closing(self._open(job_id, os.O_RDWR | os.O_APPEND)[0]) as fd:
            append_line(fd, json.dumps(facts).encode())
            if durably:
                os.fsync(fd)

    def move(self, job_id: str, stage: Stage, to: Stage, durably: bool = True) -> bool:
        """Moves the job to another stage. False if it is not at `stage`."""
        try:
            os.rename(self._path(stage, job_id), self._path(to, job_id))
        except FileNotFoundError:
            return False
        if durably:
            self.sync(to)
        return True

    def sync(self, stage: Stage) -> None:
        _sync(f"{self.path}/{stage}")

    def end(self, job_id: str, stage: Stage, outcome: Outcome, durably: bool = True) -> bool:
        """Ends the job. False if it is not at that stage. Of several outcomes the first counts."""
        # A waiting job may yet start, so there the rename decides, and the outcome follows.
        if stage == "waiting" and not self.move(job_id, stage, "ended", False):
            return False
        with suppress(OSError):
            self.note(job_id, durably, outcome=outcome._asdict())
        has_ended = stage == "waiting" or self.move(job_id, stage, "ended", False)
        if durably:
            self.sync("ended")
        return has_ended

    def remove(self, job_id: str) -> None:
        for stage in _STAGES:
            with suppress(OSError):
                os.unlink(self._path(stage, job_id))


def _entry_in(file: BinaryIO, job_id: str, stage: Stage) -> Entry | None:
    facts = json.loads(file.readline())
    if (ticket := decode_ticket(Fields(facts["ticket"]), f"{job_id}.json", os.geteuid())) is None:
        return None
    entry = with_facts(Entry(ticket.job._replace(pid=None, gpus=_shared(ticket.job.gpus)), stage), facts)
    file.seek(facts["recipe_bytes"], os.SEEK_CUR)
    for line in file:
        entry = with_facts(entry, Fields.parse(line).raw)  # a line that a full disk cut short is passed over
    return entry


def _damaged(job_id: str, stage: Stage, written: float) -> Entry:
    """It has its outcome already, and is on hold until the dispatcher has recorded that."""
    job = Job(job_id, os.geteuid(), user_name(os.geteuid()), since=written)
    outcome = Outcome("failed", written, EXIT_FAILED, DAMAGED)
    return Entry(job, stage, Conditions(held=True), queued_at=written, outcome=outcome)


@lru_cache(maxsize=64)
def _shared(uuids: tuple[str, ...]) -> tuple[str, ...]:
    """One copy for the thousands of jobs that could use the same GPUs."""
    return uuids


def _sync(folder: str) -> None:
    with suppress(OSError), closing(os.open(folder, os.O_RDONLY | os.O_DIRECTORY)) as fd:
        os.fsync(fd)
