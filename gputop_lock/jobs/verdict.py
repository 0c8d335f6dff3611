"""What a job's end is recorded as. Pure."""

import signal
from typing import NamedTuple

from gputop_lock.base.titles import nickname
from gputop_lock.model import EventKind, Job, Progress

LAST_KINDS = "ran", "failed", "refused", "cancelled"  # of the events after which a job is over


class Stop(NamedTuple):
    cause: str
    exit_status: int | None  # None for a cancelled job, which keeps its own


def gave_way_to(preemptor: Job) -> str:
    if not preemptor.id:
        return "preempted"
    title = nickname(preemptor.name, preemptor.cmd, 40)
    return f"preempted by {preemptor.user}'s {preemptor.id}" + f" ({title})" * bool(title)


def kind_and_cause(
    status: int, stop: Stop | None, cause: str, progress: Progress, complaint: str
) -> tuple[EventKind, str]:
    """Judges a job's last attempt. `status` is negative for a signal, and `complaint` is from its last output."""
    findings = {finding.kind: finding.message for finding in progress.findings}
    found = findings.get("oom") or findings.get("crash") or findings.get("nan") or cause
    if stop:
        return "cancelled" if stop.exit_status is None else "failed", stop.cause
    if status == 0:
        return "ran", found  # as behind `| tee`, which hides the status
    if status == -signal.SIGINT:
        return "cancelled", "interrupted"
    plain = f"exit status {status}" if status > 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"
    return "failed", found or (f"{plain}: {complaint}" if complaint and status > 0 else plain)
