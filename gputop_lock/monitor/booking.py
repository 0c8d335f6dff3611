"""Makes and changes bookings. There is no mutex: each is published, and withdrawn if a second look shows a clash."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.base.text import clean, index_ranges, plural
from gputop_lock.base.times import in_full
from gputop_lock.base.units import format_span
from gputop_lock.errors import BusyError, GpulockError, UsageError
from gputop_lock.locks.tickets import new_id
from gputop_lock.model import Booking, Gpu, Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import bookings, switch
from gputop_lock.records.policy_file import PolicyReader
from gputop_lock.scheduling import slots
from gputop_lock.scheduling.policy import Policy
from gputop_lock.scheduling.request import Request, resolve

_MOST_TRIES = 20
_MOST_CLASHES_NAMED = 4


def book(
    monitor: Monitor, request: Request, visible: str | None, at: float, seconds: float, name: str
) -> tuple[Booking, Snapshot]:
    """Books GPUs, and returns the machine too as it was found. Raises UsageError, or BusyError for a clash."""
    folders, me = monitor.folders, os.geteuid()
    folders.prepare()
    if not switch.is_enabled(folders):
        raise UsageError("the lock is off for you, so nothing can be booked: `gpulock on` turns it on")
    monitor.hardware.read_for_a_grant()  # which waits for a slow driver
    snapshot, policy = monitor.glance(), PolicyReader(folders).read().policy
    asked = resolve(request, snapshot.gpus, monitor.settings, visible)
    pool = _bookable([gpu for uuid in asked.pool for gpu in snapshot.gpus if gpu.uuid == uuid], asked.wanted, policy)
    wanted = Booking(new_id(), me, user_name(me), clean(name, bookings.LONGEST_NAME), at, seconds, pool)

    def plan(others: Sequence[Booking]) -> Booking:
        _require_permitted(wanted, asked.wanted, others, policy)
        if cards := slots.choose_cards(wanted, asked.wanted, others, snapshot):
            return wanted._replace(gpus=cards)
        later = slots.next_free(wanted, asked.wanted, others, policy, time.time())
        lines = [f"can't book {plural(asked.wanted, 'GPU')} for {format_span(seconds)} from {in_full(at)}:"]
        lines += _named(slots.clashes(wanted, others), snapshot.gpus)
        lines += [f"The next free slot is --at '{in_full(later)}'" if later else "No later slot is free either."]
        raise BusyError("\n".join(lines))

    bookings.remove_ended(folders, time.time())
    return _settled(folders, wanted.id, policy, plan, before=None), snapshot


def change_length(folders: Folders, booking: Booking, seconds: float) -> Booking:
    """Gives one of the caller's own another length, on the same cards. Raises as `book` does."""
    if booking.uid != os.geteuid():
        raise UsageError(f"booking {booking.id} belongs to {booking.user}; only they can change it")
    changed, policy = booking._replace(time_limit=seconds), PolicyReader(folders).read().policy
    if changed.until <= time.time():
        raise UsageError(f"{booking.id} would have ended already: `gpulock cancel {booking.id}` ends it now")

    def plan(others: Sequence[Booking]) -> Booking:
        _require_permitted(changed, len(changed.gpus), others, policy)
        if in_the_way := slots.clashes(changed, others):
            most = min(each.at for each in in_the_way) - booking.at
            first = f"{booking.id} can't last {format_span(seconds)}" + f", only {format_span(most)}" * (most > 0)
            raise BusyError("\n".join([f"{first}:", *_named(in_the_way, ())]))
        return changed

    return _settled(folders, booking.id, policy, plan, before=booking)


def _settled(
    folders: Folders,
    booking_id: str,
    policy: Policy,
    plan: Callable[[Sequence[Booking]], Booking],
    before: Booking | None,
) -> Booking:
    """Stores what `plan` makes of the other bookings. Of two made at one moment, at least one sees the other."""

    def others() -> list[Booking]:
        stored = bookings.BookingReader(folders).stored(now := time.time())
        return slots.permitted(
            (each for each in stored if (each.uid, each.id) != (os.geteuid(), booking_id)), policy, now
        )

    for _ in range(_MOST_TRIES):
        booking, stands = plan(others()), False
        try:
            bookings.store(folders, booking)
            rivals = others()
            objection = slots.objection(booking, len(booking.gpus), rivals, policy, time.time())
            if stands := not (objection or slots.clashes(booking, rivals)):
                return booking
        except OSError as error:
            raise GpulockError(f"can't store the booking: {describe(error)}") from None
        finally:
            if not stands:
                _put_back(folders, booking, before)
        time.sleep(0.02 + os.urandom(1)[0] / 1000)  # so that two who both withdrew don't meet again
    raise BusyError("others are booking the same cards at this moment: try again")


def _put_back(folders: Folders, booking: Booking, before: Booking | None) -> None:
    if before is None:
        bookings.remove(folders, booking)
    else:
        with suppress(OSError):
            bookings.store(folders, before)


def _bookable(pool: Sequence[Gpu], count: int, policy: Policy) -> tuple[str, ...]:
    if not pool:
        raise UsageError("no GPU is known here, so none can be booked: `gpulock doctor` may say why")
    causes = {gpu.label: cause for gpu in pool if (cause := slots.why_unbookable(gpu, policy))}
    if (left := len(pool) - len(causes)) < count:
        because = "; ".join(f"GPU {label} is {cause}" for label, cause in causes.items())
        raise UsageError(f"asked for {plural(count, 'GPU')}, but {left or 'none'} can be booked: {because}")
    return tuple(gpu.uuid for gpu in pool if gpu.label not in causes)


def _require_permitted(wanted: Booking, count: int, others: Sequence[Booking], policy: Policy) -> None:
    if objection := slots.objection(wanted, count, others, policy, time.time()):
        raise UsageError(objection)


def _named(clashing: Sequence[Booking], gpus: Sequence[Gpu]) -> list[str]:
    lines = []
    for each in sorted(clashing, key=lambda each: each.at)[:_MOST_CLASHES_NAMED]:
        labels = [gpu.label for gpu in gpus if gpu.uuid in each.gpus]
        cards = f"GPU {index_ranges(labels)}" if labels else plural(len(each.gpus), "GPU")
        when = f"for {format_span(each.time_limit)} from {in_full(each.at)}"
        lines.append(f"  {each.user} has booked {cards} {when}{f': {each.name}' * bool(each.name)} [{each.id}]")
    more = len(clashing) - len(lines)
    return lines + [f"  and {plural(more, 'more booking')}"] * bool(more)
