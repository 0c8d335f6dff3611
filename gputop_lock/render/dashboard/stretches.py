"""What each GPU was, is and will be used for, as stretches of time."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

from gputop_lock.base.titles import nickname
from gputop_lock.model import Gpu, Job
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard.measures import largest
from gputop_lock.render.dashboard.outlook import expected_end, limit_at
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.scheduling.outside import OUTSIDE_MIB, is_used_outside

# "expected" is the rest of a running job, and "planned" a waiter's turn. "limit" may end at any time up to its end.
Kind = Literal["past", "expected", "planned", "limit", "unknown", "booked", "closed"]

_LONGEST_NAME = 18
_MOST_WAITERS = 64


class Stretch(NamedTuple):
    kind: Kind
    start: float
    end: float
    gpus: tuple[str, ...]  # labels
    name: str
    job: str | None = None  # whose colour it has


def behind(scene: Scene, start: float, end: float, step: float) -> Iterator[Stretch]:
    """The use between two past moments. Later stretches cover earlier ones."""
    snapshot = scene.snapshot
    ended = [each for each in snapshot.events if each.seconds and each.kind != "refused" and each.at > start]
    known = {each.job for each in ended} | {job.id for job in snapshot.running}
    yield from _only_sampled(scene, known, start, end, step)
    runs = [
        Stretch("past", each.at - (each.seconds or 0), each.at, each.gpus, _name(each.name, each.cmd), each.job)
        for each in ended
    ]
    runs += [
        Stretch("past", job.since or end, math.inf, _labels(scene, job), _name(job.name, job.cmd or job.kind), job.id)
        for job in snapshot.running
    ]
    yield from sorted(runs, key=attrgetter("start"))


def _only_sampled(scene: Scene, known: set[str], start: float, end: float, step: float) -> Iterator[Stretch]:
    """Use that no log has: outside the lock, or by a job that left no record, or one too long ago."""
    if (past := scene.past) is None:
        return
    history, valid_for = past.samples, max(step, 2 * past.step)
    if past.span <= SPAN_SECONDS:  # or the oldest cells would change as their samples are dropped
        start = max(start, end - SPAN_SECONDS + 2 * step)
    for slot in range(int(start // step), int(end // step)):
        # The last sample before a slice speaks for it: unlike those within it, that can't be yet to come.
        at = bisect_left(history, slot * step, key=attrgetter("at"))
        if at and (sample := history[at - 1]).at >= slot * step - valid_for:
            for label, gpu in sample.gpus.items():
                if known.isdisjoint(gpu.jobs) and (gpu.jobs or (gpu.used_mib or 0) > OUTSIDE_MIB):
                    job = largest(gpu.jobs)
                    name = _name("", sample.jobs[job].title) if job and job in sample.jobs else "no lock"
                    yield Stretch("past", slot * step, (slot + 1) * step, (label,), name, job)


def ahead(scene: Scene) -> list[Stretch]:
    """What is to come, in the order of drawing: so that a short job shows in front of a long one on the same GPU."""
    snapshot = scene.snapshot
    now = scene.roughly_now
    stretches = [each for gpu in scene.usable if (each := _out_of_reach(scene, gpu))]
    stretches += sorted((_rest_of(scene, job) for job in snapshot.running), key=lambda each: -each.end)
    labels = {gpu.uuid: gpu.label for gpu in scene.usable}
    for booking in snapshot.bookings:
        who, gpus = scene.person(booking.uid, booking.user)[0], tuple(labels.get(each, "") for each in booking.gpus)
        stretches.append(Stretch("booked", max(now, booking.at), booking.until, gpus, f"{who} booked"))
    for start, place, uuids in sorted(scene.planned[:_MOST_WAITERS]):
        job, gpus = snapshot.waiting[place - 1], tuple(labels.get(uuid, "") for uuid in uuids)
        name, start = f"#{place} {_name(job.name, job.cmd or job.kind)}", max(now, start)
        stretches += _turn_of(job, Stretch("planned", start, start, gpus, name))
    # Nothing is known of these, so whatever is known goes in front.
    return sorted(stretches, key=lambda each: each.kind not in ("unknown", "closed"))


def _out_of_reach(scene: Scene, gpu: Gpu) -> Stretch | None:
    forever = scene.roughly_now, math.inf, (gpu.label,)
    if gpu.drain is not None or gpu.withheld:
        return Stretch("closed", *forever, drained(gpu) if gpu.drain is not None else gpu.withheld or "")
    return Stretch("unknown", *forever, "no lock") if is_used_outside(gpu, scene.holders[gpu.uuid]) else None


def drained(gpu: Gpu) -> str:
    return f"drained: {gpu.drain}" if gpu.drain else "drained"


def _rest_of(scene: Scene, job: Job) -> Stretch:
    now, end, limit = scene.roughly_now, expected_end(job), limit_at(job)
    kind: Kind = "limit" if limit and (end is None or limit < end) else "unknown" if end is None else "expected"
    until = min(end or math.inf, limit or math.inf)
    return Stretch(kind, now, max(now, until), _labels(scene, job), _name(job.name, job.cmd or job.kind), job.id)


def _turn_of(job: Job, turn: Stretch) -> list[Stretch]:
    """A guess from its user's other jobs is too rough to be drawn as its length."""
    if job.length and job.length_by in ("progress", "history"):
        return [turn._replace(end=turn.start + job.length)]
    if job.time_limit:
        return [turn._replace(kind="limit", end=turn.start + job.time_limit), turn]
    return [turn._replace(kind="unknown", end=math.inf), turn]


def _labels(scene: Scene, job: Job) -> tuple[str, ...]:
    return tuple([gpu.label for gpu in scene.gpus_of(job)])


def _name(name: str, command: str) -> str:
    return nickname(name, command, _LONGEST_NAME)
