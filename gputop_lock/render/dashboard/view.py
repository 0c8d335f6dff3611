"""What the viewer has chosen to look at, and how keys and the mouse change it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

PaneName = Literal[
    "gpus", "charts", "utilisation", "timeline", "queue", "alerts", "log",
    "help", "hosts", "processes", "facts", "plot", "output", "environment", "tasks",
]  # fmt: skip
PageKind = Literal["main", "hosts", "help", "processes", "history", "job", "batch", "gpu", "process"]

SPANS = {600.0: "10m", 3600.0: "1h", 86400.0: "24h", 604800.0: "7d"}
# The panes that `v` goes through, in their order on the screen. "charts" is memory.
CHARTS: tuple[PaneName, ...] = ("charts", "utilisation", "timeline")
FAR = 10**9
_FIRST_FOCUS: dict[PageKind, PaneName] = {
    "main": "queue",
    "processes": "processes",
    "gpu": "processes",
    "batch": "tasks",
}


class Page(NamedTuple):
    kind: PageKind = "main"
    key: str = ""  # of the job, batch, GPU or process; on a main page, the name of another server

    @property
    def can_filter(self) -> bool:
        return self.kind in ("main", "hosts", "processes", "process", "batch")


class Question(NamedTuple):
    """Asked before anything is changed. It keeps its target, however the rows beneath it move."""

    target: Page
    title: str
    lines: tuple[str, ...]
    choices: Mapping[str, str]  # by key
    option: str = ""  # of `gpulock update`, where its value is to be typed
    typed: str = ""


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


class View(NamedTuple):
    focus: PaneName = "queue"
    cursors: Mapping[PaneName, str] = {}  # keys, so a cursor follows its job up the queue
    tops: Mapping[PaneName, int] = {}
    mine_only: bool = False
    page: Page = Page()
    behind: View | None = None  # what Esc returns to
    host: str = ""  # the other server that is open
    filter: str = ""
    typing: bool = False  # keys go into the filter
    sort: str = "memory"  # a column of the process table
    reverse: bool = False
    question: Question | None = None
    span: float = 600.0  # seconds that the charts cover
    chart: PaneName = "charts"  # a large screen also shows the one before it in CHARTS
    interval: float = 1.0  # seconds between readings
    colour: bool = True
    job_colours: Mapping[str, int] = {}  # see `colours.assign`

    def opened(self, page: Page) -> View:
        """With that page open. Going to one that is already on the way back shortens that way."""
        step: View | None = self
        while step and step.page != page:
            step = step.behind
        if step:
            return self._as_at(step)
        host = page.key if page.kind == "main" else self.host
        return self._as_at(View(_FIRST_FOCUS.get(page.kind, "facts"), page=page, behind=self, host=host))

    def back(self) -> View:
        """Undoes one thing: the filter, then the page, then the scrolling."""
        if self.filter or self.typing:
            return self._replace(filter="", typing=False)
        return self._as_at(self.behind) if self.behind else self._replace(cursors={}, tops={})

    def _as_at(self, other: View) -> View:
        """The other's place, with the choices that hold on every page."""
        kept = ("mine_only", "span", "chart", "sort", "reverse", "interval", "colour", "job_colours")
        return other._replace(typing=False, question=None, **{name: getattr(self, name) for name in kept})

    def matches(self, *texts: object) -> bool:
        said = " ".join(str(text) for text in texts if text is not None).casefold()
        return all(word in said for word in self.filter.casefold().split())

    def zoomed(self) -> View:
        return self._replace(span=next((span for span in SPANS if span > self.span), min(SPANS)))

    @property
    def next_chart(self) -> PaneName:
        return CHARTS[(CHARTS.index(self.chart) + 1) % len(CHARTS)]

    def switched(self) -> View:
        """With the next chart, which takes the focus if a chart had it."""
        return self._replace(chart=self.next_chart, focus=self.next_chart if self.focus in CHARTS else self.focus)

    def sorted_by(self, column: str) -> View:
        """Sorted by that column. Asking for the same one again turns the order round."""
        return self._replace(sort=column, reverse=column == self.sort and not self.reverse)

    def focused(self, panes: Sequence[Placed]) -> Placed | None:
        return next((pane for pane in panes if pane.name == self.focus), panes[0] if panes else None)

    def cycled(self, panes: Sequence[Placed], step: int) -> View:
        current = self.focused(panes)
        return self if current is None else self.focusing(panes[(panes.index(current) + step) % len(panes)])

    def moved(self, pane: Placed, step: int) -> View:
        """With the pane's cursor `step` entries further, or its text scrolled where it has no cursor."""
        if pane.selected is None:
            top = max(0, min(pane.top + step, pane.lines - pane.height))
            follows = pane.name == "output" and top >= pane.lines - pane.height
            return self._replace(tops={**self.tops, pane.name: FAR if follows else top})
        entries = list(dict.fromkeys(pane.order))
        return self.selecting(pane, entries[max(0, min(entries.index(pane.selected) + step, len(entries) - 1))])

    def selecting(self, pane: Placed, key: str) -> View:
        return self._replace(cursors={**self.cursors, pane.name: key}, tops={**self.tops, pane.name: pane.top})

    def clicked(self, pane: Placed, x: int, y: int) -> View:
        key = pane.key_at(x, y)
        return (self if key is None else self.selecting(pane, key)).focusing(pane)

    def focusing(self, pane: Placed) -> View:
        return self._replace(focus=pane.name)


def pane_at(panes: Sequence[Placed], x: int, y: int) -> Placed | None:
    """The pane under the pointer. A heading counts as part of the pane below it."""
    beside = [pane for pane in panes if pane.x <= x < pane.x + pane.width]
    return next((pane for pane in beside if pane.y - 1 <= y < pane.y + pane.height), None)
