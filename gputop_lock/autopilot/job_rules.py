"""Warnings about one running job."""

import math
from collections.abc import Iterator, Sequence

from gputop_lock.autopilot.evidence import Evidence, alert, how_long, listed, named, waste
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.config import AlertSettings
from gputop_lock.model import Alert, Finding, Gpu, GpuSample, Job

_FINDING_SEVERITY = {"nan": 90, "oom": 85, "crash": 85, "diverging": 65}
_NEARLY_ALL_PERCENT = 95
_OVERUSE_MARGIN_MIB = 512  # about what a CUDA context takes


def finding_alert(finding: Finding, job: Job | None = None, gpu: Gpu | None = None) -> Alert:
    message = f"{finding.message} · {named(job)}" if job else finding.message
    on_the_gpu = finding.kind == "crash" and any(word in finding.message.upper() for word in ("CUDA", "NCCL"))
    key, advice = f"{finding.kind}:{job and job.id}", "crash on the GPU" if on_the_gpu else ""
    return alert(finding.kind, _FINDING_SEVERITY[finding.kind], message, gpu, job, key, advice)


def job_alerts(job: Job, evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    gpus = evidence.gpus_of(job)
    for finding in job.progress.findings:
        yield finding_alert(finding, job, gpus[0] if gpus else None)
    yield from _overuse(job, gpus, evidence, limits)
    yield from _overrun(job, gpus, evidence)
    if hung := list(_hang(job, gpus, evidence, limits)):
        yield from hung
    elif idle := list(_idle(job, gpus, evidence, limits)):
        yield from idle
    else:
        yield from _starved(job, gpus, evidence, limits)


def _idle(job: Job, gpus: Sequence[Gpu], evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    held_for = evidence.now - job.since
    if held_for < limits.idle_after:
        return
    spans = {
        gpu.uuid: min(held_for, evidence.lasted(gpu, lambda sample: sample.util == 0)) for gpu in gpus if gpu.util == 0
    }
    idle = [gpu for gpu in gpus if spans.get(gpu.uuid, -1) >= limits.idle_after]
    if not idle or (not job.gpus and len(idle) < len(gpus)):  # one that locks the machine need not use all of it
        return
    lasted = max(spans[gpu.uuid] for gpu in idle)
    waiters = [
        each for each in evidence.snapshot.waiting if not (each.stalled or each.delay) and any(map(each.covers, idle))
    ]
    message = f"{named(job)} has left {listed(idle)} idle for {how_long(lasted)}"
    if waiters:
        severity, cost = waste(lasted, waiters, evidence, limits)
        yield alert("idle", severity, message + cost, idle[0], job, f"idle:{job.id}")
    elif job.kind != "reserve":
        yield alert("idle", 20, message, idle[0], job, f"idle:{job.id}")


def _starved(job: Job, gpus: Sequence[Gpu], evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    first, last, key = job.progress.first_step_at, job.progress.stepped_at, f"starved:{job.id}"
    # Loading before the first step, and saving after the last, are not starving.
    if first is None or last is None or last - first < limits.starved_after:
        return
    if evidence.now - last > max(5.0, limits.starved_after / 2):
        return
    window = limits.starved_after
    watched = (gpu for gpu in gpus if evidence.covers(gpu, window) >= max(1.0, window - 5))
    means = {gpu.uuid: mean for gpu in watched if (mean := evidence.mean_util(gpu, window)) is not None}
    threshold = limits.starved_percent + (5 if evidence.stands(key) else 0)
    if starved := [gpu for gpu in gpus if means.get(gpu.uuid, threshold) < threshold]:
        mean = sum(means[gpu.uuid] for gpu in starved) / len(starved)
        yield alert("starved", 50, f"{named(job)} keeps {listed(starved)} only {mean:.0f}% busy", starved[0], job, key)


def resting_watts(gpu: Gpu, limits: AlertSettings) -> float:
    return (gpu.power_limit_w or 0) * limits.hang_power_percent / 100


def _hang(job: Job, gpus: Sequence[Gpu], evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    """A GPU that spins in a collective is fully busy yet draws little; the rank that it waits for may be idle."""
    if job.progress.output_at is None or (silence := evidence.now - job.progress.output_at) < limits.hang_after:
        return
    stuck = []
    for gpu in gpus:
        resting_w = resting_watts(gpu, limits)
        if gpu.power_w is None or not gpu.power_limit_w or gpu.power_w > resting_w:
            return

        def spins(sample: Gpu | GpuSample, resting_w: float = resting_w) -> bool:
            return (sample.util or 0) >= _NEARLY_ALL_PERCENT and (sample.power_w or 2 * resting_w) <= resting_w

        if spins(gpu) and evidence.lasted(gpu, spins) >= limits.hang_after:
            stuck.append(gpu)
    if stuck:
        signs = f"{listed(stuck)} busy at only {stuck[0].power_w:.0f} W, no output for {format_duration(silence)}"
        yield alert("hang", 90, f"{named(job)} seems hung: {signs}", stuck[0], job, f"hang:{job.id}")


def _overrun(job: Job, gpus: Sequence[Gpu], evidence: Evidence) -> Iterator[Alert]:
    """The margin is for the error of an expected end."""
    if not job.time_limit or job.progress.ends_at is None:
        return
    key, left = f"overrun:{job.id}", job.since + job.time_limit - evidence.now
    needed = job.progress.ends_at - evidence.now
    if needed > left + (0 if evidence.stands(key) else max(2.0, needed / 10)):
        enough = format_span(60 * math.ceil((job.progress.ends_at - job.since + needed / 5) / 60))
        short = (
            f"{named(job)} needs about {format_duration(needed)} more, and reaches its limit in {format_duration(left)}"
        )
        found = alert("overrun", 80, short, gpus[0] if gpus else None, job, key)
        yield found._replace(advice=f"{found.advice} gpulock update {job.id} --time {enough}")


def _overuse(job: Job, gpus: Sequence[Gpu], evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    if job.shared and job.need_mib and gpus:
        fullest = max(gpus, key=lambda gpu: gpu.used_by(job.id)) if len(gpus) > 1 else gpus[0]
        # A process that can't be traced is only guessed to be the job's.
        used = sum([each.used_mib or 0 for each in fullest.processes if each.job == job.id and each.uid is not None])
        key = f"overuse:{job.id}"
        threshold = max(job.need_mib * limits.overuse_percent / 100, job.need_mib + _OVERUSE_MARGIN_MIB)
        if evidence.passes(used, threshold, 0.05 * threshold, key, 55):
            message = f"{named(job)} uses {format_size(used)} of GPU {fullest.label}"
            claimed = f"declared {format_size(job.need_mib)}" if job.declared else "declared nothing"
            yield alert("overuse", 55, f"{message} but {claimed}", fullest, job, key)
