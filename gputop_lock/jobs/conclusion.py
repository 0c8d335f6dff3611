"""Ends a job's life, or that of one attempt: decides its status, records it, and says what to tell its user."""

import signal

from gputop_lock.base.failures import surviving
from gputop_lock.base.units import format_duration
from gputop_lock.errors import EXIT_TIME_LIMIT, shell_status
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.verdict import Stop, gave_way_to, kind_and_cause
from gputop_lock.locks import amendments
from gputop_lock.model import Event, EventKind, Job
from gputop_lock.records import ledger
from gputop_lock.records.killed import record_killed_jobs


def conclude(life: Lifecycle, status: int, cause: str = "") -> tuple[int, list[str]]:
    """Records the end. `status` is negative for a signal. Returns gpulock's own, and what to tell the user."""
    if life.stop is None and life.was_stopped_directly():
        life.stop = Stop("cancelled", None)
    if life.stop and life.stop.exit_status == EXIT_TIME_LIMIT and life.spec.kind == "reserve":
        life.stop = None
    if life.stop is None and life.preemptor and (life.was_preempted or life.told_pids):
        why = "its gpulock had been killed" if life.was_preempted else "its command had ended"
        life.stop = Stop(f"{gave_way_to(life.preemptor)}, and not run again because {why}", None)
    stop = life.stop
    if stop and stop.exit_status is not None:
        status = stop.exit_status
    elif stop and not status and life.spec.kind != "reserve":
        status = shell_status(-signal.SIGTERM)  # or `wait ID && next` would go on
    told = [f"{life.lease.job.id} stopped: {stop.cause}"] if stop else []
    _close(life, failed=bool(status))
    amendments.forget(life.monitor.folders, life.ticket.job.id)
    with surviving("recording a job's end"):
        event = _record(life, status, *kind_and_cause(status, stop, cause, life.upkeep.progress, life.upkeep.complaint))
        told += [] if life.lease.nested else life.narrator.summary(life, event)
    return status, told


def conclude_attempt(life: Lifecycle, status: int, cause: str = "") -> list[str]:
    """Records the end of an attempt whose work is to run again, and returns what to tell the user."""
    cause = cause or gave_way_to(life.preemptor or Job(""))
    _close(life, failed=False)
    with surviving("recording an attempt's end"):
        _record(life, status, "preempted", cause)
    return [f"{life.lease.job.id} was {cause}, and queues again for attempt {life.attempt + 1}"]


def is_to_retry(life: Lifecycle, status: int) -> bool:
    """Whether an attempt that ends with this status has failed by itself, and may be followed by another."""
    if not status or life.failures >= life.spec.retries or life.was_preempted or life.stop:
        return False
    return status not in (-signal.SIGINT, shell_status(-signal.SIGINT)) and not life.was_stopped_directly()


def conclude_failure(life: Lifecycle, status: int, cause: str) -> list[str]:
    """Records the end of a failed attempt that is not the last, and returns what to tell the user."""
    _close(life, failed=True)
    with surviving("recording an attempt's end"):
        cause = kind_and_cause(status, None, cause, life.upkeep.progress, life.upkeep.complaint)[1]
        _record(life, status, "retried", cause)
    return [f"{life.lease.job.id} failed ({cause}); retry {life.failures + 1} of {life.spec.retries} follows"]


def _close(life: Lifecycle, failed: bool) -> None:
    life.leave()
    life.upkeep.finish(failed)
    if life.lease.grant:  # a process that is about to die with its locks must not be recorded as killed too
        life.monitor.folders.jobs.remove(f"{life.lease.job.id}.live")


def _record(life: Lifecycle, status: int, kind: EventKind, cause: str) -> Event:
    lease, usage, seconds = life.lease, life.upkeep.usage, life.released_at - life.lease.job.uptime
    event = ledger.event_for(lease.job, kind, cause)._replace(
        gpus=tuple(gpu.label for gpu in lease.gpus),
        exit_status=shell_status(status),
        seconds=seconds,
        waited=life.waited,
        unlocked=lease.unlocked,
        need_mib=lease.job.need_mib or None,
        peak_mib=usage.peak_mib,
        mean_util=usage.mean_util,
        idle_seconds=usage.idle_seconds,
        step=life.upkeep.progress.step,
        loss=life.upkeep.progress.loss,
    )
    life.ending = event
    if life.spec.needs_gpus and not lease.nested:  # or the ledger would count GPU time for it
        ledger.record(life.monitor.folders, event)
    record_killed_jobs(life.monitor.board)
    name = "finished" if kind == "ran" else kind
    message = f"{lease.job.title} {name} after {format_duration(seconds)}"
    message += "" if cause in ("", name) else f": {cause}"
    life.notifier.send(name, message, exit_status=event.exit_status, seconds=round(seconds, 3), cause=cause)
    return event
