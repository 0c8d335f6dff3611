"""Adds the viewer's stored jobs that run without a GPU to a Snapshot. They have no ticket, and leave no event."""

from __future__ import annotations

import os
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.errors import GpulockError
from gputop_lock.model import Event, EventKind, Job, Snapshot
from gputop_lock.stored.place import queue_folder

if TYPE_CHECKING:
    from gputop_lock.stored.entry import Entry

_KEPT_SECONDS = 5.0  # a new limit, or a killed job, changes no name in the folder
_MOST_ENDINGS = 50
_RUNNERS = "gpulock batch ", "gpulock sweep "
_KINDS: dict[str, EventKind] = {"done": "ran", "cancelled": "cancelled"}


class GpulessJobs:
    """For the sampler's thread. Nothing of the store is loaded until it has a running job without a ticket."""

    def __init__(self, folders: Folders) -> None:
        self._folders, self._started = folders, ""
        with suppress(GpulockError):  # a user without a home
            self._started = f"{queue_folder(folders)}/started"
        self._read_on: object = None
        self._running: tuple[Job, ...] = ()
        self._followed: set[str] = set()  # seen running, with no end yet
        self._endings: tuple[Event, ...] = ()
        self._runners: dict[str, str] = {}  # a detached batch's stored job, by the batch of its workers

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        """A detached batch's runner and workers all get the runner's id as their batch."""
        ids = set(self._followed)
        with suppress(OSError):
            ids.update(set(os.listdir(self._started)).difference(job.id for job in snapshot.running))
        if not (ids or self._endings):
            return snapshot
        workers = [job for job in (*snapshot.running, *snapshot.waiting) if job.batch and job.uid == os.geteuid()]
        read_on = ids, {job.batch for job in workers}, snapshot.at // _KEPT_SECONDS
        if read_on != self._read_on or not all(os.path.exists(f"{self._started}/{job.id}") for job in self._running):
            self._read_on = read_on
            self._read(ids, workers)
        if self._runners:
            running, waiting = (tuple(map(self._tied, jobs)) for jobs in (snapshot.running, snapshot.waiting))
            snapshot = snapshot._replace(running=running, waiting=waiting)
        logged = {event.job for event in snapshot.events} if self._endings else ()
        if endings := [event for event in self._endings if event.job not in logged]:
            snapshot = snapshot._replace(events=tuple(sorted((*snapshot.events, *endings), key=attrgetter("at"))))
        return snapshot._replace(without_gpu=self._running)

    def _tied(self, job: Job) -> Job:
        runner = self._runners.get(job.batch) if job.uid == os.geteuid() else None
        return job._replace(batch=runner) if runner else job

    def _read(self, ids: set[str], workers: list[Job]) -> None:
        from gputop_lock.jobs.logs import front_of
        from gputop_lock.stored.store import Store

        entries = [entry for entry in map(Store(self._folders).read, ids) if entry and not entry.job.count]
        self._endings = (*self._endings, *filter(None, map(_ending, entries)))[-_MOST_ENDINGS:]
        self._followed = {entry.job.id for entry in entries if entry.stage == "started"}
        running = [
            entry.job._replace(
                pid=pid,
                since=entry.started_at or entry.job.since,
                batch=entry.job.id if entry.job.cmd.startswith(_RUNNERS) else "",
            )
            for entry in entries
            if entry.stage == "started" and (pid := front_of(entry.job.id))
        ]
        self._running = tuple(sorted(running, key=attrgetter("since", "id")))
        self._runners = {batch: runner for batch, runner in self._runners.items() if runner in ids}
        for runner in running if any(job.batch not in self._runners for job in workers) else ():
            family = {each.pid for each in procfs.descendants(runner.pid)} if runner.batch and runner.pid else set()
            self._runners |= {job.batch: runner.id for job in workers if job.pid in family}


def _ending(entry: Entry) -> Event | None:
    job, outcome = entry.job, entry.outcome
    if entry.stage != "ended" or outcome is None:
        return None
    seconds = None if entry.started_at is None else outcome.at - entry.started_at
    event = Event(outcome.at, _KINDS.get(outcome.state, "failed"), job.uid, job.user, job.id, job.name, job.cmd)
    return event._replace(cause=outcome.cause, exit_status=outcome.exit_status, seconds=seconds, cwd=job.cwd)
