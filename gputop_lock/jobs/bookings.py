"""Finds a booking by the start of its id or by its name, and withdraws it."""

import os
import time
from collections.abc import Iterable, Mapping

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean, plural
from gputop_lock.base.times import in_full
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.cancelled_by import note_roots_cancel
from gputop_lock.model import Booking, Job
from gputop_lock.records import bookings


def bookings_by_id(folders: Folders) -> dict[str, Booking]:
    """All that have yet to end, with those that the policy has come to rule out. A forged twin can't hide my own."""
    stored = bookings.BookingReader(folders).stored(time.time())
    return {each.id: each for each in sorted(stored, key=lambda each: each.uid == os.geteuid())}


def booking_named(word: str, booked: Mapping[str, Booking], jobs: Iterable[Job]) -> str | None:
    """The id of the caller's booking of this name. `jobs` are the live ones, which may have the name too."""
    named = [each.id for each in booked.values() if word and each.name == word and each.uid == os.geteuid()]
    alike = [*named, *(job.id for job in jobs if job.name == word and job.uid == os.geteuid())]
    if named and len(alike) > 1:
        raise UsageError(f"'{clean(word, 40)}' could mean several ids: {', '.join(sorted(alike)[:6])}")
    return named[0] if named else None


def require_right_to_withdraw(booking: Booking) -> None:
    if os.geteuid() not in (booking.uid, 0):
        raise UsageError(f"booking {booking.id} belongs to {booking.user}; only they and root can cancel it")


def withdraw(folders: Folders, booking: Booking) -> str:
    """Returns what it was, in words. Jobs that run in its slot go on."""
    require_right_to_withdraw(booking)
    if not bookings.remove(folders, booking) and bookings_by_id(folders).get(booking.id) == booking:
        raise GpulockError(f"can't remove booking {booking.id} from {folders.records.path}")
    what = f"booking of {plural(len(booking.gpus), 'GPU')} from {in_full(booking.at)}"
    if booking.uid != os.geteuid():
        note_roots_cancel(folders, Job(booking.id, booking.uid, booking.user, cmd=what, name=booking.name), "booking ")
    bookings.remove_ended(folders, time.time())
    return what
