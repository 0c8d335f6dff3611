"""Draws the page that the View names, for a terminal of any size."""

from functools import partial
from importlib import import_module
from typing import NamedTuple

from gputop_lock.model import Snapshot
from gputop_lock.render.dashboard.footer import footer, hints
from gputop_lock.render.dashboard.header import header
from gputop_lock.render.dashboard.pages.help import help_page
from gputop_lock.render.dashboard.pane import Area, Chrome, PaneRow, frame
from gputop_lock.render.dashboard.rows import Row, fit, fold, gap, row_text, row_width
from gputop_lock.render.dashboard.scene import Extras, Memo, Scene
from gputop_lock.render.dashboard.style import ACCENT, FAINT, MUTED, PLAIN, STRONG, WARN, badge
from gputop_lock.render.dashboard.view import Placed, Question, View

SMALLEST = (20, 5)
_WIDEST_QUESTION = 72


class Frame(NamedTuple):
    rows: list[Row]  # exactly as many as the screen is high, each exactly as wide as the screen
    panes: list[Placed]


def draw(
    snapshot: Snapshot, view: View, width: int, height: int, memo: Memo | None = None, extras: Extras | None = None
) -> Frame:
    """The whole screen. A `memo` kept between calls makes them cheaper and changes nothing else."""
    if width < SMALLEST[0] or height < SMALLEST[1]:
        return notice("Too small", width, height)
    scene, kind = Scene(snapshot, view, memo or Memo(), extras), view.page.kind
    if kind == "help":
        chrome, pane_rows = help_page(width, height)
    else:  # a page is loaded when it is first shown, so the first frame waits for no other
        page = getattr(import_module(f"gputop_lock.render.dashboard.pages.{kind}"), f"{kind}_page")
        chrome, pane_rows = page(scene, width, height)
    keys = scene.memo.get("footer", (view, snapshot.enabled, width), lambda: footer(view, snapshot.enabled, width))
    drawn = assembled((header(scene, width), keys), chrome, pane_rows, view, scene.memo)
    return drawn._replace(rows=_with_question(drawn.rows, view.question, width)) if view.question else drawn


def assembled(
    bars: tuple[Row, Row], chrome: Chrome, pane_rows: list[PaneRow], view: View, memo: Memo | None = None
) -> Frame:
    """The rows of panes, between a header and a footer."""
    names = [pane.name for panes, _ in pane_rows for pane, _ in panes if not pane.inert]
    focus = view.focus if view.focus in names else next(iter(names), None)
    rows = [bars[0]]
    placed, memo = [], memo or Memo()
    for panes, lines in pane_rows:
        x, y = 0, len(rows)
        rows += [[] for _ in range(lines + chrome)]
        for pane, pane_width in panes:
            inputs = pane, Area(x, y, pane_width, lines), chrome, view, pane.name == focus
            # Only a Pane that the Memo has kept is equal to the last, as its `line` is then the same function.
            drawn, place = memo.get(("frame", pane.name), inputs, partial(frame, *inputs))
            for row, part in zip(rows[y:], drawn, strict=True):
                row += part
            if not pane.inert:
                placed.append(place)
            x += pane_width
    return Frame([*rows, bars[1]], placed)


def notice(words: str, width: int, height: int) -> Frame:
    return Frame([fit([(f" {words}", MUTED)] if y == 0 else [], width) for y in range(height)], [])


def _packed(keys: list[tuple[str, str]], width: int) -> list[Row]:
    """As many to a line as fit."""
    lines: list[list[tuple[str, str]]] = []
    for key in keys:
        if lines and row_width(hints([*lines[-1], key])) <= width:
            lines[-1].append(key)
        else:
            lines.append([key])
    return [*map(hints, lines)]


def _with_question(rows: list[Row], question: Question, width: int) -> list[Row]:
    """Puts a question in a box over the page, which fades. The header stays as it is, for its alarms."""
    inner = min(width, _WIDEST_QUESTION) - 4
    room = len(rows) - 2
    keys = [*((key.replace("enter", "⏎"), does) for key, does in question.choices.items()), ("esc", "leave it")]
    choices = [hints([each]) for each in keys] if 4 < len(keys) < room - 2 else _packed(keys, inner)
    if question.option:
        choices[:0] = [[("› ", ACCENT), (question.typed, STRONG), (" ", badge(PLAIN))], []][: 1 + (room > 8)]
    said: list[Row] = [
        [(line, MUTED if at else PLAIN)] for at, prose in enumerate(question.lines) for line in fold(prose, inner)
    ]
    body = [[(question.title, STRONG)], *[*said, []][: max(0, room - 1 - len(choices))], *choices][:room]
    box = [
        [(f"╭{'─' * (inner + 2)}╮", WARN)],
        *([("│ ", WARN), *fit(line, inner), (" │", WARN)] for line in body),
        [(f"╰{'─' * (inner + 2)}╯", WARN)],
    ]
    faded = [rows[0], *([(row_text(row), FAINT)] for row in rows[1:-1]), [gap(width)]]
    top = (len(rows) - len(box)) // 2
    faded[top : top + len(box)] = [fit([gap((width - inner - 4) // 2), *line], width) for line in box]
    return faded
