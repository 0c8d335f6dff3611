"""Changes the limit, the priority or the hold of the caller's jobs."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.files import describe
from gputop_lock.base.units import MAX_SECONDS, format_duration, format_span
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bridge import runs_unclaimed
from gputop_lock.jobs.lookup import live_tickets
from gputop_lock.locks import amendments
from gputop_lock.locks.amendments import ON_HOLD
from gputop_lock.model import Job
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.when import ceiling_words, clock
from gputop_lock.scheduling.limits import ceiling_of
from gputop_lock.scheduling.machine import Machine
from gputop_lock.stored import link
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Entry


class LimitChange(NamedTuple):
    seconds: float
    adds: bool

    def of(self, job_id: str, limit: float | None) -> float:
        if self.adds and not limit:
            raise UsageError(f"{job_id} has no limit to add to: give it one, without the +")
        return min(MAX_SECONDS, self.seconds + (limit or 0) * self.adds)


class Change(NamedTuple):
    limit: LimitChange | None = None
    priority: int | None = None
    hold: bool | None = None


class _Changed(NamedTuple):
    job: Job
    entry: Entry | None
    runs: bool
    is_amended: bool  # it has a ticket or a keeper, which goes by its amendment


class Update:
    """One change to several jobs. Raises UsageError on being made unless every job can take it."""

    def __init__(self, monitor: Monitor, jobs: Sequence[Job], change: Change) -> None:
        self._catalog, self._change = Catalog(monitor.board), change
        self._live = live_tickets(monitor.board, with_own_stored=False)
        self._machine = monitor.machine_of(monitor.glance(1)) if change.limit else None
        self._changed = [self._checked(job) for job in {job.id: job for job in jobs}.values()]

    def _checked(self, job: Job) -> _Changed:
        change, entry, ticket = self._change, self._catalog.entry(job.id), self._live.get(job.id)
        ticket = ticket if ticket and ticket.job.uid == job.uid else None
        if job.uid != os.geteuid():
            raise UsageError(f"job {job.id} belongs to {job.user}; only they can change it")
        if entry.stage == "ended" if entry else ticket is None:
            raise UsageError(f"job {job.id} has ended, or runs without the lock")
        if job.legacy or job.kind in ("plugin", "flock"):
            starter = "gpulock 0.1.0" if job.legacy else "another tool"
            raise UsageError(f"job {job.id} was started by {starter}, which takes no new limit, priority or hold")
        shows_a_start = ticket is not None and (ticket.file == f"{job.id}.json" or runs_unclaimed(ticket))
        runs = entry.stage == "started" if entry else shows_a_start
        if ticket and (runs or not entry):
            job = amendments.amended(self._catalog.folders, ticket.job)
        elif entry:
            job = entry.job._replace(delay=ON_HOLD if entry.conditions.held else None)
            job = job._replace(since=entry.started_at or time.time()) if runs else job
        if runs and (change.priority, change.hold) != (None, None):
            raise UsageError(f"job {job.id} has started, and only a job that waits has a priority or a hold")
        if change.limit and self._machine:
            job = job._replace(time_limit=_new_limit(job, runs, change.limit, self._machine))
        if change.priority is not None:
            job = job._replace(priority=change.priority)
        if change.hold is not None:
            job = job._replace(delay=ON_HOLD if change.hold else None)
        return _Changed(job, entry, runs, runs or ticket is not None)

    def carry_out(self) -> list[str]:
        """Makes the change, and returns what to tell the user once it has taken effect."""
        catalog, store = self._catalog, self._catalog.store
        for job_id in set(amendments.own_ids(catalog.folders)) - self._live.keys():
            if not (store and store.stage_of(job_id) == "started"):  # of a job that was killed
                amendments.forget(catalog.folders, job_id)
        for each in self._changed:
            try:
                self._store(each)
                if each.is_amended:
                    amendments.amend(catalog.folders, each.job)
            except OSError as error:
                raise GpulockError(f"can't change {each.job.id}: {describe(error)}") from None
        stored = [each.job.id for each in self._changed if each.entry]
        if store and stored:
            link.ring(store, stored, start=not link.is_paused_by_a_reboot(store))
            if self._change.hold and (late := [each for each in stored if _has_started(catalog, each)]):
                raise UsageError(f"{', '.join(late)} started before the hold could take effect")
        return list(map(self._words, self._changed))

    def _store(self, changed: _Changed) -> None:
        job, entry, store = changed.job, changed.entry, self._catalog.store
        if store and entry:
            is_held = job.delay == ON_HOLD
            freed = {"queued_at": time.time()} if entry.conditions.held and not is_held else {}
            store.note(job.id, True, time_limit=job.time_limit, priority=job.priority, held=is_held, **freed)

    def _words(self, changed: _Changed) -> str:
        job, change, parts = changed.job, self._change, []
        if change.limit and (limit := job.time_limit):
            until = f", until {clock(job.since + limit, time.time())}" * changed.runs
            parts.append(f"has a limit of {format_span(limit)}{until}")
        parts += [f"has priority {job.priority}"] * (change.priority is not None)
        parts += ["is on hold" if change.hold else "is off hold"] * (change.hold is not None)
        return f"{job.id} {' and '.join(parts)}"


def _has_started(catalog: Catalog, job_id: str) -> bool:
    """A front that finds the hold just after its start takes that step back."""
    for _ in range(10):
        if (entry := catalog.entry(job_id)) is None or entry.stage == "waiting":
            return False
        time.sleep(0.05)
    return True


def _new_limit(job: Job, runs: bool, change: LimitChange, machine: Machine) -> float:
    has_gpus = any(each.id == job.id for each in machine.claims) if runs else bool(job.count)
    before = job.time_limit if runs or not has_gpus else machine.terms.policy.limit_of(job)
    limit = change.of(job.id, before)
    if not runs:
        if has_gpus:
            machine.terms.policy.require(job._replace(time_limit=limit), machine.gpus.values())
    elif limit <= (age := machine.terms.age(job) if has_gpus else machine.terms.now - job.since):
        raise UsageError(f"{job.id} has run for {format_duration(age)} already, and a limit counts from its start")
    elif before and age >= before:
        raise UsageError(f"{job.id} has reached its limit, and is being stopped")
    elif (
        job.count
        and (ceiling := ceiling_of(job, machine))
        and limit > ceiling.seconds
        and (ceiling.kind == "max_time" or (before and limit > before))
    ):
        raise UsageError(f"{job.id} can't have {format_span(limit)}: {ceiling_words(ceiling, machine.terms.now)}")
    return limit
