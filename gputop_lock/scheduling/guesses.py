"""How long jobs are expected to run. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.model import Basis, Job
from gputop_lock.scheduling.machine import Terms
from gputop_lock.scheduling.past import command_key, width_key

NEVER = float("inf")
_SHORTEST_SECONDS = 60.0  # or jitter would decide among short jobs
_UNKNOWN_SECONDS = 3600.0
_GROWTH = 3.0  # lengths have a heavy tail: with no better sign, a job is expected to reach this many times its age


class Guess(NamedTuple):
    seconds: float = NEVER
    basis: Basis | None = None


def guess(job: Job, terms: Terms) -> Guess:
    """The job's whole length, by the best sign that there is. It never exceeds the limit."""
    limit, past = terms.policy.limit_of(job) or NEVER, terms.past_of(job.uid)
    found = Guess()
    if job.progress.ends_at is not None:
        found = Guess(max(0.0, job.progress.ends_at - terms.now + terms.age(job)), "progress")
    elif job.kind in ("run", "python"):
        count = job.count if job.gpus else 1
        keys = (
            command_key(job.cmd + job.digest, cwd, count) for cwd in (job.cwd, "") if job.cmd
        )  # 0.1.0 recorded no folder
        if lengths := next(filter(None, map(past.lengths.get, keys)), None):
            found = Guess(_cautious(lengths), "history")
        elif past.last and limit == (terms.policy.max_time or NEVER):  # a limit that all jobs get says little
            found = Guess(_cautious(past.lengths.get(width_key(count)) or [run.seconds for run in past.last]), "user")
    return Guess(limit, "limit") if limit <= found.seconds and limit < NEVER else found


def _cautious(lengths: Sequence[float]) -> float:
    """The second longest of four or five, else the longest."""
    return sorted(lengths)[int(0.7 * len(lengths))]


def expected_length(waiter: Job, terms: Terms) -> float:
    """Guesses for how long a waiter will run. NEVER if nothing is known of it."""
    return min(max(guess(waiter, terms).seconds, _SHORTEST_SECONDS), terms.policy.limit_of(waiter) or NEVER)


def time_left(holder: Job, terms: Terms) -> float:
    """Guesses the seconds left, always finite. A job that has outlasted its guess overruns it by as much again."""
    (seconds, basis), age = guess(holder, terms), terms.age(holder)
    if basis in (None, "user"):
        seconds = max(_UNKNOWN_SECONDS if basis is None else seconds, _GROWTH * age, _SHORTEST_SECONDS)
    elif basis == "history":
        seconds = max(seconds, _SHORTEST_SECONDS)
    left = abs(seconds - age)
    return max(0.0, min(left, holder.time_limit - age)) if holder.time_limit else left


def known_end(holder: Job, terms: Terms) -> tuple[float, Basis] | None:
    """When the job will end and what says so, if that is sure enough to tell anyone."""
    if holder.kind == "reserve" and holder.lingering:  # its limit does not bind the jobs inside it
        return None
    (seconds, basis), age = guess(holder, terms), terms.age(holder)
    if basis in ("progress", "history") and age <= seconds + max(5.0, seconds / 10):
        return terms.now + max(0.0, seconds - age), basis
    return (terms.now + holder.time_limit - age, "limit") if holder.time_limit else None


def steady_length(job: Job, terms: Terms) -> float | None:
    """The usual length of its user's jobs on as many GPUs, where those have been alike, as a sweep's are."""
    lengths = sorted(terms.past_of(job.uid).lengths.get(width_key(job.count), ())) if job.kind != "reserve" else []
    is_steady = len(lengths) >= 3 and lengths[0] >= max(_SHORTEST_SECONDS, lengths[-1] / 1.5)
    return lengths[len(lengths) // 2] if is_steady else None
