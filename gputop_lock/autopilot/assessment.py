"""How well each GPU is being used, in a sentence: the alerts say only what is wrong."""

from typing import NamedTuple

from gputop_lock.autopilot.advice import ADVICE
from gputop_lock.autopilot.evidence import Evidence
from gputop_lock.config import AlertSettings
from gputop_lock.model import Gpu, Snapshot

_WINDOW_SECONDS = 60.0
_WELL_USED_PERCENT = 70


class Assessment(NamedTuple):
    gpu: Gpu
    state: str
    mean_util: float | None = None  # over the last minute, or as much of it as its holders have run
    advice: str = ""


def assess(snapshot: Snapshot, limits: AlertSettings) -> list[Assessment]:
    evidence = Evidence(snapshot)
    return [_assess(gpu, evidence, limits) for gpu in snapshot.usable]


def _assess(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> Assessment:
    holders = evidence.snapshot.holders(gpu)
    if gpu.error or (gpu.withheld and not holders):
        return Assessment(gpu, gpu.withheld or "")
    if gpu.drain is not None and not holders:
        return Assessment(gpu, f"drained: {gpu.drain}")
    if evidence.snapshot.is_silent(gpu):
        return Assessment(gpu, "not answering")
    if not holders and not any(process.compute for process in gpu.processes) and not gpu.util:
        place = evidence.snapshot.kept.get(gpu.uuid)
        return Assessment(gpu, f"kept for waiter #{place}" if place else "free")
    window = min(_WINDOW_SECONDS, max((evidence.now - job.since for job in holders), default=_WINDOW_SECONDS))
    if (mean := evidence.mean_util(gpu, window)) is None:
        return Assessment(gpu, "in use, with no reading of how busy it is")
    if any(alert.kind == "hang" and alert.job == job.id for alert in evidence.snapshot.alerts for job in holders):
        return Assessment(gpu, "busy, but doing no work", mean)
    if mean >= _WELL_USED_PERCENT:
        return Assessment(gpu, "well used", mean)
    if not mean:
        return Assessment(gpu, "idle", mean, ADVICE["idle"] if holders else "")
    roomy = gpu.used_mib is not None and gpu.total_mib is not None and gpu.used_mib < gpu.total_mib / 3
    share = "; or let it share the GPU, with --share --mem" if roomy and not any(job.shared for job in holders) else ""
    return Assessment(
        gpu, "underused" if mean < limits.starved_percent else "partly used", mean, ADVICE["starved"] + share
    )
