"""Which stored jobs get a process, and which are shown first. Pure."""

import os
from collections.abc import Container, Hashable, Iterable, Sequence

from gputop_lock.locks.stored_index import FIRST_IN_HEAD, MOST_IN_HEAD
from gputop_lock.model import Job
from gputop_lock.scheduling.likeness import precedes, shape_of

_IN_LINE = 2  # the second is there for the hand-off while the first starts
_MOST_WITH_BLOCKED = 4
_LEAST_WITHOUT_GPUS = 8


def most_without_gpus() -> int:
    """How many of a user's stored jobs that need no GPU run at once."""
    return max(_LEAST_WITHOUT_GPUS, os.cpu_count() or 1)


def in_own_order(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: (job.delay is not None, job.preemptible, -job.priority, job.since))


def to_wait_in_line(ordered: Sequence[Job], blocked: Container[Hashable]) -> list[str]:
    """The ids of the first few that are ready. Of a shape that keeps no GPU, the first stands for all."""
    chosen: list[str] = []
    seen, in_line = set[Hashable](), 0
    for job in ordered:
        if job.delay or in_line == _IN_LINE or len(chosen) == _MOST_WITH_BLOCKED:
            break
        if (shape := shape_of(job)) not in blocked or shape not in seen:
            chosen.append(job.id)
            seen.add(shape)
            in_line += shape not in blocked
    return chosen


def out_of_turn(first: Sequence[Job], ticketed: Sequence[Job], fronts: Container[str]) -> list[str]:
    """The ids of the tickets that stand before one of the `first` jobs, or would before its coming ticket.

    That happens when an earlier job becomes ready or loses its front. `ticketed` is in the order of the tickets.
    """
    places = {job.id: place for place, job in enumerate(ticketed)}
    ids = [job.id for job in first]

    def passes(job: Job, earlier: Job) -> bool:
        is_before = places[job.id] < places.get(earlier.id, -1) or earlier.id not in fronts
        is_alike = (job.priority, job.preemptible) == (earlier.priority, earlier.preemptible)
        return is_before and is_alike and job.since > earlier.since and (job.id in ids or precedes(earlier, job))

    return [job.id for job in ticketed if any(passes(job, earlier) for earlier in first)]


def split_for_index(ordered: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """The first jobs, with the first that is ready of each further shape; and the others."""
    head, rest = list(ordered[:FIRST_IN_HEAD]), []
    shapes = set(map(shape_of, head))
    for job in ordered[FIRST_IN_HEAD:]:
        if len(head) < MOST_IN_HEAD and not job.delay and (shape := shape_of(job)) not in shapes:
            shapes.add(shape)
            head.append(job)
        else:
            rest.append(job)
    return head, rest
