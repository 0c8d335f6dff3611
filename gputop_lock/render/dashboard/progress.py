"""How a running job is doing: how far it has come, its loss and curve, and any trouble."""

from collections.abc import Sequence
from functools import lru_cache

from gputop_lock.model import CRITICAL, WARNING, Alert, Job, Progress
from gputop_lock.render.dashboard.batches import needs_no_gpu
from gputop_lock.render.dashboard.rows import Row, gap
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import BAD, FAINT, MUTED, PLAIN, CellStyle, severity_mark
from gputop_lock.render.wording import KINDS, loss_figure, short_count, sparkline

_TROUBLES = {
    "nan": "loss NaN",
    "oom": "out of memory",
    "crash": "crashed",
    "hang": "hung",
    "overuse": "over --mem",
    "trespass": "off its GPUs",
    "overrun": "will overrun",
}
# These are about the card, and show on its meter.
_HARDWARE = ("thermal", "power")


def holder_mark(job: Job) -> str:
    return "•" if needs_no_gpu(job) else "◐" if job.shared else "●"


def share_done(progress: Progress) -> tuple[float, str] | None:
    """How much is done, from 0 to 1 and as a figure. A batch counts its tasks."""
    if total := progress.tasks_total:
        done = progress.tasks_done or 0
        return min(1.0, done / total), f"{short_count(done)}/{short_count(total)}"
    return (
        None
        if progress.fraction is None
        else (min(1.0, progress.fraction), f"{min(100, int(100 * progress.fraction))}%")
    )


@lru_cache(maxsize=256)
def _bar(halves: int, width: int, style: CellStyle) -> Row:
    filled = "━" * (halves // 2) + "╸" * (halves % 2)
    return [(filled, style), ("─" * (width - len(filled)), FAINT)]


def progress_bar(share: float, width: int, style: CellStyle) -> Row:
    """A bar in half cells, which is full only when all is done."""
    return _bar(int(2 * width * share), width, style)


def step_of(progress: Progress, width: int) -> Row:
    """The step count, in full where there are 12 cells for it."""
    if (count := progress.step) is None:
        return []
    return [("step ", MUTED), (f"{count:,}" if width >= 12 and count < 10**6 else short_count(count), PLAIN)]


def loss_of(progress: Progress) -> Row:
    if progress.loss is None or (progress.findings and any(each.kind == "nan" for each in progress.findings)):
        return []
    return [("loss ", MUTED), (loss_figure(progress.loss).ljust(5), PLAIN)]


def curve_of(progress: Progress, width: int, style: CellStyle) -> Row:
    return [gap(1), (sparkline(progress.curve, width).ljust(width), style)]


def flag_of(scene: Scene, job: Job, workers: Sequence[Job] = ()) -> Row:
    """The worst trouble of the job, or of any worker of its batch: a mark, and a word or two."""
    if job.stalled or job.yielding:  # first, as they explain idling and silence
        return _flag("stopped" if job.stalled else "giving way", WARNING)
    for each in workers or (job,):
        for alert in scene.warnings.get(each.id, ()):
            if alert.kind not in _HARDWARE:
                return _flag(_kind_of(alert, each), alert.severity)
    if job.progress.findings:
        return _flag(job.progress.findings[0].kind, CRITICAL)
    return _flag("lingering", 0) if job.lingering else []


def _flag(kind: str, severity: int) -> Row:
    mark, style = severity_mark(severity)
    return [(mark, style), (f" {_TROUBLES.get(kind, kind)}", style)]


def _kind_of(alert: Alert, job: Job) -> str:
    """A trespass is reported of the job that suffers it, unless its key names the job as the intruder."""
    return "trespassed on" if alert.kind == "trespass" and not alert.key.endswith(f":{job.id}") else alert.kind


def notes_of(job: Job, waiting_workers: int = 0) -> list[Row]:
    """What else there is to say of a holder, most telling first."""
    progress, notes = job.progress, list[Row]()
    if progress.tasks_failed:
        notes.append([(f"{progress.tasks_failed:,} failed", BAD)])
    if progress.note and not progress.tasks_total and progress.loss is None:
        notes.append([(progress.note, MUTED)])
    if (kind := KINDS.get(job.kind)) and job.title:
        notes.append([(kind, MUTED)])
    if needs_no_gpu(job):
        notes.append([("no GPU", MUTED)])
    if job.preemptible:
        notes.append([("preemptible", MUTED)])
    if waiting_workers:
        notes.append([(f"{waiting_workers} waiting", MUTED)])
    return notes
