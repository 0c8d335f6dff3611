"""Warnings about jobs that are in a booking's way. No job is stopped for one, so its people have to know early."""

import math
from collections.abc import Iterator

from gputop_lock.autopilot.evidence import alert, called, listed
from gputop_lock.base.units import format_span
from gputop_lock.model import Alert, Booking, Job, Snapshot
from gputop_lock.scheduling.booked import GUARDED_SECONDS, UNUSED_SECONDS, may_overstay

_IMMINENT_SECONDS = 3600.0


def booking_alerts(snapshot: Snapshot) -> Iterator[Alert]:
    """One for each job, about the soonest booking that it is in the way of."""
    wanted = [booking for booking in snapshot.bookings if _is_wanted(booking, snapshot)]
    for job in snapshot.running if wanted else ():
        booking = next((each for each in wanted if may_overstay(job, each, snapshot.at)), None)
        if booking and (_has_expected_end(job) or booking.at - snapshot.at <= GUARDED_SECONDS):
            yield _in_the_way(job, booking, snapshot)


def _is_wanted(booking: Booking, snapshot: Snapshot) -> bool:
    """Later in the slot, only while its owner waits. The cards may have gone back to the queue."""
    return snapshot.at < booking.at + UNUSED_SECONDS or any(
        job.uid == booking.uid and not set(job.gpus).isdisjoint(booking.gpus) for job in snapshot.waiting
    )


def _has_expected_end(job: Job) -> bool:
    return job.ends_at is not None and job.length_by != "limit"


def _in_the_way(job: Job, booking: Booking, snapshot: Snapshot) -> Alert:
    gpus, ahead = [gpu for gpu in snapshot.gpus_of(job) if gpu.uuid in booking.gpus], booking.at - snapshot.at
    who = f"{called(job.name, job.cmd)} ({job.user}, job {job.id})"
    slot = f"{booking.user}'s booking {booking.id}" + (f" of {listed(gpus)}" if gpus else "")
    if ahead <= 0:
        message = f"{who} is in the way of {slot}, which has begun"
    else:
        verb = "is expected to run" if _has_expected_end(job) else "may run"
        message = f"{who} {verb} into {slot}, which begins in {format_span(60 * math.ceil(ahead / 60))}"
    is_grave = ahead <= (GUARDED_SECONDS if _has_expected_end(job) else _IMMINENT_SECONDS)
    key = f"booking:{job.id}:{booking.id}"
    return alert("booking", 80 if is_grave else 60, message, gpus[0] if gpus else None, job, key)
