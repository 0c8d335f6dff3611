"""How a running job is doing, in one line: step, loss, its curve, and any trouble."""

from gputop_lock.base.units import format_duration, format_span
from gputop_lock.model import CRITICAL, WARNING, Alert, Job
from gputop_lock.render.dashboard.rows import DOT, Row, clip, first_fitting, gap, join, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN, severity_mark
from gputop_lock.render.wording import KINDS, loss_figure, short_count, sparkline

_TROUBLES = {
    "nan": "loss NaN",
    "oom": "out of memory",
    "crash": "crashed",
    "hang": "hung",
    "overuse": "over --mem",
    "trespass": "off its GPUs",
}
# These are about the card, and show on its meter.
_HARDWARE = ("thermal", "power")


def progress_row(scene: Scene, job: Job, width: int, stepped: bool) -> Row:
    """Step, loss and curve have the same cells in every row, and give way from the right.

    `stepped` is whether any row has a step.
    """
    count, roomy = job.progress.step, width >= 40
    between = gap(2 if roomy else 1)
    loss, curve = _trend(scene, job, 16 if width >= 56 else 8 if width >= 29 else 5)
    step: Row = []
    if stepped and width >= 20 and (count is not None or loss):
        figure = "" if count is None else f"{count:,}" if roomy and count < 10**6 else short_count(count)
        step = [("step " if figure else "     ", MUTED), (figure.ljust(7 if roomy else 4), PLAIN)]
    flag, note, trend = _flag(scene, job), _note(scene, job), join([loss, curve], gap(1))
    if row_width(whole := join([step, trend, flag, note], between)) <= width:
        return whole
    choices = [step, trend, flag], [step, loss, flag], [step, flag], [flag], [flag[:1]]
    return first_fitting(filter(None, (join(parts, between) for parts in choices)), width) or clip(note[:1], width)


def brief_progress(scene: Scene, job: Job, width: int) -> Row:
    """For the right edge of a narrow pane: the trouble, or else the loss, or else the note."""
    if flag := _flag(scene, job):
        return first_fitting([flag, flag[:1]], width)
    loss, curve = _trend(scene, job, 5)
    note = _note(scene, job)
    return first_fitting([[*loss[1:], gap(1), *curve], loss[1:]] if loss else [note, note[:1]], width)


def _trend(scene: Scene, job: Job, room: int) -> tuple[Row, Row]:
    progress = job.progress
    if progress.loss is None or any(finding.kind == "nan" for finding in progress.findings):
        return [], []
    curve = sparkline(progress.curve, room).ljust(room)
    return [("loss ", MUTED), (loss_figure(progress.loss).ljust(5), PLAIN)], [(curve, scene.style(job.id))]


def _flag(scene: Scene, job: Job) -> Row:
    troubles = [("stopped", WARNING)] * job.stalled  # first, as it explains idling and silence
    troubles += [
        (_kind_of(alert, job), alert.severity)
        for alert in scene.snapshot.alerts
        if alert.job == job.id and alert.severity >= WARNING and alert.kind not in _HARDWARE
    ]
    troubles += [(finding.kind, CRITICAL) for finding in job.progress.findings]
    troubles += [("lingering", 0)] * job.lingering
    if not troubles:
        return []
    kind, severity = troubles[0]
    mark, style = severity_mark(severity)
    return [(mark, style), (f" {_TROUBLES.get(kind, kind)}", style)]


def _kind_of(alert: Alert, job: Job) -> str:
    """A trespass is reported of the job that suffers it, unless its key names the job as the intruder."""
    return "trespassed on" if alert.kind == "trespass" and not alert.key.endswith(f":{job.id}") else alert.kind


def _note(scene: Scene, job: Job) -> Row:
    notes = [job.progress.note, KINDS.get(job.kind, "") if job.title else ""]
    if job.time_limit and not job.lingering:
        left = job.since + job.time_limit - scene.snapshot.at
        notes.append(f"{format_span(left // 60 * 60) if left >= 60 else format_duration(left)} left")
    return [span for note in notes if note for span in (DOT, (note, MUTED))][1:]
