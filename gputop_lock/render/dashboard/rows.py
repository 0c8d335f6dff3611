"""Rows of styled text, measured in terminal cells."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from operator import itemgetter

from gputop_lock.base import text
from gputop_lock.render.dashboard.style import MUTED, PLAIN, CellStyle

Span = tuple[str, CellStyle]
Row = list[Span]

DOT = (" · ", MUTED)

cells = lru_cache(maxsize=1024)(text.width)
text_of = itemgetter(0)


def row_width(row: Iterable[Span]) -> int:
    return sum(map(cells, map(text_of, row)))


def row_text(row: Iterable[Span]) -> str:
    return "".join(map(text_of, row))


def style_at(row: Row, x: int) -> CellStyle:
    for piece, style in row:
        if (x := x - cells(piece)) < 0:
            return style
    return PLAIN


@cache
def gap(width: int) -> Span:
    return " " * width, PLAIN


def clip(row: Row, width: int) -> Row:
    """The row, ending in an ellipsis if it is wider than `width`."""
    if row_width(row) <= width:
        return row
    kept: Row = []
    for piece, style in row:
        if cells(piece) >= width:
            return [*kept, (text.cut(piece + " ", width), style)]
        kept.append((piece, style))
        width -= cells(piece)
    return kept


def fit(row: Row, width: int) -> Row:
    """The row in exactly `width` cells."""
    spare = width - row_width(row)
    if spare < 0:
        row = clip(row, width)
        spare = width - row_width(row)
    return [*row, gap(spare)] if spare > 0 else row


def spread(left: Row, right: Row, width: int) -> Row:
    """One part at each end. The left one gives way."""
    room = width - row_width(right) - 1
    return [*fit(left, room), gap(1), *right] if right and room > 0 else fit(left, width)


def join(parts: Iterable[Row], between: Span) -> Row:
    row: Row = []
    for part in parts:
        if part:
            row += [between, *part] if row else part
    return row


def first_fitting(choices: Iterable[Row], width: int) -> Row:
    return next((choice for choice in choices if row_width(choice) <= width), [])


def runs(glyphs: Sequence[Span]) -> Row:
    """Single cells, merged wherever neighbours have the same style."""
    row: Row = []
    for glyph, style in glyphs:
        if row and row[-1][1] == style:
            row[-1] = (row[-1][0] + glyph, style)
        else:
            row.append((glyph, style))
    return row


@lru_cache(maxsize=256)
def fold(prose: str, width: int) -> tuple[str, ...]:
    """Sentences, broken between words."""
    return tuple(textwrap.wrap(prose, max(1, width), break_on_hyphens=False))
