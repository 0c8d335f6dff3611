"""Plain text in columns."""

from collections.abc import Sequence

from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import cut, pad, width
from gputop_lock.render.wording import with_short_logins

_SHORT_TITLE_CELLS = 14


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Nothing where there are no rows."""
    widths = [max(map(width, column)) for column in zip(headings, *rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in (headings, *rows)] if rows else []


def fitted_table(
    columns: int | None, logins: frozenset[str], headings: Sequence[str], rows: Sequence[Sequence[str]]
) -> list[str]:
    """The job's name gives way first, then whichever column is widest. The `logins` stay distinct."""
    widths = [max(map(width, column)) for column in zip(headings, *rows, strict=True)]
    while columns and sum(widths) + 2 * (len(widths) - 1) > columns and max(widths) > 1:
        job = headings.index("JOB") if "JOB" in headings else None
        widths[job if job is not None and widths[job] > _SHORT_TITLE_CELLS else widths.index(max(widths))] -= 1
    everyone = logins.union(row[headings.index("USER")] for row in rows) if "USER" in headings else logins

    def fitted(text: str, cells: int, heading: str) -> str:
        if width(text) <= cells:
            return text
        if heading == "USER":
            return short_logins(everyone, cells)[text]
        return with_short_logins(text, logins, cells) if heading in ("STATE", "WHY") else cut(text, cells)

    return table(list(map(cut, headings, widths)), [list(map(fitted, row, widths, headings)) for row in rows])
