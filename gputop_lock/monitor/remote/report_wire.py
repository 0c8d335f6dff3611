"""A Report on its way from another host, and what can be made of 0.1.0's. Nothing in either is trusted. Pure."""

import re
from dataclasses import fields as fields_of
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.procfs import LONGEST_LOGIN
from gputop_lock.monitor.remote.host import other_format
from gputop_lock.monitor.remote.wire import GarbledError, OtherFormatError
from gputop_lock.records.gpu_time import MOST_GPUS
from gputop_lock.records.report import COUNTS, SECONDS, GpuTime, Report, Tally, summed

FORMAT = 1
# Anywhere in a line, as a login script's last words may lack their newline.
_LINE = re.compile(rb"gpulock-report ([0-9]{1,6}) ([!-~]{1,40}) (.*)")
_OLD_LINE = re.compile(rb'\{"version": 1, "host": .*')
_MOST_USERS, _MOST_JOBS, _MOST_WAITS = 4096, 500_000, 2_000_000
_ROUNDING_SECONDS = 0.2  # of the difference between two of 0.1.0's figures


class Received(NamedTuple):
    report: Report
    release: str
    machine: str  # the same for two names of one server


def encode_report(report: Report, release: str, machine: str) -> bytes:
    defaults = {field.name: field.default for field in fields_of(Tally)}

    def row(tally: Tally) -> dict[str, Any]:
        values = {name: value for name, default in defaults.items() if (value := getattr(tally, name)) != default}
        return {name: _rounded(value) for name, value in values.items()}

    content = report._asdict() | {"users": list(map(row, report.users)), "jobs": list(map(row, report.jobs))}
    content |= {"gpus": [gpu._asdict() for gpu in report.gpus], "machine": machine}
    return f"gpulock-report {FORMAT} {release} ".encode() + compact(content) + b"\n"


def _rounded(value: Any) -> Any:
    return round(value, 3) if type(value) is float else list(map(_rounded, value)) if type(value) is list else value


def decode_report(output: bytes, host: str, since: float, until: float) -> Received:
    """Raises OtherFormatError or GarbledError."""
    if not (line := _LINE.search(output)):
        raise GarbledError
    release = line[2].decode()
    if int(line[1]) != FORMAT:
        raise OtherFormatError(other_format(release, int(line[1]), FORMAT))
    if not (fields := Fields.parse(line[3])):
        raise GarbledError
    begin = fields.number("records_begin") or 0
    report = Report(
        host,
        since,
        until,
        min(fields.whole("gpu_count") or 0, MOST_GPUS),
        [_tally(row, None) for row in _rows(fields, "users", _MOST_USERS)],
        [_tally(row, row.text("job", 200)) for row in _rows(fields, "jobs", _MOST_JOBS)],
        [_gpu(row, host) for row in _rows(fields, "gpus", MOST_GPUS)],
        min(fields.number("sampled_seconds") or 0, until - since),
        begin if since < begin < 2**33 else None,
    )
    return Received(report, release, fields.text("machine"))


def _rows(fields: Fields, key: str, most: int) -> list[Fields]:
    return [row for row in map(Fields, fields.items(key, most)) if row]


def _tally(row: Fields, job: str | None) -> Tally:
    tally = Tally(row.text("user", LONGEST_LOGIN) or "?", job, peak_mib=row.whole("peak_mib"))
    for names, read in ((COUNTS, row.whole), (SECONDS, row.number)):
        for name in names:
            setattr(tally, name, read(name) or 0)
    tally.util_seconds = min(tally.util_seconds, 100 * tally.measured_gpu_seconds)
    idle = row.number("idle_gpu_seconds")
    tally.idle_gpu_seconds = idle and min(idle, tally.gpu_seconds)
    if job is None:
        tally.outside_gpu_seconds, tally.worst_wait = row.number("outside_gpu_seconds"), row.number("worst_wait")
        waits = row.items("waits", _MOST_WAITS)
        tally.waits = [each for each in waits if type(each) in (int, float) and 0 <= each < 2**33]
    return tally


def _gpu(row: Fields, host: str) -> GpuTime:
    times = (row.number(key) or 0.0 for key in ("held", "sampled", "metered", "busy"))
    return GpuTime(host, row.text("label", 9), row.text("name", 60), *times)


def decode_old_report(output: bytes, later: bytes | None, host: str, since: float, until: float) -> Received:
    """0.1.0 reports only up to now. So `later`, its report of the time after the period, is taken off."""
    name, jobs = _old_jobs(output)
    after = {(each.user, each.job): each for each in _old_jobs(later)[1]} if later is not None else {}
    jobs = [left for each in jobs if (left := _less(each, after.get((each.user, each.job))))]
    # It says nothing else by which to know it again, and two servers may well have one name.
    machine = f"{name} {hash(frozenset((each.user, each.job, each.runs) for each in jobs))}" if jobs else ""
    return Received(Report(host, since, until, 0, summed(jobs, by_job=False), jobs), "0.1.0", machine)


def _old_jobs(output: bytes) -> tuple[str, list[Tally]]:
    if not (line := _OLD_LINE.search(output)) or not (fields := Fields.parse(line[0])):
        raise GarbledError
    jobs = []
    for row in _rows(fields, "jobs", _MOST_JOBS):
        seconds, idle, util = (
            3600 * (row.number("gpu_hours") or 0),
            row.number("idle_gpu_hours"),
            row.number("mean_util"),
        )
        row.raw |= {"gpu_seconds": seconds, "idle_gpu_seconds": idle and 3600 * idle}
        row.raw |= {} if util is None else {"measured_gpu_seconds": seconds, "util_seconds": seconds * util}
        jobs.append(_tally(row, row.text("job", 200)))
    return fields.text("host"), jobs


def _less(whole: Tally, later: Tally | None) -> Tally | None:
    """None if nothing is left. A peak or a mean can't be taken off, and so is unknown."""
    if later is None:
        return whole
    left = Tally(whole.user, whole.job)
    for name in (*COUNTS, "gpu_seconds", "waited_seconds", "unlocked_seconds"):
        if (difference := getattr(whole, name) - getattr(later, name)) > _ROUNDING_SECONDS:
            setattr(left, name, difference)
    if left == Tally(whole.user, whole.job):
        return None
    if left.gpu_seconds and whole.idle_gpu_seconds is not None:
        left.idle_gpu_seconds = max(0.0, min(left.gpu_seconds, whole.idle_gpu_seconds - (later.idle_gpu_seconds or 0)))
    left.runs = left.runs or int(left.gpu_seconds > 0)  # one that went on past the period's end is in both
    return left
