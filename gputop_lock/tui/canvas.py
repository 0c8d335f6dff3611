"""The one widget that shows the dashboard's rows, and sends the terminal only the cells that changed."""

from functools import cached_property

from rich.segment import Segment
from textual.color import Color
from textual.driver import Driver
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gputop_lock.render.dashboard.patches import Patcher
from gputop_lock.render.dashboard.rows import Row, row_width
from gputop_lock.render.dashboard.style import ACCENT, BAD, GOOD, WARN
from gputop_lock.tui.styles import Styles

# A theme sets the text and the colours that say how things stand. Jobs keep their own.
_THEMED = {
    None: "foreground",
    ACCENT.colour: "text-primary",
    GOOD.colour: "text-success",
    WARN.colour: "text-warning",
    BAD.colour: "text-error",
}


class Canvas(Widget):
    """Fills the screen. Its text never passes through markup, so brackets in commands stay brackets."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.terminal: Driver | None = None  # set by the driver, if there is a real terminal
        self._forgotten = False
        self._patcher = Patcher()

    @cached_property
    def _cell_styles(self) -> Styles:
        colour, system, theme = not self.app.no_color, self.app.console.color_system, self.app.current_theme
        if theme.ansi or not colour:
            return Styles(colour, system)
        shades = theme.to_color_system().generate()
        background = Color.parse(shades["background"])
        themed = {number: (background + Color.parse(shades[role])).rich_color for number, role in _THEMED.items()}
        return Styles(colour, system, background.rich_color, themed)

    def restyle(self) -> None:
        vars(self).pop("_cell_styles", None)
        self.refresh()

    def show(self, rows: list[Row]) -> None:
        old, self.rows = self.rows, rows
        if self._forgotten or len(old) != len(rows):
            self._forgotten = False
            self.refresh()
            return
        changed = [y for y, row in enumerate(rows) if row != old[y]]
        if not changed or not self.is_attached:  # a snapshot can arrive while the app closes
            return
        if self.terminal and self._is_uncovered():
            # Textual resends a line from its left edge for any change, which is several times the bytes and the work.
            patches = self._patcher.patches(old, rows, changed)
            self.terminal.write(self._cell_styles.written(patches, row_width(rows[0])))
        else:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def forget(self) -> None:
        """Makes the next `show` a full repaint, for when the terminal no longer holds the last one."""
        self._forgotten = True

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own line cache is passed over: it would not know of the cells that `show` wrote.
        return [self.render_line(y).crop_extend(crop.x, crop.right, None) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        row = self.rows[y] if y < len(self.rows) else []
        return Strip([Segment(text, self._cell_styles[style]) for text, style in row if text])

    def _is_uncovered(self) -> bool:
        """Toasts are the only widgets that are ever inside another on this screen."""
        screen = self.screen
        return self.app.screen is screen and not any(each.children for each in screen.children)
