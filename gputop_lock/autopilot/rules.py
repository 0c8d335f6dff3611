"""All alerts of a Snapshot. They follow from it and its history alone, so every viewer finds the same."""

from gputop_lock.autopilot.booking_rules import booking_alerts
from gputop_lock.autopilot.evidence import LONGEST_GAP_SECONDS, Evidence
from gputop_lock.autopilot.gpu_rules import GROWTH_SECONDS, driver_alerts, gpu_alerts
from gputop_lock.autopilot.job_rules import job_alerts, resting_watts
from gputop_lock.autopilot.queue_rules import queue_alerts
from gputop_lock.config import AlertSettings
from gputop_lock.model import Alert, Snapshot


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
