"""How long a running job's limit may be made. Pure."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputop_lock.model import Job
from gputop_lock.scheduling.booked import next_booking_of_others
from gputop_lock.scheduling.machine import Machine


class Ceiling(NamedTuple):
    seconds: float  # the longest limit
    kind: Literal["max_time", "for_short", "booking", "loan"]
    user: str = ""  # who has booked, or lent
    at: float = 0.0  # when they are owed the GPUs


def ceiling_of(holder: Job, machine: Machine) -> Ceiling | None:
    """Finds the strictest ceiling on a running job's limit. It is no bar to shortening a limit."""
    return min(_ceilings(holder, machine), default=None)


def _ceilings(holder: Job, machine: Machine) -> Iterator[Ceiling]:
    terms, policy = machine.terms, machine.terms.policy
    began = terms.now - terms.age(holder)
    if policy.max_time:
        yield Ceiling(policy.max_time, "max_time")
    if holder.preemptible:
        return
    if any(policy.is_for_short_jobs(gpu) for gpu in machine.gpus.values() if gpu.uuid in holder.gpus):
        yield Ceiling(policy.short_time, "for_short")
    if booking := next_booking_of_others(holder.uid, holder.gpus, machine):
        yield Ceiling(booking.at - began, "booking", booking.user, booking.at)
    lender = next((job for job in machine.queue if job.id in holder.passes), None)
    if lender and holder.lent_for is not None:
        yield Ceiling(holder.lent_for, "loan", lender.user, began + holder.lent_for)
