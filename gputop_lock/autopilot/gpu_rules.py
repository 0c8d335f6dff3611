"""Warnings about one GPU, whoever uses it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gputop_lock.autopilot.evidence import Evidence, alert, how_long, named, named_process, waste
from gputop_lock.base.procfs import is_service
from gputop_lock.base.text import plural
from gputop_lock.base.units import format_size
from gputop_lock.config import AlertSettings
from gputop_lock.model import Alert, Gpu, Job, Snapshot

# Of NVML's clock event reasons. 0x4, the power cap, is a healthy card at work.
HARDWARE_SLOWDOWN, SOFTWARE_THERMAL, HARDWARE_THERMAL, POWER_BRAKE = 0x8, 0x20, 0x40, 0x80
OUTAGE = 100  # the severity of a card, or a driver, that is out of service
_FLICKER_SECONDS, _SILENT_SECONDS = 5.0, 30.0
GROWTH_SECONDS, _GROWTH_MIB = 60.0, 32


def gpu_alerts(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    holders = evidence.snapshot.holders(gpu)
    for rule in (_thermal, _memory, _power, _fault):
        for kind, severity, message, advice in rule(gpu, evidence, limits):
            key = f"{kind}:{gpu.label}" + f":{severity}" * (kind == "fault")  # one fault is no repeat of another
            owner = max(holders, key=lambda job: gpu.used_by(job.id), default=None)
            whose = f" · {named(owner)}" if owner else ""
            yield alert(kind, severity, f"GPU {gpu.label} {message}{whose}", gpu, owner, key, advice)
    yield from _trespass(gpu, holders, evidence)
    if not holders and gpu.util == 0:
        yield from _idle_outsider(gpu, evidence, limits)


_Found = Iterator[tuple[str, int, str, str]]  # kind, severity, message, key of the advice if not the kind's


def _recent_reasons(gpu: Gpu, evidence: Evidence) -> int:
    """Together, since a slowdown comes and goes from one reading to the next."""
    reasons = gpu.clock_reasons or 0
    for sample in evidence.past(gpu, _FLICKER_SECONDS):
        reasons |= sample.clock_reasons or 0
    return reasons


def _thermal(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> _Found:
    heat, key = gpu.temp_c, f"thermal:{gpu.label}"
    at = "" if heat is None else f" at {heat}°C"
    if _recent_reasons(gpu, evidence) & (SOFTWARE_THERMAL | HARDWARE_THERMAL):
        yield "thermal", 90, f"is slowed down by heat{at}", ""
    elif evidence.passes(heat, limits.thermal_critical_c, 2, key, 85):
        yield "thermal", 85, f"is overheating{at}", ""
    elif gpu.slowdown_c and evidence.passes(heat, gpu.slowdown_c - limits.thermal_margin_c, 2, key, 60):
        yield "thermal", 60, f"at {heat}°C, and slows down at {gpu.slowdown_c}°C", ""
    elif evidence.passes(heat, limits.thermal_c, 2, key, 30):
        lasted = evidence.lasted(gpu, lambda sample: (sample.temp_c or 0) >= limits.thermal_c - 2)
        yield "thermal", 30, f"at {heat}°C" + (f" for {how_long(lasted)}" if lasted >= 30 else ""), ""


def _memory(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> _Found:
    if gpu.used_mib is None or not gpu.total_mib:
        return
    percent, key = 100 * gpu.used_mib / gpu.total_mib, f"memory:{gpu.label}"
    if evidence.passes(percent, limits.memory_growing_percent, 1, key, 65) and _growing(gpu, evidence):
        left = gpu.total_mib - gpu.used_mib if gpu.free_mib is None else gpu.free_mib
        yield "memory", 65, f"memory is {percent:.0f}% full and growing, {format_size(left)} left", "memory growing"
    elif evidence.passes(percent, limits.memory_percent, 2, key, 25):
        yield "memory", 25, f"memory is {percent:.0f}% full", ""


def _growing(gpu: Gpu, evidence: Evidence) -> bool:
    """In steps, and near the top: a server that fills the card at its start does so at once."""
    floor = 0.85 * (gpu.total_mib or 0)
    sizes = [gpu.used_mib or 0, *(sample.used_mib or 0 for sample in evidence.past(gpu, GROWTH_SECONDS))]
    sizes = [size for size in reversed(sizes) if size >= floor]
    records = [max(sizes[: end + 1]) for end in range(len(sizes))]
    return sum(later > earlier for earlier, later in pairwise(records)) >= 2 and sizes[-1] - sizes[0] >= _GROWTH_MIB


def _power(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> _Found:
    if gpu.power_w is not None and gpu.power_limit_w:
        percent = 100 * gpu.power_w / gpu.power_limit_w
        if evidence.passes(percent, limits.power_percent, 10, f"power:{gpu.label}", 15):
            yield "power", 15, f"draws {gpu.power_w:.0f} of {gpu.power_limit_w:.0f} W", ""


def _fault(gpu: Gpu, evidence: Evidence, _limits: AlertSettings) -> _Found:
    if gpu.error or gpu.recovery:
        if not gpu.closed and gpu.instance is None:
            yield "fault", OUTAGE, f"is {gpu.withheld}", ""
    elif new_errors := _new_ecc_errors(gpu, evidence):
        yield "fault", 95, f"has {plural(new_errors, 'new uncorrected ECC error')}", ""
    elif _recent_reasons(gpu, evidence) & POWER_BRAKE or _stays_slowed(gpu, evidence):
        yield "fault", 85, "is in hardware slowdown: check its power supply", ""


def _stays_slowed(gpu: Gpu, evidence: Evidence) -> bool:
    """The driver shows a hardware slowdown briefly in any change of clocks."""

    def slowed(reasons: int | None) -> bool:
        return (reasons or 0) & (HARDWARE_SLOWDOWN | HARDWARE_THERMAL) == HARDWARE_SLOWDOWN

    if evidence.stands(f"fault:{gpu.label}:85"):
        return slowed(gpu.clock_reasons) or any(
            slowed(each.clock_reasons) for each in evidence.past(gpu, _FLICKER_SECONDS)
        )
    return (
        slowed(gpu.clock_reasons) and evidence.lasted(gpu, lambda each: slowed(each.clock_reasons)) >= _FLICKER_SECONDS
    )


def driver_alerts(snapshot: Snapshot) -> Iterator[Alert]:
    """Where the cards themselves say that they are lost, that is enough."""
    driver = snapshot.driver
    silent = driver.state == "stale" and snapshot.at - (driver.read_at or snapshot.at) > _SILENT_SECONDS
    if (driver.state == "error" or silent) and not any(gpu.lost for gpu in snapshot.gpus):
        yield alert("fault", OUTAGE, driver.message, None, None, f"fault:driver:{OUTAGE}", "driver")


def _new_ecc_errors(gpu: Gpu, evidence: Evidence) -> int:
    if not gpu.ecc_errors:
        return 0
    counts = (each.ecc_errors for sample in evidence.snapshot.history if (each := sample.gpus.get(gpu.label)))
    return max(0, gpu.ecc_errors - min((count for count in counts if count is not None), default=gpu.ecc_errors))


def _is_another_person(uid: int | None, holders: Sequence[Job]) -> bool:
    return uid is not None and not is_service(uid) and all(job.uid != uid for job in holders)


def _trespass(gpu: Gpu, holders: Sequence[Job], evidence: Evidence) -> Iterator[Alert]:
    minded = [job for job in holders if job.uid is not None and (job.kind == "reserve" or not job.ignore_busy)]
    ids, strays = [job.id for job in holders], set()
    for process in gpu.processes:
        if not process.compute:
            continue
        if process.job and process.job not in ids:
            strays.add(process.job)
        elif minded and not process.job and _is_another_person(process.uid, holders):
            message = f"{named_process(process)} is on GPU {gpu.label}, which {named(minded[0])} holds"
            yield alert("trespass", 60, message, gpu, minded[0], f"trespass:{gpu.label}:{process.uid}")
    for job in evidence.snapshot.running if strays else ():
        if job.id in strays:
            yield _stray(job, gpu.label)._replace(gpu=gpu.index)


def _stray(job: Job, label: str) -> Alert:
    message = f"{named(job)} uses GPU {label}, which is not in its grant"
    return alert("trespass", 60, message, None, job, f"trespass:{label}:{job.id}", "trespass by job")


def stray_alerts(job: Job, keys: Iterable[str]) -> list[Alert]:
    """For a job's keeper, which reads only the job's own GPUs, from the keys of the alerts that others have found."""
    found = (re.fullmatch(rf"trespass:([0-9:]{{1,9}}):{re.escape(job.id)}", key) for key in keys)
    return [_stray(job, each[1]) for each in found if each]


def _idle_outsider(gpu: Gpu, evidence: Evidence, limits: AlertSettings) -> Iterator[Alert]:
    """Such as a notebook that has outlived its reservation. The waiters' reasons tell whether it is in their way."""
    for process in gpu.processes:
        waiters = [
            job
            for job in evidence.snapshot.waiting
            if job.covers(gpu) and any(each.kind == "outside" and each.pid == process.pid for each in job.obstacles)
        ]
        lasted = evidence.lasted(gpu, lambda sample: sample.util == 0 and bool(sample.used_mib)) if waiters else 0
        if waiters and lasted >= limits.idle_after:
            severity, cost = waste(lasted, waiters, evidence, limits)
            message = f"{named_process(process)} has left GPU {gpu.label} idle for {how_long(lasted)}{cost}"
            yield alert("idle", severity, message, gpu, None, f"idle:{gpu.label}:{process.pid}", "idle outsider")
