"""The tables of a Report, with bars."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gputop_lock.base.text import cut, width
from gputop_lock.base.titles import short_title
from gputop_lock.base.units import format_duration, format_size
from gputop_lock.records.report import Report, Tally, median
from gputop_lock.render.tables import table
from gputop_lock.render.wording import DASH, reading

if TYPE_CHECKING:
    from gputop_lock.monitor.remote.reports import HostReport

_BAR_CELLS, _NARROWEST_BAR, _NARROWEST_TITLE, _NAME_CELLS = 24, 6, 12, 22
_FIGURES = ("GPU-H", "IDLE", "UTIL", "WAITED", "PEAK", "RUNS", "FAILED")
_MORE_FIGURES = ("OUTSIDE", "MEDIAN WAIT", "WORST WAIT")


def hours(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    return "<0.01" if 0 < seconds < 36 else f"{seconds / 3600:,.{2 if 0 < seconds < 3600 else 1}f}"


def percent(share: float | None) -> str:
    """Neither 0% nor 100% comes of rounding."""
    if share is None:
        return DASH
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 0.999999 else f"{share:.0%}"


def duration(seconds: float | None) -> str:
    return DASH if seconds is None else format_duration(seconds)


def _figures(tally: Tally) -> tuple[str, ...]:
    return (
        hours(tally.gpu_seconds),
        hours(tally.idle_gpu_seconds),
        reading(tally.mean_util, "%"),
        format_duration(tally.waited_seconds),
        format_size(tally.peak_mib),
        f"{tally.runs:,}",
        f"{tally.failed:,}",
    )


def _more_figures(tally: Tally) -> tuple[str, ...]:
    return hours(tally.outside_gpu_seconds), duration(median(tally.waits)), duration(tally.worst_wait)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row's figures as one cell, flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def _bar(tally: Tally, longest: float, cells: int) -> str:
    if not tally.gpu_seconds:
        return ""
    length = round(cells * tally.gpu_seconds / longest)
    idle = round(length * (tally.idle_gpu_seconds or 0) / tally.gpu_seconds)
    return "█" * (length - idle) + "░" * idle or "▏"


def user_tables(tallies: Sequence[Tally], logins: Mapping[str, str], columns: int) -> list[list[str]]:
    """One table, or two where it would be too wide."""
    figures, more = (
        _aligned([_FIGURES, *map(_figures, tallies)]),
        _aligned([_MORE_FIGURES, *map(_more_figures, tallies)]),
    )
    users = [logins[each.user] for each in tallies]
    room = columns - max(map(width, ["USER", *users])) - len(figures[0]) - 4
    if room - len(more[0]) - 2 >= 2 * _NARROWEST_BAR:
        figures = [f"{left}  {right}" for left, right in zip(figures, more, strict=True)]
        return [_with_bars(tallies, ["USER"], [[user] for user in users], figures, room - len(more[0]) - 2)]
    second = table(("USER", more[0]), list(zip(users, more[1:], strict=True)))
    return [_with_bars(tallies, ["USER"], [[user] for user in users], figures, room), second]


def job_table(tallies: Sequence[Tally], logins: Mapping[str, str], columns: int) -> list[str]:
    figures, users = _aligned([_FIGURES, *map(_figures, tallies)]), [logins[each.user] for each in tallies]
    room = columns - max(map(width, ["USER", *users])) - len(figures[0]) - 4
    title_room = max(_NARROWEST_TITLE, room - _NARROWEST_BAR - 2)  # commands often differ only near their ends
    titles = [short_title("", each.job or DASH, title_room) for each in tallies]
    room -= max(map(width, ["JOB", *titles])) + 2
    return _with_bars(tallies, ["JOB", "USER"], list(zip(titles, users, strict=True)), figures, room)


def _with_bars(
    tallies: Sequence[Tally], headings: list[str], names: Sequence[Sequence[str]], figures: list[str], room: int
) -> list[str]:
    cells = max(_NARROWEST_BAR, min(_BAR_CELLS, room))
    bars = [_bar(each, tallies[0].gpu_seconds, cells) for each in tallies]
    rows = [(*name, bar, row) for name, bar, row in zip(names, bars, figures[1:], strict=True)]
    return table((*headings, "", figures[0]), rows)


def gpu_table(report: Report, columns: int, *, with_hosts: bool) -> list[str]:
    shares = [(report.share(gpu.held), gpu.busy_share, report.share(gpu.sampled)) for gpu in report.gpus]
    figures = _aligned([("HELD", "BUSY", "SAMPLED"), *([*map(percent, each)] for each in shares)])
    headings = [*["HOST"] * with_hosts, "GPU", "MODEL"]
    names = [
        [
            *[cut(gpu.host, _NAME_CELLS)] * with_hosts,
            gpu.label,
            cut(gpu.name.removeprefix("NVIDIA "), _NAME_CELLS) or DASH,
        ]
        for gpu in report.gpus
    ]
    taken = sum(max(map(width, column)) + 2 for column in zip(headings, *names, strict=True)) + len(figures[0]) + 2
    cells = max(0, min(_BAR_CELLS, columns - taken))
    bars = [("█" * round(cells * held)).ljust(cells, "·") for held, _, _ in shares]
    rows = [(*name, bar, row) for name, bar, row in zip(names, bars, figures[1:], strict=True)]
    return table((*headings, "", figures[0]), rows)


def host_table(hosts: "Sequence[HostReport]") -> list[str]:
    rows: list[Sequence[str]] = [("GPUS", "GPU-H", "HELD", "SAMPLED", *_MORE_FIGURES)]
    reports = [host.report for host in hosts if host.report]
    for report in reports:
        total, count = report.total(), report.gpu_count
        held = report.share(total.gpu_seconds / count) if count else None
        shares = percent(held), percent(report.share(report.sampled_seconds))
        rows.append((str(count or DASH), hours(total.gpu_seconds), *shares, *_more_figures(total)))
    heading, *figures = _aligned(rows)
    names = [cut(report.host, _NAME_CELLS) for report in reports]
    return table(("HOST", heading), list(zip(names, figures, strict=True)))
