"""The timeline pane: a line for each GPU with its past, expected and booked use."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from gputop_lock.base.text import cut
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard.clock import clock
from gputop_lock.render.dashboard.outlook import expected_end, limit_at
from gputop_lock.render.dashboard.pane import Chrome, Pane
from gputop_lock.render.dashboard.rows import Row, Span, cells, first_fitting, gap, join
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.stretches import Kind, Stretch, ahead, behind
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, STRONG, WARN, CellStyle
from gputop_lock.render.dashboard.time_scale import Scale, axis, horizon, scale_for
from gputop_lock.scheduling.outside import is_used_outside

# Each kind has a texture of its own, so that they differ without colour too.
_TEXTURES: dict[Kind, str] = {
    "past": "▆",
    "expected": "▒",
    "planned": "░",
    "limit": "╌",
    "unknown": " ?  ",
    "booked": "▞",
    "closed": "╳",
}
_KEY = ("▆", "ran"), ("▒", "expected"), ("░", "queued"), ("╌┤", "limit"), ("?", "unknown"), ("▞", "booked")
_STYLES: dict[Kind, CellStyle] = {"planned": PLAIN, "booked": PLAIN, "closed": WARN}
_IDLE_PAST = 3600  # seconds shown of a machine on which nothing runs
_NOW = ("┃", STRONG)


class Bar(NamedTuple):
    """A Stretch in cells."""

    kind: Kind
    first: int
    after: int
    gpus: tuple[str, ...]
    name: str
    style: CellStyle
    beyond: str = ""  # what is said at the right edge of one that goes on past it


def timeline_pane(scene: Scene, width: int, lines: int, chrome: Chrome) -> Pane:
    snapshot = scene.snapshot
    # Progress moves far more often than anything that is drawn here, so only what follows from it counts.
    holders = [(job.id, job.since, job.gpus, expected_end(job), limit_at(job)) for job in snapshot.running]
    cards = [
        (gpu.label, gpu.drain, gpu.withheld, is_used_outside(gpu, scene.holders[gpu.uuid])) for gpu in scene.usable
    ]
    use = holders, snapshot.waiting, snapshot.bookings, cards, _samples_read(scene)
    inputs = scene.roughly_now, use, scene.roster, width, lines, chrome
    return scene.memo.get("timeline pane", inputs, lambda: _pane(scene, width, lines, chrome))


def _pane(scene: Scene, width: int, lines: int, chrome: Chrome) -> Pane:
    snapshot, view = scene.snapshot, scene.view
    margin, coming = scene.label_width + 1, ahead(scene)
    seconds = view.span if view.span > SPAN_SECONDS else _horizon(coming, scene.roughly_now)
    age = scene.roughly_now - min(
        [job.since for job in snapshot.running if job.since], default=scene.roughly_now - _IDLE_PAST
    )
    scale = scale_for(scene.roughly_now, seconds, age, max(3, width - margin))
    labels = [gpu.label for gpu in scene.usable]

    def past() -> list[Row]:
        stretches = behind(scene, scale.time(0), scale.time(scale.now), scale.step)
        return _drawn([_past_bar(scene, each, scale) for each in stretches], labels, 0, scale.now)

    began = [(job.id, job.since, job.gpus) for job in snapshot.running]
    left = scene.memo.get("past", (scale, labels, began, scene.roster, _samples_read(scene)), past)
    bars = [_coming_bar(scene, each, scale) for each in coming]
    right = _drawn(bars, labels, scale.now + 1, scale.width, left)
    rows = [
        [(label.rjust(margin - 1), STRONG), gap(1), *before, _NOW, *after]
        for label, before, after in zip(labels, left, right, strict=True)
    ]
    key = _key(width - 4 * (chrome is Chrome.BOX))
    if chrome is not Chrome.BOX and lines > len(rows):
        rows = [*rows, key]
    captions = [(margin + at, label) for at, label in axis(scale)]
    return Pane("timeline", "Timeline", len(rows), rows.__getitem__, captions=captions, foot=key)


def _samples_read(scene: Scene) -> object:
    """Recent samples count only once their cell is past, but the long history arrives all at once."""
    return bool(scene.snapshot.history), scene.extras.past


def _horizon(coming: list[Stretch], now: float) -> float | None:
    """Takes in what the viewer wants to see: each expected start and end, and the bookings."""
    starts = [each.start for each in coming if each.kind == "planned"]
    ends = [each.end for each in coming if each.kind in ("planned", "expected") or (each.kind == "limit" and each.job)]
    booked = [at for each in coming if each.kind == "booked" for at in (each.start, each.end)]
    return horizon((at - now for at in (*starts, *ends)), (at - now for at in booked))


@lru_cache(maxsize=4)
def _key(width: int) -> Row:
    entries: list[Row] = [[(glyph, PLAIN), (f" {meaning}", MUTED)] for glyph, meaning in _KEY]
    forms = [join(entries, gap(2)), *(join(entries[first:after], gap(1)) for first, after in ((0, 6), (1, 5), (1, 4)))]
    return first_fitting(forms, width)


def _past_bar(scene: Scene, stretch: Stretch, scale: Scale) -> Bar:
    first = scale.cell(stretch.start)
    return Bar(
        "past", first, max(first + 1, scale.cell(stretch.end)), stretch.gpus, stretch.name, scene.style(stretch.job)
    )


def _coming_bar(scene: Scene, stretch: Stretch, scale: Scale) -> Bar:
    kind, now = stretch.kind, scene.roughly_now
    # A waiter begins in the cell after the one in which the job before it ends.
    first = scale.now + 1 if stretch.start <= now else scale.cell(stretch.start) + 1
    after = max(first, min(scale.width - 1, scale.cell(stretch.end))) + 1 if stretch.end > stretch.start else first + 1
    style = _STYLES.get(kind) or (scene.style(stretch.job) if stretch.job else MUTED)
    beyond = ""
    if first >= scale.width:
        beyond = f"{stretch.name} {'~' * (kind == 'planned')}{clock(stretch.start, now)}" * (kind in _STYLES)
    elif stretch.end < math.inf and scale.cell(stretch.end) >= scale.width:
        beyond = {"limit": "limit ", "booked": "to "}.get(kind, "~") + clock(stretch.end, now)
    return Bar(kind, first, after, stretch.gpus, stretch.name, style, beyond)


def _drawn(bars: list[Bar], labels: list[str], first: int, after: int, left: list[Row] | None = None) -> list[Row]:
    """Those cells of each GPU's line. A name that the part to the `left` ends with is not given again."""
    return [
        _line([bar for bar in bars if label in bar.gpus], first, after, _last_name(left[at]) if left else "")
        for at, label in enumerate(labels)
    ]


