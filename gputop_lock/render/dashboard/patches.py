"""The cells to write that turn one frame into the next."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, compress, count
from operator import ne

from gputop_lock.base.text import is_even
from gputop_lock.render.dashboard.rows import Row, Span, cells, row_text, text_of
from gputop_lock.render.dashboard.style import PLAIN, CellStyle

_MOVE_BYTES = 4  # what it takes to move the cursor to the right

Patch = tuple[int, int, str, CellStyle]  # line, column, text and style. At column -1 it follows the one before.


class Patcher:
    """Remembers the columns at which each line's spans begin, since most changes leave them in place."""

    def __init__(self) -> None:
        self._starts: dict[int, tuple[Row, list[int]]] = {}

    def patches(self, old: Sequence[Row], new: Sequence[Row], lines: Iterable[int]) -> list[Patch]:
        """For these lines. They go down the columns of figures, where the cursor has the shortest way."""
        patches: list[Patch] = []
        rewritten: list[Patch] = []
        for y in lines:
            if (changes := self._of_line(y, old[y], new[y])) is None:
                rewritten += [(y, 0, "", PLAIN), *((y, -1, *span) for span in new[y])]
            else:
                patches += changes
        return sorted(patches, key=lambda patch: patch[1] + len(patch[2])) + rewritten

    def _of_line(self, y: int, old: Row, new: Row) -> list[Patch] | None:
        row, starts = self._starts.get(y) or (None, [])
        if row is not old and row != old:
            starts = [0, *accumulate(map(cells, map(text_of, old)))]
        written = _span_by_span(y, old, new, starts) if len(old) == len(new) else None
        if written is not None:
            self._starts[y] = new, starts
            return written
        self._starts.pop(y, None)
        changes = _changes(tuple(old), tuple(new))
        return None if changes is None else [(y, *change) for change in changes]


def _span_by_span(y: int, old: Row, new: Row, starts: list[int]) -> list[Patch] | None:
    """Moves `starts` on to the new row. None where spans have shifted for good, or wide characters have changed."""
    written, first, shift = [], 0, 0
    for at in compress(count(), map(ne, old, new)):
        if not shift:
            first = at
        shift += len(new[at][0]) - len(old[at][0])
        if shift:  # as when a bar has grown, and its track has yet to shrink
            continue
        if (changes := _usual_changes(tuple(old[first : at + 1]), tuple(new[first : at + 1]))) is None:
            return None
        for x, text, style in changes:
            written.append((y, starts[first] + x, text, style))
        while first < at:
            starts[first + 1] = starts[first] + len(new[first][0])
            first += 1
    return None if shift else written


def _changes(old: tuple[Span, ...], new: tuple[Span, ...]) -> list[tuple[int, str, CellStyle]] | None:
    """The cells that differ, and those between them that cost less than a move. None if any may be wide."""
    before, after = row_text(old), row_text(new)
    if not is_even(before + after):
        return None
    old_styles, styles = _styles(old), _styles(new)
    differing = map(ne, before, after)
    if old_styles != styles:
        differing = map(ne, zip(before, old_styles, strict=False), zip(after, styles, strict=False))
    found: list[tuple[int, str, CellStyle]] = []
    first = end = 0
    for x in compress(count(), differing):
        if end and (len(after[end:x].encode()) > _MOVE_BYTES or styles[end : x + 1] != [styles[first]] * (x + 1 - end)):
            found.append((first, after[first:end], styles[first]))
            end = 0
        first, end = first if end else x, x + 1
    return [*found, (first, after[first:end], styles[first])] if end else found


_usual_changes = lru_cache(maxsize=512)(_changes)  # readings and clocks go through the same few values


def _styles(spans: tuple[Span, ...]) -> list[CellStyle]:
    """Of each cell."""
    styles: list[CellStyle] = []
    for text, style in spans:
        styles += [style] * len(text)
    return styles
