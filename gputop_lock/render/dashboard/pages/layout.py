"""Stacks the panes of a page of details, and shares the height among them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_lock.base.text import plural
from gputop_lock.model import Alert
from gputop_lock.render.dashboard.alerts import alerts_pane, as_addressed, full_length
from gputop_lock.render.dashboard.pane import Chrome, Pane, PaneRow, listing
from gputop_lock.render.dashboard.rows import Row
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED, PLAIN
from gputop_lock.render.dashboard.table import wrapped


class Part(NamedTuple):
    make: Callable[[int], Pane]  # is given its lines
    width: int
    wants: tuple[int, int, int]  # lines without which it is left out, with which it does, and that it could fill
    filler: bool = False  # gets only what the others have no use for


def chrome_for(width: int, height: int) -> Chrome:
    return Chrome.BOX if width >= 72 and height >= 31 else Chrome.RULE


def halves(width: int) -> tuple[int, int] | None:
    """The widths of two panes side by side, where there is room for that."""
    return (width - width // 2, width // 2) if width >= 78 else None


def ready(pane: Pane, width: int, enough: int) -> Part:
    """A pane whose lines don't depend on its height."""
    lines = max(1, pane.height) + bool(pane.head)
    return Part(lambda _: pane, width, (min(lines, 2), min(lines, enough), lines))


def warnings(scene: Scene, alerts: list[Alert], chrome: Chrome, width: int) -> list[Part]:
    alerts, inner = as_addressed(scene, alerts), chrome.inner(width)
    full = full_length(alerts, inner)
    wants = 1, min(full, max(4, len(alerts))), full
    return [Part(lambda lines: alerts_pane(scene, alerts, inner, lines), width, wants)] if alerts else []


def output_part(scene: Scene, chrome: Chrome, width: int, title: str) -> list[Part]:
    if not (details := scene.extras.details) or (output := details.output) is None:
        return []
    inner = max(2, chrome.inner(width))

    def rows() -> list[Row]:
        return [[(part, PLAIN)] for line in output for part in wrapped(line, inner) or [""]]

    shown = scene.memo.get("output", (output, inner), rows) or [[("Nothing yet", MUTED)]]
    pane = listing("output", title, shown)._replace(note=[(f"last {plural(len(output), 'line')}", MUTED)])
    return [Part(lambda _: pane, width, (1, 5, 5))]


def stacked(rows: Sequence[Sequence[Part]], chrome: Chrome, height: int, stretch: int = -1) -> list[PaneRow]:
    """Each of `rows` stands side by side. What is left over goes to the row at `stretch`, or else to the last."""
    lines = [0] * len(rows)
    for level in range(3):
        for at, parts in enumerate(rows):
            wanted = max((part.wants[level] for part in parts if level == 2 or not part.filler), default=0)
            frame = 0 if lines[at] else int(chrome)
            granted = min(wanted, lines[at] + height - frame)
            if granted > lines[at] and (lines[at] or granted >= parts[0].wants[0] or not any(lines)):
                height -= granted - lines[at] + frame
                lines[at] = granted
    shown = [at for at, count in enumerate(lines) if count]
    lines[stretch if lines[stretch] else shown[-1]] += height
    return [([(part.make(lines[at]), part.width) for part in rows[at]], lines[at]) for at in shown]
