"""What `gpulock analyze` prints."""

from collections.abc import Sequence
from typing import Any

from gputop_lock.autopilot.assessment import Assessment
from gputop_lock.autopilot.job_rules import finding_alert
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.model import Alert, Progress, Snapshot
from gputop_lock.render.status_json import alert_json
from gputop_lock.render.status_text import alert_lines
from gputop_lock.render.summary import loss_course


def _verdict_json(progress: Progress, seconds_left: float | None, alerts: Sequence[Alert]) -> dict[str, Any]:
    return {
        "verdict": progress.verdict,
        "first_loss": progress.first_loss,
        "last_loss": progress.loss,
        "last_step": progress.step,
        "fraction": progress.fraction,
        "seconds_left": None if seconds_left is None else round(seconds_left, 1),
        "alerts": [alert_json(alert) for alert in alerts],
    }


def log_json(progress: Progress, seconds_left: float | None) -> dict[str, Any]:
    return _verdict_json(progress, seconds_left, [finding_alert(finding) for finding in progress.findings])


def log_text(progress: Progress, seconds_left: float | None, plot: str) -> str:
    facts = [loss_course(progress), "" if progress.step is None else f"last step {progress.step:,}"]
    reach = _reach(progress.fraction, seconds_left)
    lines = [" · ".join(filter(None, [f"verdict: {progress.verdict}", *facts, reach]))]
    if progress.loss is None and not progress.findings:
        lines = ["no training loss and no error was found; the alerts.loss_pattern setting can teach it your format"]
        lines += [reach] if reach else []
    lines += alert_lines([finding_alert(finding) for finding in progress.findings])
    return "\n".join([*lines, "", plot] if plot else lines)


def _reach(fraction: float | None, seconds_left: float | None) -> str:
    done = "" if fraction is None else f"{int(fraction * 100 + 1e-9)}% done"
    return " · ".join(filter(None, [done, f"{format_duration(seconds_left)} left" if seconds_left else ""]))


def _seconds_left(progress: Progress, now: float) -> float | None:
    return None if progress.ends_at is None else max(0.0, progress.ends_at - now)


def live_json(snapshot: Snapshot, assessments: Sequence[Assessment]) -> dict[str, Any]:
    """The verdict is that of the first job that has something wrong, else of the first that reports a loss."""
    runs = (job.progress for job in snapshot.running)
    run = min(runs, key=lambda run: (not run.findings, run.loss is None, run.fraction is None), default=Progress())
    gpus = [
        {
            "index": each.gpu.index,
            "uuid": each.gpu.uuid or None,
            "state": each.state,
            "mean_util": each.mean_util,
            "advice": each.advice,
        }
        for each in assessments
    ]
    return _verdict_json(run, _seconds_left(run, snapshot.at), snapshot.alerts) | {"gpus": gpus}


def live_text(snapshot: Snapshot, assessments: Sequence[Assessment]) -> str:
    lines = [] if snapshot.driver.state == "ok" else [f"no readings: {snapshot.driver.message}"]
    for gpu, state, mean_util, advice in assessments:
        facts = [f"GPU {gpu.label} is {state}"]
        if mean_util is not None:
            facts.append(f"{mean_util:.0f}% busy · {format_size(gpu.used_mib)} of {format_size(gpu.total_mib)}")
        for job in snapshot.holders(gpu)[:3]:
            reach = _reach(job.progress.fraction, _seconds_left(job.progress, snapshot.at))
            facts += filter(None, [f"{job.title} ({job.user})", reach])
        lines += [" · ".join(facts), *([f"  {advice}"] if advice else [])]
    calm = ["No warnings."] if snapshot.driver.state == "ok" else []
    return "\n".join([*lines, "", *(alert_lines(snapshot.alerts) or calm)]).rstrip("\n")
