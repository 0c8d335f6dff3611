"""A Report on its way from another host, and what can be made of 0.1.0's. Nothing in either is trusted. Pure."""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.procfs import LONGEST_LOGIN
from gputop_lock.base.text import clean
from gputop_lock.monitor.remote.host import other_format
from gputop_lock.monitor.remote.wire import GarbledError, OtherFormatError
from gputop_lock.records.gpu_time import MOST_GPUS
from gputop_lock.records.report import COUNTS, SECONDS, GpuTime, Report, Tally, by_user

FORMAT = 1
# Anywhere in a line, as a login script's last words may lack their newline.
_LINE = re.compile(rb"gpulock-report ([0-9]{1,6}) ([!-~]{1,40}) (.*)")
_OLD_LINE = re.compile(rb'\{"version": 1, "host": .*')
_MOST_USERS, _MOST_JOBS, _MOST_WAITS = 4096, 500_000, 2_000_000
_WHOLES, _TIMES = (*COUNTS, "peak_mib"), (*SECONDS, "idle_gpu_seconds")
_USERS_TIMES = "outside_gpu_seconds", "worst_wait"
_LARGEST, _LONGEST_WAIT = 10**18, 1000 * 2**33  # in milliseconds; they keep arithmetic and formatting from overflowing
_ROUNDING_SECONDS = 0.2  # of the difference between two of 0.1.0's figures


class Received(NamedTuple):
    report: Report
    release: str
    machine: str  # the same for two names of one server


def encode_report(report: Report, release: str, machine: str) -> bytes:
    """Users and jobs go column by column, with times in whole milliseconds: a year has tens of thousands of jobs."""
    users = _columns(report.users) | {"waits": [_milliseconds(each.waits) for each in report.users]}
    users |= {name: _milliseconds(map(attrgetter(name), report.users)) for name in _USERS_TIMES}
    content = report._asdict() | {"users": users, "jobs": _columns(report.jobs)}
    content |= {"gpus": [gpu._asdict() for gpu in report.gpus], "machine": machine}
    return f"gpulock-report {FORMAT} {release} ".encode() + compact(content) + b"\n"


def _columns(tallies: Sequence[Tally]) -> dict[str, list[Any]]:
    plain = {name: list(map(attrgetter(name), tallies)) for name in ("user", "job", *_WHOLES)}
    return plain | {name: _milliseconds(map(attrgetter(name), tallies)) for name in _TIMES}


def _milliseconds(seconds: Iterable[float | None]) -> list[int | None]:
    return [None if each is None else round(1000 * each) for each in seconds]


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
        _users(_table(fields, "users", "user")),
        _jobs(_table(fields, "jobs", "user", "job")),
        [_gpu(row, host) for row in _rows(fields, "gpus", MOST_GPUS)],
        min(fields.number("sampled_seconds") or 0, until - since),
        begin if since < begin < 2**33 else None,
    )
    return Received(report, release, fields.text("machine"))


def _table(fields: Fields, key: str, *needed: str) -> Fields:
    """Raises GarbledError unless the columns are equally long, or one user's figures could go to another."""
    columns = fields.table(key)
    lengths = {len(each) for each in columns.raw.values() if type(each) is list}
    if len(lengths) != 1 or any(type(columns.raw.get(name)) is not list for name in needed):
        raise GarbledError
    return columns


def _rows(fields: Fields, key: str, most: int) -> list[Fields]:
    return [row for row in map(Fields, fields.items(key, most)) if row]


def _jobs(columns: Fields) -> list[Tally]:
    return _tallies(columns, [_text(each, 200) for each in columns.items("job", _MOST_JOBS)], _TIMES)


def _users(columns: Fields) -> list[Tally]:
    users = _tallies(columns, [None] * len(columns.items("user", _MOST_USERS)), (*_TIMES, *_USERS_TIMES))
    for user, waits in zip(users, columns.items("waits", _MOST_USERS), strict=False):
        if type(waits) is list:
            user.waits = [
                each / 1000 for each in waits[:_MOST_WAITS] if type(each) is int and 0 <= each < _LONGEST_WAIT
            ]
    return users


def _tallies(columns: Fields, jobs: Sequence[str | None], times: Sequence[str]) -> list[Tally]:
    """A value that is missing or wrong leaves its field's default."""
    logins = (intern(_text(each, LONGEST_LOGIN) or "?") for each in columns.items("user", len(jobs)))
    tallies = list(map(Tally, logins, jobs))
    for name in (*_WHOLES, *times):
        is_time = name in times
        for tally, value in zip(tallies, columns.items(name, len(jobs)), strict=False):
            if type(value) is int and 0 <= value < _LARGEST:
                setattr(tally, name, value / 1000 if is_time else value)
    return list(map(_consistent, tallies))


def _text(value: object, limit: int) -> str:
    return clean(value, limit) if type(value) is str else ""


def _consistent(tally: Tally) -> Tally:
    if tally.util_seconds > 100 * tally.measured_gpu_seconds:
        tally.util_seconds = 100 * tally.measured_gpu_seconds
    if tally.idle_gpu_seconds and tally.idle_gpu_seconds > tally.gpu_seconds:
        tally.idle_gpu_seconds = tally.gpu_seconds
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
    return Received(Report(host, since, until, 0, by_user(jobs), jobs), "0.1.0", machine)


def _old_jobs(output: bytes) -> tuple[str, list[Tally]]:
    if not (line := _OLD_LINE.search(output)) or not (fields := Fields.parse(line[0])):
        raise GarbledError
    return fields.text("host"), list(map(_old_job, _rows(fields, "jobs", _MOST_JOBS)))


def _old_job(row: Fields) -> Tally:
    tally = Tally(row.text("user", LONGEST_LOGIN) or "?", row.text("job", 200), peak_mib=row.whole("peak_mib"))
    for names, read in ((COUNTS, row.whole), (("waited_seconds", "unlocked_seconds"), row.number)):
        for name in names:
            setattr(tally, name, read(name) or 0)
    tally.gpu_seconds = 3600 * (row.number("gpu_hours") or 0)
    tally.idle_gpu_seconds = (idle := row.number("idle_gpu_hours")) and 3600 * idle
    if (util := row.number("mean_util")) is not None:
        tally.measured_gpu_seconds, tally.util_seconds = tally.gpu_seconds, tally.gpu_seconds * util
    return _consistent(tally)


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
