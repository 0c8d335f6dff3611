"""A Report for programs and spreadsheets. Keys may be added, and never renamed or removed."""

import csv
import io
import re
from typing import Any

from gputop_lock.records.gpu_time import Report, Tally

VERSION = 1
# Where the list separator is a semicolon, a spreadsheet starts a new cell there too, quoted or not.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@＝＋－＠])")


def _rounded(value: float | None, unit: float = 1, places: int = 1) -> float | None:
    return None if value is None else round(value / unit, places)


def _row(tally: Tally) -> dict[str, Any]:
    return {
        "user": tally.user,
        "job": tally.job,
        "gpu_hours": _rounded(tally.gpu_seconds, 3600, 6),
        "idle_gpu_hours": _rounded(tally.idle_gpu_seconds, 3600, 6),
        "mean_util": _rounded(tally.mean_util),
        "waited_seconds": _rounded(tally.waited_seconds),
        "peak_mib": tally.peak_mib,
        **{key: getattr(tally, key) for key in ("runs", "running", "failed", "cancelled", "refused")},
        "unlocked_seconds": _rounded(tally.unlocked_seconds),
    }


def report_json(report: Report) -> dict[str, Any]:
    return {
        "version": VERSION,
        "host": report.host,
        "since": report.since,
        "until": report.until,
        "users": [_row(each) for each in report.users],
        "jobs": [_row(each) for each in report.jobs],
    }


def report_csv(report: Report) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["scope", *_row(Tally(""))])
    for scope, tallies in (("user", report.users), ("job", report.jobs)):
        for tally in tallies:
            cells = (_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in _row(tally).values())
            writer.writerow([scope, *cells])
    return output.getvalue()
