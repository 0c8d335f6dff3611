"""All alerts of a Snapshot. They follow from it and its history alone, so every viewer finds the same."""

from collections.abc import Iterable

from gputop_lock.autopilot.booking_rules import booking_alerts
from gputop_lock.autopilot.evidence import LONGEST_GAP_SECONDS, Evidence
from gputop_lock.autopilot.gpu_rules import GROWTH_SECONDS, OUTAGE, driver_alerts, gpu_alerts
from gputop_lock.autopilot.job_rules import job_alerts, resting_watts
from gputop_lock.autopilot.queue_rules import queue_alerts
from gputop_lock.config import AlertSettings
from gputop_lock.model import Alert, Sample, Snapshot


def judge(snapshot: Snapshot, limits: AlertSettings) -> tuple[Alert, ...]:
    """Most severe first, and each condition once."""
    evidence = Evidence(snapshot)
    found = [*driver_alerts(snapshot)]
    found += [alert for gpu in snapshot.gpus for alert in gpu_alerts(gpu, evidence, limits)]
    found += [alert for job in snapshot.running for alert in job_alerts(job, evidence, limits)]
    found += queue_alerts(snapshot)
    found += booking_alerts(snapshot)
    return tuple(sorted({alert.key: alert for alert in found}.values(), key=lambda alert: -alert.severity))


def lookback(snapshot: Snapshot, limits: AlertSettings) -> float:
    """How many seconds of history can matter to `judge`, given the readings now. A healthy machine needs little."""
    span = max(GROWTH_SECONDS, limits.starved_after)
    for gpu in snapshot.gpus:
        holders = snapshot.holders(gpu)
        idle = gpu.util == 0 and (holders or (gpu.processes and snapshot.waiting))
        if gpu.ecc_errors or (gpu.temp_c or 0) >= limits.thermal_c - 2 or idle:
            return float("inf")
        silent = any(snapshot.at - (job.progress.output_at or 0) >= limits.hang_after for job in holders)
        if silent and (gpu.power_w or 0) <= resting_watts(gpu, limits):
            span = max(span, limits.hang_after + LONGEST_GAP_SECONDS)
    return span


def news(snapshot: Snapshot) -> list[Alert]:
    """The alerts that the history has not seen, or not this severe: one that comes and goes is news once.

    An outage is news each time, because its end is logged too.
    """
    return [
        alert
        for alert in snapshot.alerts
        if all(sample.alerts.get(alert.key, 0) < alert.severity for sample in _memory(snapshot, alert.severity))
    ]


def _memory(snapshot: Snapshot, severity: int) -> Iterable[Sample]:
    return snapshot.history[-1:] if severity == OUTAGE else reversed(snapshot.history)


def disputes_an_outage(snapshot: Snapshot) -> bool:
    """Whether the Snapshot and the last sample differ on what is out of service."""
    before = snapshot.history[-1].alerts if snapshot.history else {}
    now = {alert.key for alert in snapshot.alerts if alert.severity == OUTAGE}
    return now != {key for key, severity in before.items() if severity == OUTAGE}


def recoveries(snapshot: Snapshot) -> list[Alert]:
    """A notice for each outage that the last sample had, and that is over."""
    before = snapshot.history[-1].alerts if snapshot.history and snapshot.driver.state == "ok" else {}
    back = [gpu for gpu in snapshot.gpus if f"fault:{gpu.label}:{OUTAGE}" in before and not (gpu.error or gpu.recovery)]
    found = [Alert("fault", 10, f"GPU {gpu.label} is back", gpu=gpu.index) for gpu in back]
    return [*found, Alert("fault", 10, "the NVIDIA driver is back")] if f"fault:driver:{OUTAGE}" in before else found
