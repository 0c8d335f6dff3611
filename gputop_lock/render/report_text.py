"""A Report as text: a summary, tables, and notes on how to read them."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import plural, width
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.records.report import Report, median
from gputop_lock.records.usage_folder import KEPT_DAYS
from gputop_lock.render.report_tables import duration, gpu_table, host_table, hours, job_table, percent, user_tables

if TYPE_CHECKING:
    from gputop_lock.monitor.remote.reports import HostReport

_MOST_JOBS, _USER_CELLS = 20, 16
_WELL_SAMPLED = 0.95


def report_text(report: Report, columns: int, hosts: "Sequence[HostReport]" = (), *, recent: bool = True) -> str:
    """`recent` names the period by its length, as one that ends now."""
    period = f"last {format_span(round(report.until - report.since))}" if recent else _dates(report)
    warnings = _wrapped([*host_notes(hosts), *_reach_notes(report, hosts)], columns)
    if hosts and not any(host.report for host in hosts):
        return "\n".join(warnings)
    where = plural(count, "host") if (count := sum(bool(host.report) for host in hosts)) > 3 else report.host
    where = where.replace(",", ", ")
    if not report.users:
        return "\n".join([f"No job has used gpulock on {where} {'in the' if recent else 'from'} {period}.", *warnings])
    logins = short_logins(frozenset(each.user for each in (*report.users, *report.jobs)), _USER_CELLS)
    parts = (
        [*_summary(report, f"{where} · {period}", columns), *warnings],
        host_table(hosts) if count > 1 else [],
        *user_tables(report.users, logins, columns),
        gpu_table(report, columns, with_hosts=count > 1),
        job_table(report.jobs[:_MOST_JOBS], logins, columns),
        _wrapped(list(_notes(report)), columns),
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def host_notes(hosts: "Sequence[HostReport]") -> list[str]:
    """Which hosts the figures leave out, in whole or in part."""
    missing = [host for host in hosts if host.is_missing]
    notes = [f"{host.name} is missing ({host.state}): {host.cause}" for host in missing]
    notes += (f"{host.name}: {host.cause}" for host in hosts if host.cause and not host.is_missing)
    if missing:
        return [f"This report is partial: it lacks {len(missing)} of {plural(len(hosts), 'host')}.", *notes]
    return ["This report is partial.", *notes] if any(host.state == "old" for host in hosts) else notes


def _wrapped(notes: Sequence[str], columns: int) -> list[str]:
    return [line for note in notes for line in textwrap.wrap(note, max(40, columns), subsequent_indent="  ")]


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def _dates(report: Report) -> str:
    first, last = _moment(report.since), _moment(report.until)
    if first.endswith(" 00:00") and last.endswith(" 00:00") and report.since % 60 == report.until % 60 == 0:
        return f"{first[:10]} to {_moment(report.until - 1)[:10]} inclusive"
    return f"{first} to {last}"


def _summary(report: Report, title: str, columns: int) -> list[str]:
    total = report.total()
    held = f"{hours(total.gpu_seconds)} GPU-hours held"
    if report.gpu_count:
        held += f", {percent(report.share(total.gpu_seconds / report.gpu_count))} of {plural(report.gpu_count, 'GPU')}"
    lines = [f"{title} · {held}"] if width(f"{title} · {held}") <= columns else [title, held]
    if total.outside_gpu_seconds is None:
        lines.append("None of the period was sampled, so use outside the lock is unknown")
    else:
        sampled = percent(report.share(report.sampled_seconds))
        lines.append(
            f"{hours(total.outside_gpu_seconds)} GPU-hours outside the lock · {sampled} of the period was sampled"
        )
    if total.worst_wait is not None:
        user = next(each.user for each in report.users if each.worst_wait == total.worst_wait)
        typical = f"median {duration(median(total.waits))} over {plural(len(total.waits), 'start')}, " * bool(
            total.waits
        )
        lines.append(f"Waits: {typical}worst {duration(total.worst_wait)}" + f" ({user})" * (total.worst_wait >= 1))
    return lines


def _reach_notes(report: Report, hosts: "Sequence[HostReport]") -> Iterator[str]:
    for each in [host.report for host in hosts if host.report] or [report]:
        if each.records_begin:
            yield f"The records of {each.host} begin on {_moment(each.records_begin)[:10]}."
    if report.users and report.since < time.time() - KEPT_DAYS * 86400 and not report.records_begin:
        yield f"Records are kept for {KEPT_DAYS} days, so older use may be missing."


def _notes(report: Report) -> Iterator[str]:
    yield "█ held  ░ held idle. Jobs that share a GPU have equal parts of its hours."
    yield "OUTSIDE is GPU-hours outside the lock. It and BUSY cover only the sampled time."
    if report.gpus and report.share(report.sampled_seconds) < _WELL_SAMPLED:
        yield "Samples are taken while a job or a dashboard runs. `gpulock history --record` fills the gaps."
    if any(each.user == "?" and each.outside_gpu_seconds for each in report.users):
        yield "? stands for processes whose owner could not be seen, as in a container."
    if (more := len(report.jobs) - _MOST_JOBS) > 0:
        yield f"{plural(more, 'smaller job')} not shown: --csv and --json list all."
    if running := sum(each.running for each in report.users):
        yield f"Still running: {running}."
    if refused := sum(each.refused for each in report.users):
        yield f"Refused: {plural(refused, 'request')}."
    if unlocked := [each for each in report.users if each.unlocked_seconds]:
        times = ", ".join(f"{each.user} {format_duration(each.unlocked_seconds)}" for each in unlocked)
        yield f"Ran with the lock off, holding nothing: {times}."
