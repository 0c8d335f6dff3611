"""What someone who has just booked is told."""

from collections.abc import Iterator

from gputop_lock.base.text import cut, index_ranges
from gputop_lock.base.times import in_full
from gputop_lock.base.units import format_span
from gputop_lock.model import Booking, Snapshot
from gputop_lock.render.when import clock, end_of
from gputop_lock.scheduling.booked import UNUSED_SECONDS, may_overstay


def confirmation(booking: Booking, snapshot: Snapshot) -> Iterator[str]:
    cards = [gpu for gpu in snapshot.gpus if gpu.uuid in booking.gpus]
    when = f"for {format_span(booking.time_limit)}, from {in_full(booking.at)} to {in_full(booking.until)}"
    yield f"booked GPU {index_ranges([gpu.label for gpu in cards])} {when}"
    lapse = f"; left unused for {format_span(UNUSED_SECONDS)}, it goes back to the queue"
    yield (
        f"in that slot your `gpulock run` starts at once{lapse * (booking.time_limit > UNUSED_SECONDS)}."
        f" `gpulock cancel {booking.id}` withdraws it"
    )
    for job in snapshot.running:
        if may_overstay(job, booking, snapshot.at):
            where = index_ranges([gpu.label for gpu in cards if job.covers(gpu)])
            end = "has no known end"
            if job.ends_at is not None:
                end = end_of(job, snapshot.at) or f"may run until its limit at {clock(job.ends_at, snapshot.at)}"
            yield (
                f"warning: {job.user}'s job {job.id} ({cut(job.title, 40)}) is on GPU {where} and {end};"
                " no job is stopped for a booking"
            )
