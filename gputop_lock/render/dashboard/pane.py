"""What every pane hands over, and the frame, cursor and scrolling that they all share."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from gputop_lock.render.dashboard.rows import Row, Span, clip, fit, fold, gap, row_width
from gputop_lock.render.dashboard.style import ACCENT, FAINT, MUTED, STRONG, badge
from gputop_lock.render.dashboard.view import FAR, PaneName, Placed, View

COLUMN_GAP = 2


class Chrome(IntEnum):
    """How a pane is set off. The value is the number of rows that this takes."""

    BARE = 0
    RULE = 1
    BOX = 2

    def inner(self, width: int) -> int:
        """The cells left for content, beside the frame and the cursor's margin."""
        return max(1, width - (4 if self is Chrome.BOX else 2))


class Pane(NamedTuple):
    name: PaneName
    title: str
    length: int
    line: Callable[[int], Row]  # asked only for the lines in view
    keys: Sequence[str] = ()  # one for each line, if the pane has a cursor
    columns: int = 1
    order: Sequence[str] = ()  # every key, where `keys` are only a digest
    note: Sequence[Span] = ()  # at the right of the heading
    captions: Sequence[tuple[int, str]] = ()  # in the heading, each above that cell of the content
    foot: Sequence[Span] = ()  # in the lower edge of a box
    head: Sequence[Span] = ()  # a table's headings: its first line, which stays while the rest scrolls
    inert: bool = False  # only to be looked at: it takes neither the focus nor the mouse

    @property
    def height(self) -> int:
        """The lines that its content fills, once it is spread over its columns."""
        return -(-self.length // self.columns)


# Panes that stand side by side, each with its width, and the lines of content that they get.
PaneRow = tuple[list[tuple[Pane, int]], int]


class Area(NamedTuple):
    x: int
    y: int
    width: int
    lines: int  # of content; the chrome comes on top


def listing(name: PaneName, title: str, rows: Sequence[Row]) -> Pane:
    return Pane(name, title, len(rows), rows.__getitem__)


@lru_cache(maxsize=8)
def remark(name: PaneName, title: str, words: str, width: int) -> Pane:
    """A pane that only says why it has nothing to show."""
    return listing(name, title, [[(line, MUTED)] for line in fold(words, width)])


def column_width(inner: int, columns: int) -> int:
    return (inner - COLUMN_GAP * (columns - 1)) // columns


def frame(pane: Pane, area: Area, chrome: Chrome, view: View, focused: bool) -> tuple[list[Row], Placed]:
    lines = pane.height
    headed = bool(pane.head) and area.lines > 1
    area = area._replace(y=area.y + headed, lines=area.lines - headed)
    top = view.tops.get(pane.name, FAR if pane.name == "output" else 0)
    selected = cursor = None
    if pane.keys:
        selected = view.cursors.get(pane.name)
        selected = selected if selected in pane.keys else pane.keys[0]
        cursor = pane.keys.index(selected)
        last = cursor % lines + pane.keys.count(selected) - 1
        top = min(max(top, last - area.lines + 1), cursor % lines)
    top = max(0, min(top, lines - area.lines))

    inner = chrome.inner(area.width)
    each = column_width(inner, pane.columns)
    edge: Row = [("│", FAINT)] if chrome is Chrome.BOX else []
    tail = gap(inner + 1 - each * pane.columns - COLUMN_GAP * (pane.columns - 1))
    rows = [[*edge, gap(1), *fit([*pane.head], inner), gap(1), *edge]] if headed else []
    for line in range(top, top + area.lines):
        row = [*edge]
        for column in range(pane.columns):
            index = column * lines + line
            if column:
                row.append(gap(COLUMN_GAP - 1))
            row.append(("▸", ACCENT) if focused and index == cursor and line < lines else gap(1))
            row += fit(pane.line(index), each) if line < lines and index < pane.length else [gap(each)]
        rows.append([*row, tail, *edge])

    title = (pane.title, STRONG if not focused else ACCENT if view.colour else badge(STRONG))
    more = _more(top, lines - top - area.lines)
    if chrome is Chrome.BOX:
        heading = _heading(pane, title, pane.note, area.width - 2)
        rows = [
            [("╭", FAINT), *heading, ("╮", FAINT)],
            *rows,
            [("╰", FAINT), *_steady_foot(tuple(pane.foot), tuple(more), area.width - 2), ("╯", FAINT)],
        ]
    elif chrome is Chrome.RULE:
        rows.insert(0, _heading(pane, title, more or pane.note, area.width))
    y = area.y + bool(chrome)
    place = Placed(pane.name, area.x, y, area.width, area.lines, top, lines, pane.keys, pane.columns, selected)
    return rows, place._replace(order=pane.order or pane.keys)


def _more(above: int, below: int) -> Row:
    counts = [f"{arrow}{count}" for arrow, count in (("↑", above), ("↓", below)) if count > 0]
    return [(" ".join(counts) + " more", MUTED)] if counts else []


def _heading(pane: Pane, title: Span, note: Sequence[Span], width: int) -> Row:
    return _steady_heading(title, tuple(pane.captions), tuple(note), width)


@lru_cache(maxsize=32)
def _steady_heading(title: Span, captions: tuple[tuple[int, str], ...], note: tuple[Span, ...], width: int) -> Row:
    return _rule([(0, [title]), *((at, [(caption, MUTED)]) for at, caption in captions)], [*note], width)


@lru_cache(maxsize=32)
def _steady_foot(foot: tuple[Span, ...], more: tuple[Span, ...], width: int) -> Row:
    return _rule([(0, [*foot])], [*more], width)


def _rule(labels: Sequence[tuple[int, Row]], note: Row, width: int) -> Row:
    """A line with labels let into it. One that would touch its neighbour is left out."""
    row: Row = []
    x = 0
    if row_width(note) + row_width(labels[0][1]) + 7 > width:
        note = []
    end = width - (row_width(note) + 3 if note else 0)
    for at, label in labels:
        if not at:
            at, label = 1, clip(label, end - 4)
        size = row_width(label)
        if size and x - 1 <= at and at + size + 2 < end:
            row += [("─" * (at - x), FAINT), gap(at >= x), *label, gap(1)]
            x = at + size + 2
    row.append(("─" * (end - x), FAINT))
    return [*row, gap(1), *note, gap(1), ("─", FAINT)] if note else row
