"""A made-up past for the demo, so that its charts and its log are full from the start."""

import math
import random
from collections.abc import Iterator

from gputop_lock.base.folders import Folders
from gputop_lock.demo.colleagues import with_owners
from gputop_lock.demo.gpus import Load, gpus_at
from gputop_lock.demo.scenario import IN_THE_WAY, PARTS, PAST, PastJob
from gputop_lock.errors import EXIT_BUSY
from gputop_lock.model import Event, GpuProcess, Job, Sample, Snapshot
from gputop_lock.records import ledger
from gputop_lock.records.history import SPAN_SECONDS, HistoryWriter
from gputop_lock.records.samples import sample_of

_STEP_SECONDS = 3
_HOUR = 3600
# Each line of work starts one of its parts in every stretch of so many seconds, if anyone feels like it.
_LINES = (
    (13 * _HOUR, ("sft", "sft", "dpo", "pretrain")),
    (31 * _HOUR, ("embed",)),
    (2.3 * _HOUR, ("eval", "score")),
    (9 * _HOUR, ("grade",)),
    (5 * _HOUR, ("slow", "fast", "big")),
)


def write_recent_history(folders: Folders, opening: Snapshot, loads: list[Load]) -> None:
    """Records ten minutes before the opening, whose jobs are drawn back to where they are said to have begun."""
    owners = {process.pid: process.job for gpu in opening.gpus for process in gpu.processes}
    loads = [load._replace(process=load.process._replace(job=owners.get(load.process.pid))) for load in loads]
    jobs, ends = list(with_owners(opening).running), {}
    for number, past in enumerate(PAST):
        part = PARTS[past.part]._replace(seconds=past.seconds)
        job = Job(f"old{number}", user=part.user, name=part.name, cmd=part.cmd, session=part.session)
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
    if past.again == "preempted":
        return event._replace(kind="preempted", cause="preempted", seconds=past.seconds)
    if past.again == "retried":
        return event._replace(kind="retried", exit_status=1, seconds=past.seconds)
    if part.ending == "oom":
        return event._replace(kind="failed", cause="out of memory", exit_status=1, seconds=past.seconds)
    return event._replace(exit_status=0, seconds=past.seconds)


def made_up_samples(start: float, end: float, step: float) -> Iterator[Sample]:
    """Samples of the week, for the long spans. The same moment is always alike."""
    for number in range(int(start // step), int(end // step)):
        at = number * step
        found = [each for line in range(len(_LINES)) if (each := _at_work(line, at))]
        gpus = gpus_at(at, [load for load, _ in found])
        yield sample_of(Snapshot(at, "", 0, gpus=gpus, running=tuple(job for _, job in found)))


def _at_work(line: int, at: float) -> tuple[Load, Job] | None:
    stretch, names = _LINES[line]
    number = int(at // stretch)
    dice = random.Random(number * len(_LINES) + line)
    part, began = PARTS[dice.choice(names)], (number + dice.uniform(0.02, 0.15)) * stretch
    seconds = stretch * dice.uniform(0.5, 0.85)
    if dice.random() < 0.1 or not began <= at < began + seconds:
        return None
    busy = part.util * (0.86 + 0.1 * math.sin(at / 2900 + line) + 0.04 * math.sin(at / 410))
    part = part._replace(seconds=seconds, mib=int(part.mib * dice.uniform(0.7, 1)), util=round(busy), share=True)
    job = Job(f"was{line}x{number}", user=part.user, name=part.name, cmd=part.cmd)
    return Load(part, began, GpuProcess(0, job=job.id)), job
