"""What bookings mean for a job that would start now. Pure."""

from collections.abc import Collection

from gputop_lock.model import Booking, Gpu, Job, Obstacle
from gputop_lock.scheduling.guesses import NEVER, guess
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.past import fading

GUARDED_SECONDS = 86400.0  # before a slot, its cards go only to jobs that end in time
UNUSED_SECONDS = 1800.0  # after which a slot's cards go back to the queue


def is_open(booking: Booking, machine: Machine) -> bool:
    """Whether the slot has begun, and its owner has not left it unused."""
    terms = machine.terms
    if not booking.at <= terms.now < booking.until:
        return False
    return (
        terms.now < booking.at + UNUSED_SECONDS
        or any(job.uid == booking.uid and not set(job.gpus).isdisjoint(booking.gpus) for job in machine.claims)
        or any(_waits_for(job, booking) for job in machine.queue)  # as behind a job that has overstayed
        or terms.now < terms.past_of(booking.uid).at + UNUSED_SECONDS
    )


def is_near(booking: Booking, now: float) -> bool:
    """Whether the slot has yet to begin, and its cards already go only to jobs that end in time."""
    return 0 < booking.at - now <= GUARDED_SECONDS


def _waits_for(job: Job, booking: Booking) -> bool:
    return job.uid == booking.uid and not job.stalled and len(set(job.gpus).intersection(booking.gpus)) >= job.count


def booked_for(uid: int | None, machine: Machine) -> set[str]:
    """The cards that are this user's now."""
    own = (each for each in machine.terms.bookings if each.uid == uid and each.at <= machine.terms.now < each.until)
    return {uuid for booking in own for uuid in booking.gpus}


def is_promised(job: Job, gpu: Gpu, machine: Machine) -> bool:
    """Whether someone else has booked the card, now or later. Such a card is chosen last."""
    return any(gpu.uuid in each.gpus and each.uid != job.uid for each in machine.terms.bookings)


def booking_in_the_way(job: Job, gpu: Gpu, machine: Machine) -> Obstacle | None:
    terms = machine.terms
    for booking in () if job.preemptible or terms.policy.is_for_short_jobs(gpu) else terms.bookings:
        if booking.uid == job.uid or gpu.uuid not in booking.gpus:
            continue
        if is_open(booking, machine):
            return Obstacle("booked", users=(booking.user,), seconds=booking.until)
        if is_near(booking, terms.now) and terms.now + _length(job, gpu, machine) > booking.at:
            return Obstacle("booked_soon", users=(booking.user,), seconds=booking.at)
    return None


def _length(job: Job, gpu: Gpu, machine: Machine) -> float:
    """By its limit or its own past runs. Its user's other jobs say too little to risk a booking on.

    In its user's own slot, a job with neither is trusted to keep to the slot, or the next booking would void this one.
    """
    seconds, basis = guess(job, machine.terms)
    if basis == "history" and not job.batch:  # a batch's past runs were of other tasks
        return seconds
    if not job.time_limit and gpu.uuid in booked_for(job.uid, machine):
        return 0.0
    return machine.terms.policy.limit_of(job) or NEVER


def next_booking_of_others(uid: int | None, gpus: Collection[str], machine: Machine) -> Booking | None:
    """The earliest that another user has on these cards, or with none on any. One left unused does not count."""
    theirs = (
        each
        for each in machine.terms.bookings
        if each.uid != uid and (not gpus or not set(gpus).isdisjoint(each.gpus))
        if machine.terms.now < each.at or is_open(each, machine)
    )
    return min(theirs, key=lambda each: each.at, default=None)


def may_overstay(holder: Job, booking: Booking, now: float) -> bool:
    """Whether a Snapshot's running job is someone else's, on a booked card, and not known to leave it in time."""
    if holder.uid == booking.uid or holder.preemptible or (holder.gpus and set(holder.gpus).isdisjoint(booking.gpus)):
        return False
    return holder.ends_at is None or max(holder.ends_at, now) > booking.at


def booked_use(uid: int | None, machine: Machine) -> float:
    """The GPU-seconds still to come of a user's bookings, fading with their distance as past use does."""
    terms = machine.terms
    return sum(
        len(each.gpus) * (each.until - max(each.at, terms.now)) * fading(each.at - terms.now, terms.policy.half_life)
        for each in terms.bookings
        if each.uid == uid and (terms.now < each.at or is_open(each, machine))
    )
