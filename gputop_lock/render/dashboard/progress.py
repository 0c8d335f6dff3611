"""How a running job is doing, in one line: step, loss, its curve, and any trouble."""

from gputop_lock.model import CRITICAL, WARNING, Job
from gputop_lock.render.dashboard.ink import MUTED, PLAIN, severity_mark
from gputop_lock.render.dashboard.rows import Row, first_fitting, gap, join, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.wording import loss_figure, short_count, sparkline
from gputop_lock.units import format_duration, format_span

KINDS = {"reserve": "reserved", "flock": "plain flock", "plugin": "gpu-lock plugin"}
_TROUBLES = {"nan": "loss NaN", "oom": "out of memory", "crash": "crashed", "hang": "hung", "overuse": "over --mem"}
# These are about the card, and show on its meter.
_HARDWARE = ("thermal", "power")


def progress_row(scene: Scene, job: Job, width: int) -> Row:
    """The fullest form that fits."""
    progress, roomy = job.progress, width >= 40
    between = gap(2 if roomy else 1)
    step: Row = []
    if progress.step is not None:
        step = [("step ", MUTED), (f"{progress.step:<6,}" if roomy else f"{short_count(progress.step):<4}", PLAIN)]
    loss: Row = []
    curve: Row = []
    if progress.loss is not None and not any(finding.kind == "nan" for finding in progress.findings):
        loss = [("loss ", MUTED), (loss_figure(progress.loss), PLAIN)]
        curve = [(sparkline(progress.curve, 16 if width >= 56 else 8 if width >= 29 else 5), scene.ink(job.id))]
    flag, note = _flag(scene, job), _note(scene, job)
    trend, figure = join([loss, curve], gap(1)), loss[1:]
    if row_width(whole := join([step, trend, flag, note], between)) <= width:
        return whole
    choices = [
        [step, trend, flag],
        [step, loss, flag],
        [trend, flag],
        [join([figure, curve], gap(1)), flag],
        [figure, flag],
        [flag],
        [flag[:1] or note[:1]],
    ]
    return first_fitting(filter(None, (join(parts, between) for parts in choices)), width)


def _flag(scene: Scene, job: Job) -> Row:
    troubles = [
        (alert.kind, alert.severity)
        for alert in scene.snapshot.alerts
        if alert.job == job.id and alert.severity >= WARNING and alert.kind not in _HARDWARE
    ]
    troubles += [(finding.kind, CRITICAL) for finding in job.progress.findings]
    troubles += [("lingering", 0)] * job.lingering
    if not troubles:
        return []
    kind, severity = troubles[0]
    mark, ink = severity_mark(severity)
    return [(mark, ink), (f" {_TROUBLES.get(kind, kind)}", ink)]


def _note(scene: Scene, job: Job) -> Row:
    notes = [job.progress.note, KINDS.get(job.kind, "") if job.title else ""]
    if job.time_limit and not job.lingering:
        left = job.since + job.time_limit - scene.snapshot.at
        notes.append(f"{format_span(left // 60 * 60) if left >= 60 else format_duration(left)} left")
    return [span for note in notes if note for span in ((" · ", MUTED), (note, MUTED))][1:]
