"""Finds the stretches of a log in which only a count and the losses change, and has them taken in bulk."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gputop_lock.autopilot.training.fields import Reading
from gputop_lock.autopilot.training.layouts import SHAPE, Layout, Parser, form_of, learn
from gputop_lock.autopilot.training.lines import has_keyword
from gputop_lock.autopilot.training.marks import Mark

_MAX_SHAPES = 4096
_LONGEST_DULL = 256  # bytes of a line of no interest that is remembered
_FIRST_TRY = 3  # sightings of a shape before it is worth learning; each later try waits four times as long
_OPENING = 32  # lines of a stretch, among which each of its kinds of line has to appear
_SHORTEST = 8  # lines that are worth taking in bulk


class Column(NamedTuple):
    """The lines of one kind in a stretch."""

    place: int  # among the stretch's columns
    reading: Reading  # of an earlier line, which differs from these only in its numbers
    mark: Mark
    counts: list[int]  # of the mark's loop, or else the steps, or else zeros
    steps: list[int]
    losses: list[list[float]]  # the values of each of the reading's losses


class _Track:
    """Gathers a Column."""

    def __init__(self, place: int, line: bytes, frame: Any) -> None:
        self.place, self.first, self.frame = place, line, frame
        self.count = -1
        self.counts: list[int] = []
        self.rows: list[tuple[bytes, ...]] = []


class Stretches:
    def __init__(
        self, parse: Parser, take: Callable[[list[Column], list[int]], bool], table: Callable[[], object]
    ) -> None:
        """`take` gets the columns and each line's column, and may decline. `table` gives the open header, if any."""
        self._parse, self._take, self._table = parse, take, table
        self._header: object = None
        self._layouts: dict[bytes, Layout | None] = {}  # None for a line of no interest
        self._sightings: dict[int, tuple[int, int]] = {}  # by a shape's hash: so far, and at the next try
        self._forms: dict[tuple[Any, ...], int] = {}

    def others(self, lines: list[bytes]) -> Iterator[bytes]:
        """The lines that have to be read in full. Each must be, before the next is asked for."""
        self._follow_table()
        layouts, held, order = self._layouts, list[bytes](), list[int]()
        tracks: dict[int, _Track] = {}
        for line, shape in zip(lines, b"\n".join(lines).translate(SHAPE).split(b"\n"), strict=False):
            layout = layouts.get(shape)
            if layout is None:
                if shape in layouts:
                    continue
            else:
                form, frame_of, count_at, cells, decimals, whole_epoch, names = layout
                if line[decimals] != whole_epoch:
                    count, frame, track = int(line[count_at]) if count_at else 0, frame_of(line), tracks.get(form)
                    if track is None or frame != track.frame or count < track.count:
                        if track or len(held) >= _OPENING:
                            yield from self._release(held, order, tracks)
                        fits = all(line[place] == name for place, name in names)
                        track = tracks.setdefault(form, _Track(len(tracks), line, frame)) if fits else None
                    if track:
                        track.count = count
                        track.counts.append(count)
                        track.rows.append(cells(line))
                        order.append(track.place)
                        held.append(line)
                        continue
            if not (self._header or has_keyword(line)):
                if len(shape) <= _LONGEST_DULL:
                    self._remember(shape, None)
                continue
            yield from self._release(held, order, tracks)
            yield line
            self._follow_table()
            self._sight(line, shape)
        yield from self._release(held, order, tracks)

    def _release(self, held: list[bytes], order: list[int], tracks: dict[int, _Track]) -> Iterator[bytes]:
        """Ends the stretch. The first and the last line of each kind are read in full, and with them all else."""
        if len(held) > _SHORTEST:
            start = order.index(len(tracks) - 1) + 1
            stop = len(order) - 1 - max((order[::-1].index(place) for place in set(order[start:])), default=0)
            yield from held[:start]
            before, within = order[:start], order[start:stop]
            columns = self._columns(tracks, before, within) if len(within) >= _SHORTEST else []
            del held[: stop if columns and self._take(columns, within) else start]
        yield from held
        for gathered in (held, order, tracks):
            gathered.clear()

    def _columns(self, tracks: dict[int, _Track], before: list[int], within: list[int]) -> list[Column]:
        """None at all if a line is not what its shape promised, as when a count has passed its total."""
        columns = []
        for form, track in tracks.items():
            start, length = before.count(track.place), within.count(track.place)
            if not length:
                continue
            parsed = self._parse(track.first)
            if not parsed or self._forms.get(form_of(parsed)) != form:
                return []
            counts = track.counts[start : start + length]
            step_texts, *loss_texts, _ = zip(*track.rows[start : start + length], strict=True)
            steps = list(map(int, step_texts)) if step_texts[0] else counts
            columns.append(Column(track.place, *parsed, counts, steps, [list(map(float, each)) for each in loss_texts]))
        return columns

    def _follow_table(self) -> None:
        if (header := self._table()) != self._header:
            self._header = header
            self._layouts.clear()

    def _sight(self, line: bytes, shape: bytes) -> None:
        if len(self._sightings) >= _MAX_SHAPES:
            self._sightings.clear()
        seen, due = self._sightings.get(hash(shape), (0, _FIRST_TRY))
        self._sightings[hash(shape)] = seen + 1, due if seen + 1 < due else 4 * due
        if seen + 1 == due and len(self._forms) < _MAX_SHAPES:
            layout = learn(line, self._parse, lambda form: self._forms.setdefault(form, len(self._forms)))
            if layout:
                self._remember(shape, layout)

    def _remember(self, shape: bytes, layout: Layout | None) -> None:
        if len(self._layouts) >= _MAX_SHAPES:
            self._layouts.clear()
        self._layouts[shape] = layout
