"""A Snapshot as Prometheus metrics. Names and labels may be added, and never renamed or removed.

No label holds a job's id, name or command: each job would start new series, without bound.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gputop_lock.model import DriverState, Gpu, Job, Snapshot

MOST_USERS = 50
_OTHER_USERS = "(others)"
_MIB = 2**20
_ALERT_KINDS = (
    *("thermal", "memory", "power", "idle", "starved", "hang", "trespass", "overuse", "fault"),
    *("nan", "diverging", "oom", "crash", "overrun", "booking", "blocked"),
)
_LEVELS = ("notice", "warning", "critical")
_GPU_LABELS = ("gpu", "uuid")
# Name, help, the field of Gpu, and what turns that into the base unit.
_READINGS: tuple[tuple[str, str, str, Callable[[float], float]], ...] = (
    ("memory_used_bytes", "Memory in use, without the driver's reserve.", "used_mib", lambda mib: mib * _MIB),
    ("memory_free_bytes", "Memory that can still be allocated.", "free_mib", lambda mib: mib * _MIB),
    ("memory_size_bytes", "All of the GPU's memory.", "total_mib", lambda mib: mib * _MIB),
    ("utilization_ratio", "Share of the time in which a kernel ran.", "util", lambda percent: percent / 100),
    ("temperature_celsius", "Core temperature.", "temp_c", float),
    ("power_watts", "Power drawn.", "power_w", float),
    ("power_limit_watts", "Power limit in force.", "power_limit_w", float),
)


def metrics(snapshot: Snapshot) -> list[Metric]:
    return [family for family in (*_machine(snapshot), *_gpus(snapshot), *_queue(snapshot)) if family.samples]


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"gpulock_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _machine(snapshot: Snapshot) -> Iterator[Metric]:
    yield _gauge("snapshot_timestamp_seconds", "When all this was read.", (), {(): snapshot.at})
    states: dict[tuple[str, ...], float] = {(each,): each == snapshot.driver.state for each in get_args(DriverState)}
    yield _gauge("driver_state", "1 for the state that the driver is in.", ("state",), states)
    yield _gauge("problems", "Things wrong with gpulock's own folder or settings.", (), {(): len(snapshot.problems)})
    raised: Counter[tuple[str, str]] = Counter((alert.kind, alert.level) for alert in snapshot.alerts)
    alerts: dict[tuple[str, ...], float] = {
        (kind, level): raised[kind, level] for kind in _ALERT_KINDS for level in _LEVELS
    }
    yield _gauge("alerts", "Alerts in force.", ("kind", "level"), alerts)


def _gpus(snapshot: Snapshot) -> Iterator[Metric]:
    gpus: dict[tuple[str, ...], Gpu] = {(gpu.label, gpu.uuid): gpu for gpu in snapshot.gpus}
    named = {(*key, gpu.name): 1 for key, gpu in gpus.items()}
    yield _gauge("gpu_info", "Always 1: gives the GPU's model.", (*_GPU_LABELS, "name"), named)
    holders = {key: len(snapshot.holders(gpu)) for key, gpu in gpus.items() if not gpu.split}
    yield _gauge("gpu_holders", "Jobs that hold the GPU.", _GPU_LABELS, holders)
    if snapshot.driver.state != "ok":  # old readings would pass for new ones
        return
    lost = {key: bool(gpu.error) for key, gpu in gpus.items()}
    yield _gauge("gpu_lost", "1 for a GPU that the driver can't reach.", _GPU_LABELS, lost)
    for name, meaning, field, in_base_unit in _READINGS:
        known = {key: in_base_unit(value) for key, gpu in gpus.items() if (value := getattr(gpu, field)) is not None}
        yield _gauge(f"gpu_{name}", meaning, _GPU_LABELS, known)
    errors = CounterMetricFamily(
        "gpulock_gpu_ecc_errors", "Uncorrected memory errors since the driver was loaded.", labels=_GPU_LABELS
    )
    for key, gpu in gpus.items():
        if gpu.ecc_errors is not None:
            errors.add_metric(key, gpu.ecc_errors)
    yield errors


def _queue(snapshot: Snapshot) -> Iterator[Metric]:
    running, waiting = snapshot.running, snapshot.waiting
    longest = max([0.0, *(snapshot.at - job.since for job in waiting if job.since and not job.delay)])
    yield _gauge("jobs_running", "Jobs that hold GPUs.", (), {(): len(running)})
    yield _gauge("jobs_waiting", "Length of the queue.", (), {(): snapshot.queue_length})
    yield _gauge("longest_wait_seconds", "How long the oldest waiter has waited; 0 with none.", (), {(): longest})

    named = {user for user, _ in Counter(job.user for job in (*running, *waiting)).most_common(MOST_USERS)}

    def user(job: Job) -> tuple[str, ...]:
        return (job.user if job.user in named else _OTHER_USERS,)

    queued = Counter(map(user, waiting))
    for login, more in snapshot.more_waiting.items():
        queued[login if login in named else _OTHER_USERS,] += more
    held = Counter(key for key, _ in {(user(job), gpu.label) for job in running for gpu in snapshot.gpus_of(job)})
    for name, meaning, counts in (
        ("user_gpus_held", "GPUs that the user's jobs hold, alone or shared.", held),
        ("user_jobs_running", "The user's jobs that hold GPUs.", Counter(map(user, running))),
        ("user_jobs_waiting", "The user's jobs in the queue.", queued),
    ):
        yield _gauge(name, meaning, ("user",), dict(sorted(counts.items())))
