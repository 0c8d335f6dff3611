"""Gives each job one colour, which is the same on every dashboard.

A colour follows from a job's owner and title, and from the colours that were in use when it started. A dashboard that
opens later finds the same by going through the session log in order.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

from gputop_lock.model import JobLabel, Sample, Snapshot
from gputop_lock.records.archive import Past
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard.style import JOB_COLOURS, JOB_TEXTURES

_REMEMBERED = 500  # jobs that have left the screen, which a longer span would show again
# A job's end is logged about when the next one starts, so dashboards can't agree on which came first.
_HANDOVER_SECONDS = 5.0


class Run(NamedTuple):
    began: float
    job: str
    label: JobLabel
    gpus: frozenset[str]  # labels
    ended: float = math.inf


def assign(known: Mapping[str, int], snapshot: Snapshot, past: Past | None = None) -> Mapping[str, int]:
    """Places in JOB_COLOURS by job id. It is `known` itself unless there is a newcomer."""
    samples = (*snapshot.history, *(past.samples if past else ()))
    present = {job.id for job in snapshot.running}
    present.update([event.job for event in snapshot.events if event.seconds and event.job])
    last = None
    for sample in samples:
        if sample.jobs is not last:  # neighbours mostly share one table
            present.update(last := sample.jobs)
    if present <= known.keys():
        return known
    colours = {job: colour for job, colour in known.items() if job in present}
    gone = [(job, colour) for job, colour in known.items() if job not in present][-_REMEMBERED:]
    runs = _runs(snapshot)
    for at, run in enumerate(runs):
        if run.job not in colours:
            earlier = [each for each in runs[:at] if each.ended > run.began - SPAN_SECONDS]
            later = [each for each in runs[at:] if each.job in colours and each.began < run.ended]
            colours[run.job] = _choose(run, earlier + later, colours)
    # How many of these a dashboard sees depends on its span, so they have no say in the colours of those above.
    by_label = {run.label: run for run in runs}
    for run in _charted(samples, present - colours.keys()):
        namesake = by_label.setdefault(run.label, run)
        others = [each._replace(ended=-math.inf) for each in by_label.values() if each.job in colours]
        colours[run.job] = colours[namesake.job] if namesake is not run else _choose(run, others, colours)
    return dict(gone) | colours


def _runs(snapshot: Snapshot) -> list[Run]:
    """Running and logged jobs, in the order in which they began."""
    runs = [
        Run(event.at - event.seconds, event.job, JobLabel(event.title, event.user), frozenset(event.gpus), event.at)
        for event in snapshot.events
        if event.seconds and event.job
    ]
    for job in snapshot.running:
        gpus = frozenset(gpu.label for gpu in snapshot.gpus_of(job))
        runs.append(Run(job.since, job.id, JobLabel(job.title, job.user), gpus))
    return sorted(runs, key=lambda run: run[:2])


def _charted(samples: Sequence[Sample], jobs: set[str]) -> Iterable[Run]:
    """Those jobs, as far as the samples know them."""
    runs: dict[str, Run] = {}
    for sample in samples if jobs else ():
        for job in sorted(jobs & sample.jobs.keys()):
            gpus = frozenset(label for label, gpu in sample.gpus.items() if job in gpu.jobs)
            run = runs.get(job) or Run(sample.at, job, sample.jobs[job], gpus)
            runs[job] = run._replace(gpus=run.gpus | gpus)
    return runs.values()


def _choose(run: Run, others: Sequence[Run], colours: Mapping[str, int]) -> int:
    """Its namesake's, as in a batch; else one unlike those of the jobs beside it, and of those in its charts."""
    live = [each for each in others if each.ended > run.began - _HANDOVER_SECONDS]
    if namesake := next((each for each in live if each.label == run.label), None):
        return colours[namesake.job]
    textures, favourite = len(JOB_TEXTURES), crc32(" ".join(run.label).encode(errors="replace"))
    on_screen = Counter({each.label: colours[each.job] for each in live}.values())
    in_its_charts = {colours[each.job] for each in others if each.gpus & run.gpus and each.label != run.label}
    # For terminals with few colours or none, textures differ too: above all among jobs that meet on a GPU.
    beside = Counter(colours[each.job] % textures for each in live if each.gpus & run.gpus)
    alike = Counter(place % textures for place in on_screen.elements())

    lately = Counter({each.label: colours[each.job] for each in others if each.label != run.label}.values())
    its_names = {colours[each.job] for each in others if each.label == run.label}

    def clash(place: int) -> tuple[int, ...]:
        texture = place % textures
        turn = (place - favourite) % len(JOB_COLOURS)
        confusing = on_screen[place], beside[texture], place in in_its_charts
        return *confusing, place not in its_names, alike[texture], lately[place], turn

    return min(range(len(JOB_COLOURS)), key=clash)
