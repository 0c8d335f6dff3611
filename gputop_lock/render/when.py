"""Times and lengths in words, each with how far it can be trusted."""

import math
import time
from typing import TYPE_CHECKING

from gputop_lock.base.units import format_duration, format_span
from gputop_lock.model import Basis, Job, Snapshot

if TYPE_CHECKING:  # the band does without the scheduler
    from gputop_lock.scheduling.limits import Ceiling

_BASES = {"progress": "by its progress", "history": "by past runs", "user": "by its user's last jobs"}
LATEST = "limit", "partial"  # bases of a start that may well come sooner


def clock(at: float, now: float) -> str:
    """18:40 today, Sat 09:00 within a week, and else with its date."""
    then, today = time.localtime(at), time.localtime(now)
    form = "%H:%M" if then[:3] == today[:3] else "%a %H:%M" if abs(at - now) < 6 * 86400 else "%Y-%m-%d %H:%M"
    return time.strftime(form, then)


def about(at: float, now: float) -> str:
    """An expected moment. The clock's minutes would be too coarse for a near one."""
    return f"in about {rough_span(at - now)}" if at - now < 600 else f"about {clock(at, now)}"


def rough_span(seconds: float) -> str:
    """To the second below a minute, and else to the minute."""
    return format_duration(seconds) if seconds < 59.5 else format_span(60 * round(seconds / 60))


def next_minute(seconds: float) -> int:
    """Rounds a latest time or a longest span up to the minute, so that it is never understated."""
    return 60 * math.ceil(seconds / 60)


def longest_span(seconds: float) -> str:
    """Like `rough_span`, but rounded up."""
    return rough_span(math.ceil(seconds) if seconds < 60 else next_minute(seconds))


def _latest(at: float, now: float) -> str:
    return f"within {longest_span(at - now)}" if at - now < 600 else f"by {clock(next_minute(at), now)}"


def length_of(job: Job) -> str:
    """For a column: a limit is marked as one, and a guess from other commands as doubtful."""
    if job.length is None:
        return "?"
    if job.length_by == "limit":
        return f"≤{longest_span(job.length)}"
    return f"~{rough_span(max(1.0, job.length))}" + "?" * (job.length_by == "user")


def end_of(holder: Job, now: float) -> str:
    """Empty where only the limit is known, which is no expected end."""
    if holder.length_by == "user" and holder.length is not None:
        return f"{length_of(holder)} in all, {_BASES['user']}" if holder.since + holder.length > now else ""
    if holder.ends_at is None or holder.length_by not in _BASES:
        return ""
    return f"ends {about(holder.ends_at, now)}, {_BASES[holder.length_by]}"


def start_words(at: float, basis: Basis | None, now: float) -> str:
    """To follow "starts". A start that rests on a limit is the latest, and not an expectation."""
    if basis in LATEST:
        return _latest(at, now) + ", going by limits" * (basis == "limit")
    return about(at, now) + ", at a rough guess" * (basis == "user")


def ceiling_words(ceiling: "Ceiling", now: float) -> str:
    most = f"; the most is {format_span(int(ceiling.seconds))}" * (ceiling.seconds >= 1)
    return {
        "max_time": f"the policy's max_time is {format_span(ceiling.seconds)}",
        "for_short": f"the policy keeps its GPU for short jobs{most}",
        "booking": f"{ceiling.user} has booked its GPU from {clock(ceiling.at, now)}{most}",
        "loan": f"it has borrowed its GPU from a waiter of {ceiling.user} until {clock(ceiling.at, now)}{most}",
    }[ceiling.kind]


def short_start(waiter: Job, now: float) -> str:
    """For a column; empty where none is known."""
    if waiter.starts_at is None:
        return ""
    if (left := waiter.starts_at - now) < 1:
        return "now"
    if waiter.starts_by in LATEST:
        return _latest(waiter.starts_at, now)
    expected = f"in ~{rough_span(left)}" if left < 600 else f"~{clock(waiter.starts_at, now)}"
    return expected + "?" * (waiter.starts_by == "user")


def has_a_gpu_now(snapshot: Snapshot) -> bool:
    """For the viewer. An expected end can pass while its job goes on."""
    if snapshot.free_at is None or snapshot.free_at > snapshot.at + 1:
        return False
    holders = [snapshot.holders(gpu) for gpu in snapshot.usable] or [list(snapshot.running)]
    return any(all(job.shared for job in jobs) for jobs in holders)


def gpu_time(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds:.0f}s" if seconds < 60 else f"{seconds / 60:.0f}m" if seconds < 3600 else f"{seconds / 3600:.1f}h"
