"""Shows each demo job as belonging to the made-up person who plays its part. All really run as the viewer."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from gputop_lock.autopilot.evidence import called
from gputop_lock.base import procfs
from gputop_lock.demo.scenario import IN_THE_WAY, PARTS, PEOPLE, PROCESS_RAM_MIB, VIEWER, Part
from gputop_lock.model import Event, GpuProcess, Job, Snapshot
from gputop_lock.monitor.details import Details, ProcessFacts

Owned = TypeVar("Owned", Job, GpuProcess, Event)


def _part(command: str | None) -> Part | None:
    return next((part for part in PARTS.values() if (command or "").endswith(part.command)), None)


def _player(command: str | None) -> str:
    return part.user if (part := _part(command)) else VIEWER


def uid_of(user: str) -> int:
    return os.geteuid() + PEOPLE.index(user)


def _handed_over(owned: Owned) -> Owned:
    user = _player(owned.cmd)
    return owned._replace(uid=uid_of(user), user=user)


def with_owners(snapshot: Snapshot) -> Snapshot:
    """Gives each job and process its made-up owner. Call it before reasons and alerts are worked out."""
    return snapshot._replace(
        gpus=tuple(gpu._replace(processes=tuple(map(_handed_over, gpu.processes))) for gpu in snapshot.gpus),
        running=tuple(map(_handed_over, snapshot.running)),
        waiting=tuple(map(_handed_over, snapshot.waiting)),
    )


def with_host_use(snapshot: Snapshot) -> Snapshot:
    """The CPU and RAM that the jobs would take, if they computed anything."""
    processes = (process for gpu in snapshot.gpus for process in gpu.processes)
    parts = {each.job or str(each.pid): part for each in processes if (part := _part(each.cmd))}
    return snapshot._replace(
        job_cpu_percent={key: (1 + part.workers) * part.cpu_percent for key, part in parts.items()},
        job_ram_mib={key: (1 + part.workers) * PROCESS_RAM_MIB for key, part in parts.items()},
    )


@lru_cache(maxsize=512)
def retold(event: Event) -> Event:
    """The event with made-up people in place of the real login, which the jobs write."""
    login, cause = procfs.user_name(os.geteuid()), event.cause
    if event.kind == "refused":
        cause = cause.replace(f" by {login}", f" by {PARTS[IN_THE_WAY].user}")
    for part in PARTS.values():
        title = called(part.name, part.cmd)
        cause = cause.replace(f"{title} ({login}", f"{title} ({part.user}")
    event = _handed_over(event)._replace(cause=cause)
    return event._replace(owner_uid=event.uid) if event.owner_uid is not None else event


def as_seen_by_viewer(details: Details, jobs: Sequence[Job]) -> Details:
    """Gives processes their made-up owner, age and use, and hides a colleague's folder and environment."""

    def recast(process: ProcessFacts) -> ProcessFacts:
        job = next(
            (job for job in jobs if job.pid == process.pid or process.cmd.endswith(job.cmd.removeprefix("python"))),
            None,
        )
        user = job.user if job else _player(process.cmd)
        if part := _part(process.cmd):
            process = process._replace(cpu_percent=part.cpu_percent, ram_mib=PROCESS_RAM_MIB)
        return process._replace(
            uid=uid_of(user), user=user, began=min(process.began, job.since) if job else process.began
        )

    details = details._replace(processes=tuple(map(recast, details.processes)))
    mine = details.processes and details.processes[0].user == VIEWER
    return details if mine else details._replace(folder="", environment=None)
