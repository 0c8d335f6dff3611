"""Gives each job one colour for as long as it is on the screen."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from gputop_lock.model import Job, JobLabel, Sample, Snapshot
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard.style import JOB_COLOURS, JOB_TEXTURES

_REMEMBERED = 500  # jobs that have left the charts, which a longer span would show again


def assign(known: Mapping[str, int], snapshot: Snapshot, past: Past | None = None) -> Mapping[str, int]:
    """Places in JOB_COLOURS by job id. It is `known` itself unless there is a newcomer."""
    samples = (*snapshot.history, *(past.samples if past else ()))
    present, last = {job.id: JobLabel(job.title, job.user) for job in snapshot.running}, None
    for sample in samples:
        if sample.jobs is not last:  # neighbours mostly share one table
            present.update(last := sample.jobs)
    if present.keys() <= known.keys():
        return known
    colours = {job: colour for job, colour in known.items() if job in present}
    gone = [(job, colour) for job, colour in known.items() if job not in present][-_REMEMBERED:]
    running, charts = {job.id: job for job in snapshot.running}, _charts_by_job(snapshot, samples)
    by_title = {present[job].title: colour for job, colour in colours.items()}
    for newcomer in [*running, *sorted(present.keys() - running.keys())]:
        title = present[newcomer].title
        if newcomer in colours:
            continue
        if newcomer in running or title not in by_title:
            colours[newcomer] = _choose(newcomer, colours, present, running, charts)
        else:  # or a week of reruns would leave the legend no meaning
            colours[newcomer] = by_title[title]
        by_title.setdefault(title, colours[newcomer])
    return dict(gone) | colours


def _charts_by_job(snapshot: Snapshot, samples: Sequence[Sample]) -> Mapping[str, set[str]]:
    charts: defaultdict[str, set[str]] = defaultdict(set)
    for job in snapshot.running:
        charts[job.id].update(gpu.label for gpu in snapshot.gpus_of(job))
    for sample in samples:
        for label, gpu in sample.gpus.items():
            for job_id in gpu.jobs:
                charts[job_id].add(label)
    return charts


def _choose(
    newcomer: str,
    colours: Mapping[str, int],
    present: Mapping[str, JobLabel],
    running: Mapping[str, Job],
    charts: Mapping[str, set[str]],
) -> int:
    """Unlike every running job's, and those in its charts; a rerun takes its name's colour again."""
    textures, title = len(JOB_TEXTURES), present[newcomer].title
    live = [job for job in running if job in colours]
    others = [job for job in colours if present[job].title != title]
    on_screen, uses = Counter(colours[job] for job in live), Counter(colours[job] for job in others)
    in_its_charts = {colours[job] for job in others if charts[job] & charts[newcomer]}
    its_names = {colour for job, colour in colours.items() if present[job].title == title}
    # For terminals without colour, textures differ too: above all among jobs that meet on a GPU.
    beside = Counter(colours[job] % textures for job in live if newcomer in running and charts[job] & charts[newcomer])
    alike = Counter(colours[job] % textures for job in live if newcomer in running)

    def clash(place: int) -> tuple[int, ...]:
        texture = place % textures
        return (
            on_screen[place],
            beside[texture],
            place in in_its_charts,
            place not in its_names,
            alike[texture],
            uses[place],
        )

    return min(range(len(JOB_COLOURS)), key=clash)
