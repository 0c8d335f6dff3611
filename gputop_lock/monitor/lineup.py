"""Holders and waiters as they are shown: in order, each waiter with its reason. Pure."""

from collections.abc import Sequence

from gputop_lock.model import Job, Snapshot
from gputop_lock.scheduling import admission
from gputop_lock.scheduling.admission import Machine


def machine_of(snapshot: Snapshot, busy_mib: int) -> Machine:
    """Readings that the driver can no longer confirm play no part in admission."""
    trusted = snapshot.driver.state == "ok"
    gpus = {gpu.uuid: gpu if trusted else gpu.without_readings() for gpu in snapshot.gpus}
    return Machine(gpus, snapshot.running, busy_mib, snapshot.driver.lost)


def with_queue(snapshot: Snapshot, ours: Sequence[Job], others: Sequence[Job], busy_mib: int) -> Snapshot:
    """`others` wait by plain flock or through the plugin, and are put in by the time at which they came."""
    started = {job.id for job in snapshot.running}
    queue = [job for job in ours if job.id not in started]
    for other in sorted(others, key=lambda job: job.uptime):
        queue.insert(next((at for at, job in enumerate(queue) if job.uptime > other.uptime), len(queue)), other)

    # The plugin's waiters are no part of our order until they block on `lock`, which is when a plain flock shows.
    planned = [job._replace(stalled=True) if job.kind == "plugin" else job for job in queue]
    verdicts = admission.plan(planned, machine_of(snapshot, busy_mib))
    waiting: list[Job] = []
    kept: dict[str, int] = {}
    for place, (job, verdict) in enumerate(zip(queue, verdicts, strict=True), 1):
        reason = "waits through the gpu-lock plugin" if job.kind == "plugin" else verdict.reason or "starting"
        waiting.append(job._replace(reason=reason))
        for uuid in verdict.open if verdict.gpus is None else ():
            kept.setdefault(uuid, place)
    return snapshot._replace(waiting=tuple(waiting), kept=kept)
