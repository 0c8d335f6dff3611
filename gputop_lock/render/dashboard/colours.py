"""Gives each job one colour for as long as it is on the screen."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

from gputop_lock.model import JobLabel, Snapshot
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard.ink import JOB_COLOURS, JOB_TEXTURES


def assign(known: Mapping[str, int], snapshot: Snapshot, past: Past | None = None) -> Mapping[str, int]:
    """Places in JOB_COLOURS by job id. Jobs that have left the charts are forgotten."""
    present, last = {job.id: JobLabel(job.title, job.user) for job in snapshot.running}, None
    for sample in chain(snapshot.history, past.samples if past else ()):
        if sample.jobs is not last:  # neighbours mostly share one table
            present.update(last := sample.jobs)
    if present.keys() == known.keys():
        return known
    colours = {job: colour for job, colour in known.items() if job in present}
    places, textures = range(len(JOB_COLOURS)), len(JOB_TEXTURES)
    by_title = {present[job].title: colour for job, colour in colours.items()}
    uses = Counter(colours.values())
    running = {job.id: job for job in snapshot.running}
    for newcomer in [*running, *sorted(present.keys() - running.keys())]:
        if newcomer in colours:
            continue
        title = present[newcomer].title
        if newcomer not in running and title in by_title:  # or a week of reruns would leave the legend no meaning
            colours[newcomer] = by_title[title]
            continue
        live = [job for job in snapshot.running if job.id in colours]
        gpus = set(running[newcomer].gpus) if newcomer in running else set()
        # For terminals without colour, textures differ too: above all among jobs that meet on a GPU.
        beside = Counter(colours[job.id] % textures for job in live if gpus.intersection(job.gpus))
        on_screen = Counter(colours[job.id] for job in live)
        alike = Counter(colours[job.id] % textures for job in live if newcomer in running)
        colours[newcomer] = min(
            places, key=lambda each: (on_screen[each], beside[each % textures], alike[each % textures], uses[each])
        )
        uses[colours[newcomer]] += 1
        by_title.setdefault(title, colours[newcomer])
    return colours
