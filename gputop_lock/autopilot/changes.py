"""How a Snapshot's alerts differ from those in its history: what is new, and what is over."""

from collections.abc import Iterable

from gputop_lock.autopilot.gpu_rules import OUTAGE
from gputop_lock.model import Alert, Sample, Snapshot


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
