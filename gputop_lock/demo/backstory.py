"""Ten made-up minutes before the demo began, so that its charts and its log are full from the start."""

from gputop_lock.base.folders import Folders
from gputop_lock.demo.gpus import Load, gpus_at
from gputop_lock.demo.scenario import IN_THE_WAY, PARTS, PAST, PastJob
from gputop_lock.errors import EXIT_BUSY
from gputop_lock.model import Event, GpuProcess, Job, Snapshot
from gputop_lock.records import ledger
from gputop_lock.records.history import SPAN_SECONDS, HistoryWriter

_STEP_SECONDS = 3


def write_backstory(folders: Folders, opening: Snapshot, loads: list[Load]) -> None:
    """The jobs of the opening are drawn back to where they are said to have begun."""
    owners = {process.pid: process.job for gpu in opening.gpus for process in gpu.processes}
    loads = [load._replace(process=load.process._replace(job=owners.get(load.process.pid))) for load in loads]
    jobs, ends = list(opening.running), {}
    for number, past in enumerate(PAST):
        part = PARTS[past.part]._replace(seconds=past.seconds)
        job = Job(f"old{number}", name=part.name, cmd=f"python {part.command}", session=part.session)
        ends[job.id] = opening.at - past.ended
        loads.append(Load(part, ends[job.id] - past.seconds, GpuProcess(0, job=job.id)))
        jobs.append(job)
        ledger.record(folders, _ending(past, job, ends[job.id]))

    writer = HistoryWriter(folders.state)
    for ago in range(int(SPAN_SECONDS), 0, -_STEP_SECONDS):
        at = opening.at - ago
        active = [load for load in loads if load.began <= at < ends.get(load.process.job or "", opening.at)]
        running = tuple(job for job in jobs if any(load.process.job == job.id for load in active))
        writer.append(opening._replace(at=at, gpus=gpus_at(at, active), running=running, alerts=()))


def _ending(past: PastJob, job: Job, at: float) -> Event:
    part = PARTS[past.part]
    gpus = tuple(map(str, part.devices))
    event = Event(at, "ran", job=job.id, name=job.name, cmd=job.cmd, session=job.session, gpus=gpus)
    if not part.patient:
        return event._replace(kind="refused", cause=f"GPU 2 shared by {PARTS[IN_THE_WAY].user}", exit_status=EXIT_BUSY)
    if part.ending == "oom":
        return event._replace(kind="failed", cause="out of memory", exit_status=1, seconds=past.seconds)
    return event._replace(exit_status=0, seconds=past.seconds)
