"""A Report as tables with bars."""

from collections.abc import Mapping, Sequence

from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import plural, width
from gputop_lock.base.titles import short_title
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.records.gpu_time import Report, Tally
from gputop_lock.render.tables import table
from gputop_lock.render.wording import DASH, reading

_MOST_JOBS, _USER_CELLS = 20, 16
_BAR_CELLS, _NARROWEST_BAR, _NARROWEST_TITLE = 24, 6, 12
_FIGURES = ("GPU-H", "IDLE", "UTIL", "WAITED", "PEAK", "RUNS", "FAILED")


def report_text(report: Report, columns: int) -> str:
    span = format_span(round(report.until - report.since))
    if not report.users:
        return f"No job has used gpulock on {report.host} in the last {span}."
    held = sum(each.gpu_seconds for each in report.users)
    head = f"{report.host} · last {span} · {_hours(held)} GPU-hours held"
    if report.gpu_count:
        head += f", {held / report.gpu_count / (report.until - report.since):.0%} of {plural(report.gpu_count, 'GPU')}"
    logins = short_logins(frozenset(each.user for each in (*report.users, *report.jobs)), _USER_CELLS)
    tables = _table(report.users, logins, columns), _table(report.jobs[:_MOST_JOBS], logins, columns)
    return "\n\n".join("\n".join(lines) for lines in ([head], *tables, _notes(report)))


def _hours(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    return "<0.01" if 0 < seconds < 36 else f"{seconds / 3600:,.{2 if 0 < seconds < 3600 else 1}f}"


def _figures(tally: Tally) -> tuple[str, ...]:
    return (
        _hours(tally.gpu_seconds),
        _hours(tally.idle_gpu_seconds),
        reading(tally.mean_util, "%"),
        format_duration(tally.waited_seconds),
        format_size(tally.peak_mib),
        f"{tally.runs:,}",
        f"{tally.failed:,}",
    )


def _bar(tally: Tally, longest: float, cells: int) -> str:
    if not tally.gpu_seconds:
        return ""
    length = round(cells * tally.gpu_seconds / longest)
    idle = round(length * (tally.idle_gpu_seconds or 0) / tally.gpu_seconds)
    return "█" * (length - idle) + "░" * idle or "▏"


def _table(tallies: Sequence[Tally], logins: Mapping[str, str], columns: int) -> list[str]:
    figures = [_FIGURES, *map(_figures, tallies)]
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    heading, *numbers = ("  ".join(map(str.rjust, row, widths)) for row in figures)
    users = [logins[each.user] for each in tallies]
    room = columns - len(heading) - max(map(width, ["USER", *users])) - 4
    names = [[user] for user in users]
    if by_job := tallies[0].job is not None:
        title_room = max(_NARROWEST_TITLE, room - max(_NARROWEST_BAR, min(_BAR_CELLS, room // 3)) - 2)
        titles = [short_title("", each.job or DASH, title_room) for each in tallies]
        names = [[title, user] for title, user in zip(titles, users, strict=True)]
        room -= max(map(width, ["JOB", *titles])) + 2
    cells = max(_NARROWEST_BAR, min(_BAR_CELLS, room))
    bars = [_bar(each, tallies[0].gpu_seconds, cells) for each in tallies]
    rows = [(*name, bar, row) for name, bar, row in zip(names, bars, numbers, strict=True)]
    return table((*["JOB"] * by_job, "USER", "", heading), rows)


def _notes(report: Report) -> list[str]:
    notes = ["█ held  ░ held idle. Jobs that share a GPU have equal parts of its hours."]
    if (more := len(report.jobs) - _MOST_JOBS) > 0:
        notes.append(f"{plural(more, 'smaller job')} not shown: --csv and --json list all.")
    if running := sum(each.running for each in report.users):
        notes.append(f"Still running: {running}.")
    if refused := sum(each.refused for each in report.users):
        notes.append(f"Refused: {plural(refused, 'request')}.")
    unlocked = [
        f"{each.user} {format_duration(each.unlocked_seconds)}" for each in report.users if each.unlocked_seconds
    ]
    return [*notes, f"Ran with the lock off, holding nothing: {', '.join(unlocked)}."] if unlocked else notes
