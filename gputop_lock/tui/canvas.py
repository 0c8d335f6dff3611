"""The one widget that shows the dashboard's rows, and sends the terminal only the cells that changed."""

from functools import lru_cache

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gputop_lock.render.dashboard.changes import patches
from gputop_lock.render.dashboard.ink import GREY, Ink
from gputop_lock.render.dashboard.rows import Row


@lru_cache(maxsize=512)
def _style(ink: Ink, colour: bool) -> Style:
    front, back = (Color.from_ansi(each) if colour and each is not None else None for each in (ink.colour, ink.behind))
    dim = ink.dim or (not colour and ink.colour == GREY)
    return Style(color=front, bgcolor=back, bold=ink.bold or None, dim=dim or None, reverse=ink.reverse or None)


class Canvas(Widget):
    """Fills the screen. Its text never passes through markup, so brackets in commands stay brackets."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []

    def show(self, rows: list[Row]) -> None:
        old, self.rows = self.rows, rows
        if len(old) != len(rows):
            self.refresh()
            return
        changed = [y for y, row in enumerate(rows) if row != old[y]]
        if not changed:
            return
        if self._is_uncovered():
            self._write([(y, old[y], rows[y]) for y in changed])
        else:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def forget(self) -> None:
        """Makes the next `show` a full repaint, for when the terminal no longer holds the last one."""
        self.rows = []

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own line cache is passed over: it would not know of the cells that `_write` changed.
        return [self.render_line(y).crop_extend(crop.x, crop.right, None) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        row = self.rows[y] if y < len(self.rows) else []
        return Strip([Segment(text, _style(ink, not self.app.no_color)) for text, ink in row if text])

    def _is_uncovered(self) -> bool:
        return self.app.screen is self.screen and not self.app.is_headless and not self.screen.query("Toast")

    def _write(self, changes: list[tuple[int, Row, Row]]) -> None:
        """Textual resends a line from its left edge for any change, which is several times the bytes and the work."""
        console, colour = self.app.console, not self.app.no_color
        output = [
            (f"\x1b[{y + 1};{x + 1}H" if x >= 0 else "") + Strip([Segment(text, _style(ink, colour))]).render(console)
            for y, old, new in changes
            for x, text, ink in patches(old, new)
        ]
        if driver := self.app._driver:
            driver.write("".join(output))
