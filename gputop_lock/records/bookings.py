"""The bookings' files, one for each, in a folder among their owner's records. They need no process and no lock."""

import os
import re
import stat
from collections.abc import Iterator

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import KEPT_FILE_MODE, Folder, closing
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.model import Booking
from gputop_lock.scheduling.policy import Policy
from gputop_lock.scheduling.slots import MOST_PER_USER, objection, permitted, without_clashes

FORMAT = 1
FOLDER = "bookings"
LONGEST_NAME = 200
_NAME = re.compile(r"([a-z0-9]{1,16})\.json")
_MAX_BYTES = 1 << 14
_MAX_FOLDER_BYTES = 1 << 18  # a folder this large is not even listed
_MOST_FILES = 2 * MOST_PER_USER
_TRUSTED_SECONDS = 60  # an edit in place, or the passing of time, changes no folder
_CLASH = "an earlier one has its GPUs"

_Dated = tuple[int, Booking]  # when its file was written, by the kernel's word


class BookingReader:
    """Costs one `stat` for each user, until a folder of bookings changes."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._by_folder: dict[str, tuple[object, list[_Dated]]] = {}
        self._judged: tuple[object, list[Booking]] = None, []
        self.faults: tuple[str, ...] = ()  # why bookings of the caller's were not in force, when last asked

    def in_force(self, policy: Policy, now: float) -> tuple[Booking, ...]:
        """Those that the scheduler honours, soonest first."""
        key = (stored := self.stored(now)), policy, now // _TRUSTED_SECONDS
        if key != self._judged[0]:
            kept = sorted(without_clashes(permitted(stored, policy, now)), key=lambda each: each.at)
            self._judged = key, kept
            self.faults = tuple(
                f"your booking {each.id} does not count: {objection(each, len(each.gpus), kept, policy, now) or _CLASH}"
                for each in stored
                if each.uid == os.geteuid() and each not in kept
            )
        return tuple(self._judged[1])

    def stored(self, now: float) -> list[Booking]:
        """All that have yet to end, in the order in which they were written."""
        known, self._by_folder = self._by_folder, {}
        for name in self._folders.records.names():
            found = self._folders.records.stat(f"{name}/{FOLDER}")
            if found is None or name.partition(".")[0] != str(found.st_uid):
                continue
            version = found.st_ino, found.st_ctime_ns, now // _TRUSTED_SECONDS
            if name in known and known[name][0] == version:
                self._by_folder[name] = known[name]
            else:
                is_settled = abs(now - found.st_ctime) > 1  # a second change within a clock's tick would not show
                self._by_folder[name] = version if is_settled else None, self._read(name, found)
        dated = sorted(each for _, bookings in self._by_folder.values() for each in bookings)
        return [booking for _, booking in dated if booking.until > now]

    def _read(self, name: str, found: os.stat_result) -> list[_Dated]:
        records = self._folders.records_of(found.st_uid)
        is_theirs = records is not None and records.path == (self._folders.records / name).path
        if not (records and is_theirs and stat.S_ISDIR(found.st_mode) and found.st_size <= _MAX_FOLDER_BYTES):
            return []
        return list(_bookings_in(records / FOLDER, found.st_uid))


def _bookings_in(folder: Folder, uid: int) -> Iterator[_Dated]:
    for name in sorted(filter(_NAME.fullmatch, folder.names()))[:_MOST_FILES]:
        read = folder.read(name, _MAX_BYTES)
        if read and read[1].st_uid == uid and (booking := _decoded(Fields.parse(read[0]), name[:-5], uid)):
            yield read[1].st_ctime_ns, booking


def _decoded(fields: Fields, booking_id: str, uid: int) -> Booking | None:
    at, seconds = fields.number("at"), fields.number("time_limit")
    gpus = tuple(dict.fromkeys(filter(None, fields.texts("gpus"))))
    if not (at and seconds and gpus) or at + seconds > 2**33:
        return None
    return Booking(booking_id, uid, user_name(uid), fields.text("name", LONGEST_NAME), at, seconds, gpus)


def store(folders: Folders, booking: Booking) -> None:
    """Writes one of the caller's own, or replaces it, so that it outlasts a power cut. Raises OSError."""
    folder, name = folders.my_records().make(FOLDER, 0o1755), f"{booking.id}.json"
    stored = {"gpulock": FORMAT} | {key: getattr(booking, key) for key in ("name", "at", "time_limit", "gpus")}
    folder.replace(name, compact(stored), KEPT_FILE_MODE)
    with closing(folder.open(name)) as file, closing(folder.descriptor()) as above:
        os.fsync(file)
        os.fsync(above)


def remove(folders: Folders, booking: Booking) -> bool:
    """Removes a booking's file. False if it is gone already, or is not the caller's to remove."""
    records = None if booking.uid is None else folders.records_of(booking.uid)
    return records is not None and (records / FOLDER).remove(f"{booking.id}.json")


def remove_ended(folders: Folders, now: float) -> None:
    """Removes the caller's bookings that are over. Nobody else can."""
    if records := folders.records_of(os.geteuid()):
        for _, booking in _bookings_in(records / FOLDER, os.geteuid()):
            if booking.until <= now:
                remove(folders, booking)