def _last_name(row: Row) -> str:
    return row[-2][0].strip(" …") if len(row) > 1 and row[-1][0].startswith(_TEXTURES["past"]) else ""


def _line(bars: list[Bar], first: int, after: int, named: str) -> Row:
    owners: list[Bar | None] = [None] * (after - first)
    for bar in bars:
        start, end = max(first, bar.first) - first, min(after, bar.after) - first
        owners[start:end] = [bar] * (end - start) if end > start else owners[start:end]
    # Of all that lies beyond the edge, the next start matters most.
    outside = [bar for bar in bars if bar.beyond and bar.first >= after] or [bar for bar in owners[-1:] if bar]
    edge = f" {outside[0].beyond} →" if outside and outside[0].beyond else ""
    if cells(edge) > len(owners) * 2 // 3:
        edge = "→"
    row: Row = []
    x = first
    for _, same in groupby(owners[: len(owners) - cells(edge)], lambda bar: bar and (bar.kind, *bar[4:6])):
        run = [*same]
        x += len(run)
        if (owner := run[-1]) is None:
            row.append(gap(len(run)))
        else:
            name = "" if named and owner.name.startswith(named) and owner.first <= first else owner.name
            row += _filled(owner, name, len(run), x == owner.after)
    return [*row, (edge, outside[0].style)] if edge else row


def _filled(bar: Bar, name: str, width: int, whole: bool) -> list[Span]:
    """Its texture, with its name let in where there is room. `whole` is whether its end is in sight."""
    texture = (_TEXTURES[bar.kind] * width)[:width]
    if bar.kind == "limit" and whole:
        texture = texture[:-1] + "┤"
    style = FAINT if bar.kind == "closed" else bar.style._replace(dim=bar.kind == "unknown")
    label = _label(name or "limit" * (bar.kind == "limit"), width - 2, bar.kind == "booked" or name.startswith("#"))
    return (
        [(texture[0], style), (label, bar.style), (texture[1 + cells(label) :], style)] if label else [(texture, style)]
    )


def _label(name: str, room: int, leads: bool) -> str:
    """Where its first word `leads`, as a waiter's place does, that says more than a few letters of the rest."""
    if name and room - 2 >= min(cells(name), 9 if leads else 5):
        return f" {cut(name, room - 2)} "
    first = name.partition(" ")[0] * leads
    return next((form for form in (f" {first} ", first) if first and cells(form) <= room), "")
