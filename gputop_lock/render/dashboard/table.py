"""Rows in columns, of which the least needed give way; and facts beside their labels."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from rich.cells import chop_cells

from gputop_lock.render.dashboard.rows import DOT, Row, cells, clip, fit, fold, gap, join, row_width
from gputop_lock.render.dashboard.style import MUTED, PLAIN

Facts = list[tuple[str, Row | str]]


class Column(NamedTuple):
    name: str
    width: int  # for the last column, the least
    right: bool = False


class Table:
    def __init__(self, columns: Sequence[Column], giving_way: Iterable[str], width: int) -> None:
        self._width = width
        kept = {column.name: column for column in columns}
        for name in giving_way:
            if self._start_of_last([*kept.values()]) + columns[-1].width <= width:
                break
            kept.pop(name, None)
        *first, last = kept.values()
        self.rest = max(1, width - self._start_of_last([*first, last]))
        self.columns = [*first, last._replace(width=self.rest)]

    def _space(self, before: Column, after: Column) -> int:
        """Where room is short, only figures and the words that follow them are kept further apart."""
        return 1 + (self._width >= (70 if before.right and not after.right else 90))

    def _start_of_last(self, columns: Sequence[Column]) -> int:
        return sum(before.width + self._space(before, after) for before, after in pairwise(columns))

    def line(self, parts: Mapping[str, Row]) -> Row:
        def placed(column: Column) -> Row:
            part = clip(parts.get(column.name, []), column.width)
            return [gap(column.width - row_width(part)), *part] if column.right else fit(part, column.width)

        row = placed(self.columns[0])
        for before, after in pairwise(self.columns):
            row = [*row, gap(self._space(before, after)), *placed(after)]
        return row

    def head(self) -> Row:
        return self.line({column.name: [(column.name, MUTED)] for column in self.columns})


def wrapped(text: str, width: int) -> list[str]:
    """All of it, between words where it can, whatever its characters' widths."""
    return [part for line in fold(text, width) for part in (chop_cells(line, width) if cells(line) > width else [line])]


def fact_rows(facts: Facts, width: int) -> list[Row]:
    """Each takes as many lines as it needs. Empty facts are left out."""
    known = [(label, value) for label, value in facts if value]
    margin = max((len(label) for label, _ in known), default=0) + (2 if width >= 48 else 1)
    rows: list[Row] = []
    for label, value in known:
        room = max(2, width - margin)
        lines = [[(line, PLAIN)] for line in wrapped(value, room)] if isinstance(value, str) else _flowed(value, room)
        rows += [[(("" if at else label).ljust(margin), MUTED), *line] for at, line in enumerate(lines)]
    return rows


def _flowed(row: Row, width: int) -> list[Row]:
    """Broken only at the dots between its parts."""
    lines: list[Row] = []
    for part in (list(spans) for is_dot, spans in groupby(row, DOT.__eq__) if not is_dot):
        if lines and row_width([*lines[-1], DOT, *part]) <= width:
            lines[-1] += [DOT, *part]
        else:
            lines.append(part)
    return lines


def dotted(*parts: Row | str) -> Row:
    return join(([(part, PLAIN)] if isinstance(part, str) else part for part in parts if part), DOT)
