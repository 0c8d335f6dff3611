"""What the viewer has chosen to look at, and how keys and the mouse change it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

PaneName = Literal["gpus", "charts", "queue", "alerts", "log", "help"]


class Placed(NamedTuple):
    """Where a pane's content was drawn, and which part of it."""

    name: PaneName
    x: int
    y: int
    width: int
    height: int
    top: int  # the first line shown
    lines: int
    keys: Sequence[str] = ()  # what each line stands for, in a pane with a cursor; column after column
    columns: int = 1
    selected: str | None = None
    order: Sequence[str] = ()  # every key that the cursor can reach, shown or not

    def key_at(self, x: int, y: int) -> str | None:
        line = self.top + y - self.y
        index = (x - self.x) * self.columns // self.width * self.lines + line
        return self.keys[index] if y >= self.y and line < self.lines and index < len(self.keys) else None


@dataclass(frozen=True, slots=True)
class View:
    focus: PaneName = "queue"
    cursors: Mapping[PaneName, str] = field(default_factory=dict)  # keys, so a cursor follows its job up the queue
    tops: Mapping[PaneName, int] = field(default_factory=dict)
    mine_only: bool = False
    help: bool = False
    span: float = 600.0  # seconds that the charts cover
    interval: float = 1.0  # seconds between readings
    colour: bool = True
    job_colours: Mapping[str, int] = field(default_factory=dict)  # see `colours.assign`

    def focused(self, panes: Sequence[Placed]) -> Placed | None:
        return next((pane for pane in panes if pane.name == self.focus), panes[0] if panes else None)

    def cycled(self, panes: Sequence[Placed], step: int) -> View:
        current = self.focused(panes)
        return self if current is None else self.focusing(panes[(panes.index(current) + step) % len(panes)])

    def moved(self, pane: Placed, step: int) -> View:
        """With the pane's cursor `step` entries further, or its text scrolled where it has no cursor."""
        if pane.selected is None:
            top = max(0, min(pane.top + step, pane.lines - pane.height))
            return replace(self, tops={**self.tops, pane.name: top})
        entries = list(dict.fromkeys(pane.order))
        return self.selecting(pane, entries[max(0, min(entries.index(pane.selected) + step, len(entries) - 1))])

    def selecting(self, pane: Placed, key: str) -> View:
        return replace(self, cursors={**self.cursors, pane.name: key}, tops={**self.tops, pane.name: pane.top})

    def clicked(self, pane: Placed, x: int, y: int) -> View:
        key = pane.key_at(x, y)
        return (self if key is None else self.selecting(pane, key)).focusing(pane)

    def focusing(self, pane: Placed) -> View:
        return self if self.help else replace(self, focus=pane.name)


def pane_at(panes: Sequence[Placed], x: int, y: int) -> Placed | None:
    """The pane under the pointer. A heading counts as part of the pane below it."""
    beside = [pane for pane in panes if pane.x <= x < pane.x + pane.width]
    return next((pane for pane in beside if pane.y - 1 <= y < pane.y + pane.height), None)
