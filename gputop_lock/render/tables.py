"""Plain text in columns."""

from collections.abc import Sequence

from gputop_lock.base.text import cut, pad, width

_SHORT_TITLE_CELLS = 14


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Nothing where there are no rows."""
    widths = [max(map(width, column)) for column in zip(headings, *rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in (headings, *rows)] if rows else []


def fitted_table(columns: int | None, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The job's name gives way first, then whichever column is widest."""
    widths = [max(map(width, column)) for column in zip(headings, *rows, strict=True)]
    while columns and sum(widths) + 2 * (len(widths) - 1) > columns and max(widths) > 1:
        job = headings.index("JOB") if "JOB" in headings else None
        widths[job if job is not None and widths[job] > _SHORT_TITLE_CELLS else widths.index(max(widths))] -= 1
    cut_down = [list(map(cut, row, widths)) for row in (headings, *rows)]
    return table(cut_down[0], cut_down[1:])
