"""Each user's Past, kept up with their ledger.

A reader stores its running totals among its own records, with how far it has read. So it trusts nobody's sums, counts
the jobs of 0.1.0 too, and reads each line once.
"""

import os
import time
from binascii import crc32
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import KEPT_FILE_MODE, Folder, closing
from gputop_lock.base.folders import Folders
from gputop_lock.model import EARLIER_ATTEMPTS, Job
from gputop_lock.records.ledger import LedgerListing
from gputop_lock.scheduling.past import Past, Run, command_key

FORMAT = 1
_ENDS_OF_ATTEMPTS = "ran", "failed", "cancelled", *EARLIER_ATTEMPTS
MOST_BYTES_AT_ONCE = 8 << 20  # of one user's lines; the older ones of a longer backlog are left out
_SAVED_AFTER_BYTES = 16 << 10
_MAX_SUMMARY_BYTES = 1 << 18
_UNRECORDED_SECONDS = 4.0
_MARK_BYTES = 64


class PastReader:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._users: dict[int, _Follower] = {}
        self._holders: dict[tuple[int | None, str, float], Job] = {}
        self._ended: list[tuple[Job, Run]] = []
        self._noted_at = 0.0
        self.changed_at = float("-inf")  # when a holder was last found gone, on the monotonic clock

    def note(self, holders: Sequence[Job], now: float, uptime: float) -> None:
        """Remembers the holders that have just gone: their successors are chosen before they are on record."""
        before, self._holders = self._holders, {(job.uid, job.id, job.uptime): job for job in holders}
        is_recent, self._noted_at = 0 <= now - self._noted_at < _UNRECORDED_SECONDS, now
        self._ended = [each for each in self._ended if 0 <= now - each[1].ended < _UNRECORDED_SECONDS]
        for job in (job for key, job in before.items() if key not in self._holders):
            self.changed_at = time.monotonic()
            if is_recent and job.uptime and job.kind not in ("plugin", "flock"):
                run = Run(now, uptime - job.uptime, len(job.gpus) or 1, 0.0, job.portion, is_typical=False)
                self._ended.append((job, run))

    def past_of(self, uid: int | None, half_life: float, now: float) -> Past:
        if uid is None:
            return Past(half_life)
        follower = self._users.get(uid)
        if follower is None or not follower.holds_for(half_life, now):
            follower = self._users[uid] = _Follower(self._folders, uid, half_life, now)
        follower.catch_up(now)
        past = follower.past
        if unrecorded := [run for job, run in self._ended if job.uid == uid and not follower.has_recorded(job)]:
            past = past.copy()
            for run in unrecorded:
                past.add(run)
        return past


class _Follower:
    """Follows one user's ledger."""

    def __init__(self, folders: Folders, uid: int, half_life: float, now: float) -> None:
        self._folders, self._uid, self._name = folders, uid, f"past-{uid}.json"
        self.past, self._file, self._offset = Past(half_life), "", 0
        self._recorded: deque[tuple[str, float]] = deque(maxlen=1024)
        self._unsaved = self._mark = 0
        self._listing = LedgerListing()
        self._load(now)

    def holds_for(self, half_life: float, now: float) -> bool:
        """Not after a change of policy, or a clock that has been set back."""
        return self.past.half_life == half_life and self.past.at <= now + 60

    def has_recorded(self, job: Job) -> bool:
        return any(job_id == job.id and at >= job.since for job_id, at in self._recorded)

    def catch_up(self, now: float) -> None:
        folder = self._folders.records_of(self._uid)
        if self._file and (folder is None or self._mark_in(folder) != self._mark):
            # The ledger has been deleted. Who remembered more than a newcomer can read would disagree with them.
            self.past, self._file, self._offset = Past(self.past.half_life), "", 0
        if folder is None:
            return
        for name, start, size in self._backlog(folder, now):
            with suppress(OSError), closing(folder.open(name)) as fd:
                new = os.pread(fd, size - start, start)
                whole = new[: new.rfind(b"\n") + 1]
                self._file, self._offset = name, start + len(whole or new * (len(new) > _SAVED_AFTER_BYTES))
                self._mark = self._mark_in(folder)
                self._unsaved += self._offset - start
                for line in whole.splitlines():
                    if b'"seconds"' in line:
                        self._add(Fields.parse(line), now)
        if self._unsaved > _SAVED_AFTER_BYTES:
            self._save()

    def _mark_in(self, folder: Folder) -> int:
        """A checksum of the last bytes that have been read, or 0 if they are gone."""
        with suppress(OSError), closing(folder.open(self._file)) as fd:
            return crc32(os.pread(fd, min(self._offset, _MARK_BYTES), max(0, self._offset - _MARK_BYTES)))
        return 0

    def _backlog(self, folder: Folder, now: float) -> list[tuple[str, int, int]]:
        """The stretches of files that are unread, oldest first."""
        stretches, room = [], MOST_BYTES_AT_ONCE
        for name in reversed(self._listing.names(folder, now)[-400:]):
            if name < self._file or not room:
                break
            size = found.st_size if (found := folder.stat(name)) else 0
            start = max(self._offset if name == self._file and self._offset <= size else 0, size - room)
            if start < size:
                stretches.append((name, start, size))
                room -= size - start
        return stretches[::-1]

    def _add(self, line: Fields, now: float) -> None:
        at, seconds, raw = line.number("at"), line.number("seconds"), line.raw
        if at is None or seconds is None or raw.get("kind") not in _ENDS_OF_ATTEMPTS:
            return
        count, succeeded = len(line.items("gpus")) or 1, raw["kind"] == "ran"
        portion = 0.0 if line.flag("unlocked") else min(1.0, line.number("portion") or 1.0)
        command = (
            command_key(f"{raw.get('cmd', '')}{raw.get('digest', '')}", str(raw.get("cwd", "")), count)
            if succeeded
            else ""
        )
        is_typical = raw["kind"] != "preempted" and raw.get("job_kind") != "reserve"
        self.past.add(Run(min(at, now), seconds, count, line.number("waited") or 0.0, portion, command, is_typical))
        self._recorded.append((str(raw.get("job")), at))

    def _save(self) -> None:
        past, self._unsaved = self.past, 0
        stored = {"gpulock": FORMAT, "file": self._file, "offset": self._offset, "halfLife": past.half_life}
        stored |= {"mark": self._mark, "used": past.used, "at": past.at, "last": past.last, "lengths": past.lengths}
        with suppress(OSError):
            self._folders.my_records().replace(self._name, compact(stored), KEPT_FILE_MODE)

    def _load(self, now: float) -> None:
        read = mine.read(self._name, _MAX_SUMMARY_BYTES) if (mine := self._folders.records_of(os.geteuid())) else None
        stored = Fields.parse(read[0]) if read else Fields(None)
        if stored.number("halfLife") != self.past.half_life or (stored.number("at") or 0) > now + 60:
            return
        past, lengths = self.past, stored.table("lengths")
        past.used, past.at = stored.number("used") or 0.0, stored.number("at") or 0.0
        past.last = [Run(*numbers) for each in stored.items("last") if len(numbers := _numbers(each)[:4]) == 4]
        past.lengths = {key: numbers for key, each in lengths.raw.items() if (numbers := _numbers(each))}
        self._file, self._offset = stored.text("file").replace("/", ""), stored.whole("offset") or 0
        self._mark = stored.whole("mark") or 0


def _numbers(values: Any) -> list[Any]:
    return [each for each in values if type(each) in (int, float) and 0 <= each < 1e15] if type(values) is list else []
