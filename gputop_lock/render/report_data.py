"""A Report for programs and spreadsheets. Keys may be added, and never renamed or removed."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from gputop_lock.records.report import GpuTime, Report, Tally, median

if TYPE_CHECKING:
    from gputop_lock.monitor.remote.reports import HostReport

VERSION = 1
# Where the list separator is a semicolon, a spreadsheet starts a new cell there too, quoted or not.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@＝＋－＠])")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# What a spreadsheet would rewrite as a number, a date or a truth value: 1e-4, 007, 3/4, 0:1, mar-1. A short whole
# number, such as a uid, shows as it is.
_VALUE = re.compile(
    r"(?!(?:0|[1-9][0-9]{0,10})$)"
    rf"(?:true|false|(?=.*[0-9])(?:[-+0-9.,:/%$() ]|(?<=[0-9.])e(?=[-+0-9])|{_MONTH}|[ap]m$)+)",
    re.IGNORECASE,
)


def _rounded(value: float | None, unit: float = 1, places: int = 1) -> float | None:
    if not value:  # rounding takes much of a long report's time
        return None if value is None else 0.0
    return round(value / unit, places)


def _hours(seconds: float | None) -> float | None:
    return _rounded(seconds, 3600, 6)


def _share(share: float | None) -> float | None:
    return _rounded(share, places=6)


def _row(tally: Tally) -> dict[str, Any]:
    return {
        "user": tally.user,
        "job": tally.job,
        "gpu_hours": _rounded(tally.gpu_seconds, 3600, 6),
        "idle_gpu_hours": _rounded(tally.idle_gpu_seconds, 3600, 6),
        "mean_util": _rounded(tally.mean_util),
        "waited_seconds": _rounded(tally.waited_seconds),
        "peak_mib": tally.peak_mib,
        "runs": tally.runs,
        "running": tally.running,
        "failed": tally.failed,
        "cancelled": tally.cancelled,
        "refused": tally.refused,
        "unlocked_seconds": _rounded(tally.unlocked_seconds),
    }


def _outside_and_waits(tally: Tally) -> dict[str, Any]:
    return {
        "outside_gpu_hours": _hours(tally.outside_gpu_seconds),
        "median_wait_seconds": _rounded(median(tally.waits)),
        "worst_wait_seconds": _rounded(tally.worst_wait),
    }


def _user_row(tally: Tally) -> dict[str, Any]:
    return _row(tally) | _outside_and_waits(tally)


def _gpu_row(gpu: GpuTime, report: Report) -> dict[str, Any]:
    return {
        "host": gpu.host,
        "gpu": gpu.label,
        "name": gpu.name or None,
        "held_hours": _hours(gpu.held),
        "held_share": _share(report.share(gpu.held)),
        "busy_hours": _hours(gpu.busy if gpu.metered else None),
        "busy_share": _share(gpu.busy_share),
        "sampled_hours": _hours(gpu.sampled),
        "sampled_share": _share(report.share(gpu.sampled)),
    }


def _totals(report: Report) -> dict[str, Any]:
    total = report.total()
    return {
        "gpu_hours": _hours(total.gpu_seconds),
        **_outside_and_waits(total),
        "sampled_share": _share(report.share(report.sampled_seconds)),
        "records_begin": report.records_begin,
    }


def _host_row(host: "HostReport", report: Report) -> dict[str, Any]:
    figures = _totals(host.report) if host.report else dict.fromkeys(_totals(report._replace(users=[])))
    return {
        "name": host.name,
        "state": host.state,
        "cause": host.cause or None,
        "release": host.release or None,
    } | figures


def report_json(report: Report, hosts: "Sequence[HostReport]" = ()) -> dict[str, Any]:
    return {
        "version": VERSION,
        "host": report.host,
        "since": report.since,
        "until": report.until,
        **_totals(report),
        "partial": any(host.state not in ("ok", "duplicate") for host in hosts),
        "hosts": [_host_row(host, report) for host in hosts],
        "gpus": [_gpu_row(gpu, report) for gpu in report.gpus],
        "users": list(map(_user_row, report.users)),
        "jobs": list(map(_row, report.jobs)),
    }


def report_csv(report: Report) -> str:
    users = (["user", *_user_row(each).values()] for each in report.users)
    blanks = [None] * len(_outside_and_waits(Tally("")))
    jobs = (["job", *_row(each).values(), *blanks] for each in report.jobs)
    return _csv(["scope", *_user_row(Tally(""))], chain(users, jobs))


def gpus_csv(report: Report) -> str:
    headings = _gpu_row(GpuTime("", "", "", 0, 0, 0, 0), report)
    return _csv(headings, (_gpu_row(gpu, report).values() for gpu in report.gpus))


def _csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([_as_text(cell) if type(cell) is str else cell for cell in row] for row in rows)
    return output.getvalue()


@lru_cache(maxsize=64)  # users and scopes repeat
def _as_text(cell: str) -> str:
    return f"'{cell}" if _VALUE.fullmatch(cell) else _FORMULA.sub("'", cell)
