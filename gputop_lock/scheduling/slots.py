"""Which bookings can stand beside each other, and which cards a new one gets. Pure."""

import math
from collections.abc import Iterable, Sequence

from gputop_lock.base.units import format_span
from gputop_lock.model import Booking, Gpu, Snapshot
from gputop_lock.scheduling.booked import may_overstay
from gputop_lock.scheduling.policy import Policy

FURTHEST_SECONDS = 366 * 86400.0
LONGEST_SECONDS = 30 * 86400.0
MOST_PER_USER = 50


def overlap(one: Booking, other: Booking) -> bool:
    """Whether two bookings overlap in time. One may begin at the moment that the other ends."""
    return one.at < other.until and other.at < one.until


def clashes(booking: Booking, others: Iterable[Booking]) -> list[Booking]:
    """Those that have one of its cards at the same time."""
    cards = set(booking.gpus)
    return [each for each in others if overlap(booking, each) and not cards.isdisjoint(each.gpus)]


def objection(wanted: Booking, count: int, others: Iterable[Booking], policy: Policy, now: float) -> str | None:
    """Why its user may not book so many cards then, whichever are free."""
    own, length = [each for each in others if each.uid == wanted.uid], wanted.time_limit
    if policy.max_time and length > policy.max_time:
        return f"the policy's max_time is {format_span(policy.max_time)}, so --time can't be {format_span(length)}"
    if length > LONGEST_SECONDS:
        return f"a booking can last {format_span(LONGEST_SECONDS)} at most, not {format_span(length)}"
    if wanted.at > now + FURTHEST_SECONDS:
        return f"a booking can begin {format_span(FURTHEST_SECONDS)} ahead at most, not {format_span(wanted.at - now)}"
    if len(own) >= MOST_PER_USER:
        return f"you have {MOST_PER_USER} bookings, which is the most: `gpulock cancel` withdraws one"
    if policy.max_gpus_per_user and count + _width(busiest := _busiest_during(wanted, own)) > policy.max_gpus_per_user:
        beside = f", and you have booked {_width(busiest)} then ({', '.join(each.id for each in busiest)})"
        return f"the policy's max_gpus_per_user is {policy.max_gpus_per_user}{beside * bool(busiest)}"
    return None


def _busiest_during(wanted: Booking, own: Sequence[Booking]) -> list[Booking]:
    """Those that run together at the moment when they have most cards."""
    during = [each for each in own if overlap(wanted, each)]
    moments = (max(each.at, wanted.at) for each in during)
    return max(([each for each in during if each.at <= at < each.until] for at in moments), key=_width, default=[])


def _width(bookings: Iterable[Booking]) -> int:
    return sum(len(each.gpus) for each in bookings)


def permitted(oldest_first: Iterable[Booking], policy: Policy, now: float) -> list[Booking]:
    """Without those that would be refused if they were asked for now, in this order. Anyone can write a file."""
    by_user: dict[int | None, list[Booking]] = {}
    kept = []
    for booking in oldest_first:
        own = by_user.setdefault(booking.uid, [])
        if objection(booking, len(booking.gpus), own, policy, now) is None:
            own.append(booking)
            kept.append(booking)
    return kept


def without_clashes(oldest_first: Iterable[Booking]) -> list[Booking]:
    """Of two that clash the older stands, or each would keep the other's owner out."""
    kept: list[Booking] = []
    for booking in oldest_first:
        if not clashes(booking, kept):
            kept.append(booking)
    return kept


def why_unbookable(gpu: Gpu, policy: Policy) -> str | None:
    """Says why the card can't be booked, to follow "GPU 0 is"."""
    if gpu.drain is not None:
        return f"drained ({gpu.drain})"
    return "kept for short jobs" if policy.is_for_short_jobs(gpu) else gpu.withheld


def choose_cards(wanted: Booking, count: int, others: Iterable[Booking], snapshot: Snapshot) -> tuple[str, ...] | None:
    """So many of `wanted.gpus` that nobody has booked then, those first that are surest to be free by then."""

    def risk(gpu: Gpu) -> tuple[bool, bool, bool, bool]:
        one = wanted._replace(gpus=(gpu.uuid,))
        staying = [job for job in snapshot.running if may_overstay(job, one, snapshot.at)]
        outside = any(each.compute and not each.job and each.uid != wanted.uid for each in gpu.processes)
        return any(job.ends_at for job in staying), bool(staying), outside, bool(gpu.ecc_errors)

    free = _unbooked(wanted, others)
    cards = {gpu.uuid: gpu for gpu in snapshot.gpus}
    best = sorted(free, key=lambda uuid: risk(cards[uuid]))[:count]
    return tuple(uuid for uuid in free if uuid in best) if len(best) == count else None


def _unbooked(wanted: Booking, others: Iterable[Booking]) -> list[str]:
    taken = {uuid for each in clashes(wanted, others) for uuid in each.gpus}
    return [uuid for uuid in wanted.gpus if uuid not in taken]


def next_free(wanted: Booking, count: int, others: Sequence[Booking], policy: Policy, now: float) -> float | None:
    """The first later start at which the same request would be granted."""
    for at in sorted({math.ceil(each.until) for each in others if each.until > wanted.at}):
        later = wanted._replace(at=at)
        if len(_unbooked(later, others)) >= count and objection(later, count, others, policy, now) is None:
            return at
    return None
