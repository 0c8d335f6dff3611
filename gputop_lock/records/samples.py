"""One line of `history.jsonl`. The plugin reads it too: `at` comes first, in milliseconds, and pids key the jobs."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.masking import mask_line
from gputop_lock.base.procfs import LONGEST_LOGIN
from gputop_lock.base.text import clean
from gputop_lock.model import GpuSample, JobLabel, Sample, Snapshot

_MOST_JOBS = 512


def sample_of(snapshot: Snapshot) -> Sample:
    gpus = {}
    for gpu in snapshot.gpus:
        jobs: dict[str, int] = {}
        for process in gpu.processes:
            if process.job and process.used_mib:
                jobs[process.job] = jobs.get(process.job, 0) + process.used_mib
        gpus[gpu.label] = GpuSample(
            gpu.used_mib, gpu.total_mib, jobs, gpu.util, gpu.temp_c, gpu.power_w, gpu.clock_reasons, gpu.ecc_errors
        )
    labels = {job.id: JobLabel(job.title, job.user) for job in snapshot.running}
    return Sample(snapshot.at, gpus, labels, {alert.key: alert.severity for alert in snapshot.alerts})


def encode_sample(snapshot: Snapshot) -> bytes:
    sample = sample_of(snapshot)
    keys: dict[str, str] = {}
    for job in snapshot.running[:_MOST_JOBS]:  # one process can hold several grants
        keys[job.id] = str(job.pid) if job.pid and str(job.pid) not in keys.values() else job.id
    gpus = []
    for gpu in sorted(snapshot.gpus, key=lambda gpu: gpu.instance is not None):
        each = sample.gpus[gpu.label]
        readings = {
            "uuid": gpu.uuid or None,
            "util": each.util,
            "tempC": each.temp_c,
            "powerW": each.power_w and round(each.power_w),
            "clockReasons": each.clock_reasons,
            "ecc": each.ecc_errors,
        }
        by_job = {keys[job_id]: mib for job_id, mib in each.jobs.items() if job_id in keys}
        known = {key: value for key, value in readings.items() if value is not None}
        gpus.append({"usedMiB": each.used_mib, "totalMiB": each.total_mib, "jobs": by_job} | known)
    jobs = {
        keys[job.id]: {"session": job.session, "cmd": clean(job.cmd, 100), "id": job.id, "user": job.user}
        | ({"name": clean(job.name, 60)} if job.name else {})
        for job in snapshot.running[:_MOST_JOBS]
    }
    line = compact({"at": int(snapshot.at * 1000), "gpus": gpus, "jobs": jobs, "alerts": sample.alerts})
    return line.replace(b" ", rb"\u0020")


class SampleDecoder:
    """Ten minutes of samples repeat the same few jobs, so each label is cleaned, and kept, once."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        """`labels` gives each GPU's label here by its UUID: a writer in a container numbers them otherwise."""
        self.labels = labels
        self._jobs: dict[str, tuple[object, str, JobLabel]] = {}
        self._described: dict[str, Any] = {}
        self._last_jobs: dict[str, JobLabel] = {}

    def decode(self, line: bytes) -> Sample | None:
        fields = Fields.parse(line)
        at = fields.number("at")
        if at is None or not isinstance(fields.raw.get("gpus"), list):
            return None
        if (described := fields.table("jobs").raw) != self._described:
            self._described = described
            self._jobs = {key: self._job(key, entry) for key, entry in islice(described.items(), _MOST_JOBS)}
            self._last_jobs = {job_id: label for _, job_id, label in self._jobs.values()}
        gpus = {}
        for position, entry in enumerate(map(Fields, fields.items("gpus", 256))):
            uuid = entry.raw.get("uuid")
            label = self.labels.get(uuid) if isinstance(uuid, str) and self.labels else str(position)
            if label is not None and entry:
                gpus[label] = self._gpu(entry)
        alerts = fields.table("alerts")
        severities = {key: alerts.whole(key) or 0 for key in list(alerts.raw)[:_MOST_JOBS]}
        return Sample(at / 1000, gpus, self._last_jobs, severities)

    def _job(self, key: str, raw: object) -> tuple[object, str, JobLabel]:
        if (known := self._jobs.get(key)) and known[0] == raw:
            return known
        entry = Fields(raw)
        title = entry.text("name", 100) or mask_line(entry.text("cmd", 200))
        return raw, entry.text("id", 20) or _plugin_id(key), JobLabel(title, entry.text("user", LONGEST_LOGIN) or "?")

    def _gpu(self, entry: Fields) -> GpuSample:
        sizes = entry.table("jobs")
        jobs = {
            known[1] if (known := self._jobs.get(key)) else _plugin_id(key): mib
            for key in list(sizes.raw)[:_MOST_JOBS]
            if (mib := sizes.whole(key))
        }
        return GpuSample(
            entry.whole("usedMiB"),
            entry.whole("totalMiB") or None,
            jobs,
            entry.whole("util"),
            entry.whole("tempC"),
            entry.number("powerW"),
            entry.whole("clockReasons"),
            entry.whole("ecc"),
        )


def _plugin_id(pid: str) -> str:
    return f"pid{clean(pid, 12)}"
