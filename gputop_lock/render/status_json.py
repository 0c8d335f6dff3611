"""A Snapshot as `gpulock status --json` gives it. Keys may be added, and never renamed or removed."""

from typing import Any

from gputop_lock.config import DEFAULT_BACKFILL, Settings
from gputop_lock.model import Alert, Booking, Gpu, Job, Snapshot
from gputop_lock.render.reasons import reason_of
from gputop_lock.scheduling.outside import is_used_outside

VERSION = 1


def status_json(snapshot: Snapshot, settings: Settings | None = None) -> dict[str, Any]:
    driver = snapshot.driver
    status = {
        "version": VERSION,
        "at": snapshot.at,
        "host": snapshot.host,
        "enabled": snapshot.enabled,
        "driver": {"state": driver.state, "message": driver.message, "version": driver.version},
        # Cards first, so that a card's position is its index.
        "gpus": [
            _gpu(gpu) | {"state": _state(snapshot, gpu)}
            for gpu in sorted(snapshot.gpus, key=lambda gpu: gpu.instance is not None)
        ],
        "running": [_running(snapshot, job) for job in snapshot.running],
        "waiting": [_waiting(job) for job in snapshot.waiting],
        "more_waiting": sum(snapshot.more_waiting.values()),
        "bookings": [_booking(snapshot, booking) for booking in snapshot.bookings],
        "alerts": [alert_json(alert) for alert in snapshot.alerts],
        "problems": list(snapshot.problems),
    }
    return status | {"rules": _rules(settings)} if settings else status


def _state(snapshot: Snapshot, gpu: Gpu) -> str:
    holders = snapshot.holders(gpu)
    if gpu.withheld or gpu.drain is not None:
        return "lost" if gpu.error or gpu.recovery else "drained"
    if holders:
        return "shared" if all(job.shared for job in holders) else "held"
    if is_used_outside(gpu, holders):
        return "outside"
    return "kept" if gpu.uuid in snapshot.kept else "free"


def alert_json(alert: Alert) -> dict[str, Any]:
    return {key: getattr(alert, key) for key in ("kind", "severity", "gpu", "job", "message", "advice")}


def _gpu(gpu: Gpu) -> dict[str, Any]:
    readings = ("used_mib", "total_mib", "free_mib", "util", "temp_c", "power_w", "power_limit_w", "error", "unified")
    states = ("compute_mode", "recovery", "persistence", "withheld")
    return {
        "index": gpu.index,
        "uuid": gpu.uuid or None,
        "name": gpu.name or None,
        "mig_instance": gpu.instance,
        "mig_enabled": gpu.split,
        **{key: getattr(gpu, key) for key in (*readings, *states)},
        "drain_reason": gpu.drain,
        "unlisted_mib": None if gpu.used_mib is None else gpu.unlisted_mib,
        "processes": [
            {key: getattr(process, key) for key in ("pid", "user", "cmd", "used_mib", "job")}
            for process in gpu.processes
        ],
    }


def _job(job: Job) -> dict[str, Any]:
    keys = ("user", "uid", "pid", "cmd", "since", "session", "agent", "cwd", "why", "kind", "need_mib", "shared")
    described = {key: getattr(job, key) for key in keys}
    return {"id": job.id, "name": job.name or None, **described, "time_limit": job.time_limit} | {
        "preemptible": job.preemptible,
        "length": job.length,
        "length_by": job.length_by,
        "old_client": job.legacy,
    }


def _waiting(job: Job) -> dict[str, Any]:
    return _job(job) | {
        "reason": reason_of(job),
        "reason_kind": "blocked" if job.blocked else job.obstacles[0].kind if job.obstacles else "starting",
        "count": job.count,
        "priority": job.priority,
        "recent_gpu_seconds": job.recent_use,
        "coming_gpu_seconds": job.coming_use,
        "starts_at": job.starts_at,
        "starts_by": job.starts_by,
    }


def _booking(snapshot: Snapshot, booking: Booking) -> dict[str, Any]:
    described = {key: getattr(booking, key) for key in ("id", "user", "uid", "at", "time_limit")}
    gpus = [gpu.index for gpu in snapshot.gpus if gpu.uuid in booking.gpus]
    return described | {"name": booking.name or None, "count": len(booking.gpus), "gpus": gpus}


def _running(snapshot: Snapshot, job: Job) -> dict[str, Any]:
    gpus = snapshot.gpus_of(job)
    return _job(job) | {
        "gpus": list(dict.fromkeys(gpu.index for gpu in gpus)),
        "gpu_uuids": [gpu.uuid for gpu in gpus] or list(job.gpus),
        "lingering": job.lingering,
        "stopped": job.stalled,
        "step": job.progress.step,
        "loss": job.progress.loss,
        "fraction": job.progress.fraction,
        "ends_at": job.ends_at,
        "ends_by": None if job.ends_at is None else job.length_by,
    }


def _rules(settings: Settings) -> dict[str, Any]:
    """Not the commands, which may hold a secret."""
    return {
        "mode": settings.mode,
        "max_memory_percent": settings.max_memory_percent,
        "min_free_mib": settings.min_free,
        "busy_memory_mib": settings.busy_memory,
        "devices": list(settings.devices) or None,
        "backfill": DEFAULT_BACKFILL if settings.backfill is None else settings.backfill,
        "guard": settings.guard._asdict(),
        "alerts": settings.alerts._asdict(),
    }
