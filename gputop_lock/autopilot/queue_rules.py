"""Warnings about the queue."""

from collections.abc import Iterator

from gputop_lock.autopilot.evidence import alert, named
from gputop_lock.base.text import index_ranges
from gputop_lock.base.units import format_size
from gputop_lock.model import Alert, Obstacle, Snapshot

_BY_A_PROCESS = "outside", "unlisted", "one_process", "memory"


def queue_alerts(snapshot: Snapshot) -> Iterator[Alert]:
    """One for each cause, named after the first waiter that it blocks."""
    causes = set()
    for job in snapshot.waiting:
        if job.blocked and job.obstacles and (first := job.obstacles[0]) not in causes and (cause := _cause(first)):
            causes.add(first)
            gpu = next((gpu for gpu in snapshot.gpus if gpu.label in first.gpus), None)
            advice = "blocked by a process" if first.kind in _BY_A_PROCESS else ""
            yield alert("blocked", 55, f"{named(job)} is blocked: {cause}", gpu, job, f"blocked:{job.id}", advice)


def _cause(obstacle: Obstacle) -> str:
    gpus = f"GPU {index_ranges(obstacle.gpus)}"
    match obstacle.kind:
        case "outside":
            return f"pid {obstacle.pid} of {''.join(obstacle.users) or 'an unknown user'} has {gpus}, outside the lock"
        case "unlisted" | "one_process":
            return f"a process outside the lock has {gpus}"
        case "memory":
            return f"processes outside the lock leave only {format_size(obstacle.have_mib)} of {gpus}"
        case "withheld":
            return f"{gpus} is {obstacle.detail}"
        case "drained":
            return f"{gpus} is drained ({obstacle.detail})"
        case "max_gpus" | "max_time" | "for_short":
            return "it asks for more than the policy now allows"
    return ""
