"""Times and lengths in words, each with how far it can be trusted."""

import time

from gputop_lock.base.units import format_duration, format_span
from gputop_lock.model import Basis, Job

_BASES = {"progress": "by its progress", "history": "by past runs", "user": "by its user's last jobs"}


def clock(at: float, now: float) -> str:
    """18:40 today, Sat 09:00 within a week, and else with its date."""
    then, today = time.localtime(at), time.localtime(now)
    form = "%H:%M" if then[:3] == today[:3] else "%a %H:%M" if abs(at - now) < 6 * 86400 else "%Y-%m-%d %H:%M"
    return time.strftime(form, then)


def in_full(at: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z", time.localtime(at))


def about(at: float, now: float) -> str:
    """An expected moment. The clock's minutes would be too coarse for a near one."""
    return f"in about {rough_span(at - now)}" if at - now < 600 else f"about {clock(at, now)}"


def rough_span(seconds: float) -> str:
    """To the second below a minute, and else to the minute."""
    return format_duration(seconds) if seconds < 59.5 else format_span(60 * round(seconds / 60))


def length_of(job: Job) -> str:
    """For a column: a limit is marked as one, and a guess from other commands as doubtful."""
    if job.length is None:
        return "?"
    return {"limit": "≤{}", "user": "~{}?"}.get(job.length_by or "", "~{}").format(rough_span(job.length))


def end_of(holder: Job, now: float) -> str:
    """Empty where only the limit is known, which is no expected end."""
    if holder.length_by == "user" and holder.length is not None:
        return f"{length_of(holder)} in all, {_BASES['user']}" if holder.since + holder.length > now else ""
    if holder.ends_at is None or holder.length_by not in _BASES:
        return ""
    return f"ends {about(holder.ends_at, now)}, {_BASES[holder.length_by]}"


def start_words(at: float | None, basis: Basis | None, now: float) -> str:
    """A start that rests on a limit is the latest, and not an expectation."""
    if at is None:
        return "no start time is known"
    if basis == "limit":
        return (
            f"starts by {clock(at, now)}, if jobs run to their limits"
            if at - now >= 600
            else f"starts within {rough_span(at - now)}, by limits"
        )
    return f"starts {about(at, now)}" + ", by a rough guess" * (basis == "user")


def short_start(waiter: Job, now: float) -> str:
    """For a column; empty where none is known."""
    if waiter.starts_at is None:
        return ""
    left = waiter.starts_at - now
    when = f"in {rough_span(left)}" if left < 600 else clock(waiter.starts_at, now)
    marked = {"limit": f"by {when}".replace("by in", "within"), "user": f"~{when}?"}.get(
        waiter.starts_by or "", f"~{when}"
    )
    return "now" if left < 1 else marked.replace("~in ", "in ~")


def gpu_time(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds:.0f}s" if seconds < 60 else f"{seconds / 60:.0f}m" if seconds < 3600 else f"{seconds / 3600:.1f}h"
