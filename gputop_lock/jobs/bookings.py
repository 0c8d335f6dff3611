"""Finds a booking by the start of its id or by its name, and withdraws it."""

import os
import time
from collections.abc import Callable, Mapping, Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import plural
from gputop_lock.base.times import in_full
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.cancelled_by import note_roots_cancel
from gputop_lock.jobs.lookup import find_id
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Booking, Job
from gputop_lock.records import bookings


def bookings_by_id(folders: Folders) -> dict[str, Booking]:
    """All that have yet to end, with those that the policy has come to rule out. A forged twin can't hide my own."""
    stored = bookings.BookingReader(folders).stored(time.time())
    return {each.id: each for each in sorted(stored, key=lambda each: each.uid == os.geteuid())}


def own_bookings(folders: Folders) -> list[Booking]:
    return [each for each in bookings_by_id(folders).values() if each.uid == os.geteuid()]


def find_bookings(
    words: Sequence[str], list_live: Callable[[], Mapping[str, Ticket]], folders: Folders
) -> dict[str, Booking]:
    """By word, for those that name a booking and no live job. Raises UsageError if one could be either."""
    me, booked = os.geteuid(), bookings_by_id(folders)
    live = list_live() if booked else {}
    booked = {key: each for key, each in booked.items() if each.uid == me or key not in live}
    both = {**live, **{key: Ticket(Job(key, each.uid, name=each.name)) for key, each in booked.items()}}
    possible = [word for word in words if any(_may_name(word, each) for each in booked.values())]
    found = {word: find_id(word, both, both, folders) for word in possible}
    return {word: booked[key] for word, key in found.items() if key in booked}


def _may_name(word: str, booking: Booking) -> bool:
    return booking.id.startswith(word.strip().lower()) or (booking.name, booking.uid) == (word, os.geteuid())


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
