"""The peaks of a stretch of time: how they combine, and their line in the archive. Pure."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.text import clean
from gputop_lock.model import GpuSample, JobLabel, Sample, Snapshot
from gputop_lock.records.samples import sample_of

FORMAT = 1
MAX_LINE_BYTES = 1 << 17
_MOST_GPUS, _MOST_JOBS_A_GPU = 128, 24
_START = re.compile(rb'\{"gpulock":%d,"at":([0-9]{1,10}),' % FORMAT)


class GpuPeaks(NamedTuple):
    """Each reading at its highest. The jobs are those of the moment at which the memory was fullest."""

    label: str  # what the GPU was called then
    used_mib: int | None
    total_mib: int | None
    util: int | None
    temp_c: int | None
    power_w: int | None
    jobs: Mapping[str, Any]  # MiB by job id, checked only if they come to be shown
    names: Mapping[str, Any]  # [title, user] by job id, likewise


Peaks = dict[str, GpuPeaks]  # by UUID


def peaks_of(snapshot: Snapshot) -> Peaks:
    sample, peaks = sample_of(snapshot), {}
    names = {job: [clean(label.title, 80), label.user] for job, label in sample.jobs.items()}
    for gpu in snapshot.gpus[:_MOST_GPUS]:
        power = None if gpu.power_w is None else round(gpu.power_w)
        if gpu.uuid and any(each is not None for each in (gpu.used_mib, gpu.util, gpu.temp_c, power)):
            jobs = sample.gpus[gpu.label].jobs
            if len(jobs) > _MOST_JOBS_A_GPU:
                jobs = {job: jobs[job] for job in sorted(jobs, key=jobs.__getitem__)[-_MOST_JOBS_A_GPU:]}
            peaks[gpu.uuid] = GpuPeaks(gpu.label, gpu.used_mib, gpu.total_mib, gpu.util, gpu.temp_c, power, jobs, names)
    return peaks


def _higher(one: int | None, other: int | None) -> int | None:
    return other if one is None or (other is not None and other > one) else one


def combined(parts: Iterable[Peaks]) -> Peaks:
    """Neither order nor repeats change a peak, so writers need not agree on who covers what."""
    peaks: Peaks = {}
    for part in parts:
        for uuid, new in part.items():
            if old := peaks.get(uuid):
                fuller = new if _higher(old.used_mib, new.used_mib) == new.used_mib else old
                peaks[uuid] = GpuPeaks(
                    new.label,
                    fuller.used_mib,
                    fuller.total_mib,
                    _higher(old.util, new.util),
                    _higher(old.temp_c, new.temp_c),
                    _higher(old.power_w, new.power_w),
                    fuller.jobs,
                    fuller.names,
                )
            elif len(peaks) < _MOST_GPUS:
                peaks[uuid] = new
    return peaks


def encode_peaks(at: int, peaks: Peaks) -> bytes:
    names = {job: gpu.names[job] for gpu in peaks.values() for job in gpu.jobs if job in gpu.names}
    return compact({"gpulock": FORMAT, "at": at, "gpus": {uuid: gpu[:7] for uuid, gpu in peaks.items()}, "jobs": names})


def time_of(line: bytes) -> int | None:
    """Without parsing it. None for a line of another format, or one that is plainly cut short."""
    return int(found[1]) if line.endswith(b"}") and (found := _START.match(line)) else None


def decode_peaks(line: bytes) -> Peaks:
    """Empty for a torn line."""
    fields = Fields.parse(line if len(line) <= MAX_LINE_BYTES else b"")
    names, peaks = fields.table("jobs").raw, {}
    for uuid, entry in islice(fields.table("gpus").raw.items(), _MOST_GPUS):
        if type(entry) is list and len(entry) >= 7 and type(entry[0]) is str and type(entry[6]) is dict:
            used, total, util, temp, power = [n if type(n) is int and 0 <= n < 2**31 else None for n in entry[1:6]]
            peaks[uuid] = GpuPeaks(entry[0], used, total or None, util, temp, power, entry[6], names)
    return peaks


def as_sample(at: float, peaks: Peaks, labels: Mapping[str, str]) -> Sample:
    """`labels` gives today's label by UUID. Where it is empty, the GPUs go by the labels that they had."""
    gpus, jobs = {}, {}
    for uuid, gpu in peaks.items():
        if (label := labels.get(uuid) if labels else clean(gpu.label, 8)) is None:
            continue
        sizes = {}
        for job, mib in islice(gpu.jobs.items(), _MOST_JOBS_A_GPU):
            if type(mib) is int and 0 < mib < 2**31:
                match gpu.names.get(job):
                    case [str(title), str(user), *_]:
                        job_id, job_label = _cleaned(job[:20], title[:100], user[:32])
                    case _:
                        job_id, job_label = _cleaned(job[:20], "?", "?")
                sizes[job_id], jobs[job_id] = mib, job_label
        gpus[label] = GpuSample(gpu.used_mib, gpu.total_mib, sizes, gpu.util, gpu.temp_c, gpu.power_w)
    return Sample(at, gpus, jobs, {})


@lru_cache(maxsize=1024)
def _cleaned(job: str, title: str, user: str) -> tuple[str, JobLabel]:
    return clean(job), JobLabel(clean(title), clean(user))
