"""What a job is told at its end."""

import math
from collections.abc import Sequence

from gputop_lock.base.text import plural
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import Alert, Event, Progress

_IDLE_SECONDS = 30  # after which a GPU that was never used is worth a word
_HEADROOM = 1.1  # a peak can fall between two readings


def summary(
    event: Event, progress: Progress, warnings: Sequence[Alert], declared: bool, room_mib: int | None
) -> list[str]:
    """Nothing for a job that neither reported a loss nor raised a warning."""
    if progress.loss is None and not warnings:
        return []
    seconds = event.seconds or 0
    run = [f"{event.job} ran {format_duration(seconds) if seconds >= 10 else f'{seconds:.1f}s'}"]
    if progress.note:  # a count of the whole job, where the step is only an epoch's or a trial's
        run.append(progress.note)
    elif progress.step is not None:
        run.append(plural(progress.step, "step"))
    if course := loss_course(progress):
        run.append(course)
    if event.kind == "failed" and event.cause.startswith(("killed", "exit status")):  # a log shows it nowhere else
        run.append(event.cause)
    is_telling = event.mean_util or event.peak_mib or (event.seconds or 0) >= _IDLE_SECONDS
    use = [] if event.mean_util is None or not is_telling else [f"mean utilisation {event.mean_util:.0f}%"]
    if event.peak_mib:
        against = f" of {format_size(event.need_mib)} declared" if declared else ", none declared"
        suggested = math.ceil(event.peak_mib * _HEADROOM / 1024)
        fits = room_mib is None or 1024 * (suggested + 1) <= room_mib
        fits &= all(alert.kind != "oom" for alert in warnings)  # its peak is less than it needed
        use.append(f"peak memory {format_size(event.peak_mib)}{against}" + f" (next time: --mem {suggested}g)" * fits)
    lines = [" · ".join(part) for part in (run, use) if part]
    return lines + [f"{alert.level}: {alert.message}; {alert.advice}" for alert in warnings]


def loss_course(progress: Progress) -> str:
    first, last = progress.first_loss, progress.loss
    if first is None or last is None:
        return ""
    change = f" ({(last - first) / abs(first):+.0%})" if first and abs(last) < 1000 * abs(first) else ""
    ending = ", then not finite" if any(finding.kind == "nan" for finding in progress.findings) else ""
    return f"loss {first:.4g} → {last:.4g}{change}{ending}"
