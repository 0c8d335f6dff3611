"""Turns the dashboard's cell styles into Rich's and escape codes. It does without Textual, for the opening frame."""

from collections.abc import Iterable, Mapping

from rich.color import Color
from rich.console import COLOR_SYSTEMS
from rich.style import Style

from gputop_lock.render.dashboard.patches import Patch
from gputop_lock.render.dashboard.style import AMONG_SIXTEEN, GREY, PLAIN, CellStyle

_UNKNOWN = -2  # the cursor's line
_DOWN = "\x1bD"  # a line feed that the terminal's driver adds no carriage return to
_MOST_BACKSPACES = 5  # more would be longer than naming the place


class Styles(dict[CellStyle, Style]):
    def __init__(
        self,
        colour: bool,
        colour_system: str | None,
        background: Color | None = None,
        themed: Mapping[int | None, Color] | None = None,
    ) -> None:
        """A theme brings its own `background`, and colours in place of some styles' own."""
        self._colour, self._background, self._themed = colour, background, themed or {}
        self._system = COLOR_SYSTEMS.get(colour_system or "standard")
        self._sixteen = (colour_system or "standard") == "standard"
        self._codes: dict[CellStyle, str] = {}

    def __missing__(self, style: CellStyle) -> Style:
        numbers = [AMONG_SIXTEEN.get(each or 0, each) for each in style[:2]] if self._sixteen else style[:2]
        front, back = (Color.from_ansi(each) if self._colour and each is not None else None for each in numbers)
        self[style] = Style(
            color=self._themed.get(style.colour, front),
            bgcolor=back or self._background,
            bold=style.bold or None,
            dim=style.dim or (not self._colour and style.colour == GREY) or None,
            reverse=style.reverse or None,
        )
        return self[style]

    def written(self, pieces: Iterable[Patch], width: int = 0) -> str:
        """What puts each text at its line and column, on a screen of that width."""
        output, current, line, column = [], None, _UNKNOWN, 0
        for y, x, text, style in pieces:
            if x < 0:
                line = _UNKNOWN  # the text may hold wide characters
            elif y == line + 1 and 0 <= column - x <= _MOST_BACKSPACES and column < width:
                output.append("\b" * (column - x) + _DOWN)
                line = y
            elif y != line or x < column:
                output.append(f"\x1b[{y + 1};{x + 1}H")
                line = y
            elif x > column:
                output.append(f"\x1b[{x - column}C")
            if style != current:
                code = self._codes.get(style) or self._code(style)
                output.append(code.replace("[0;", "[") if current == PLAIN and not self._background else code)
                current = style
            output.append(text)
            column = x + len(text)
        return "".join(output) + "\x1b[m"

    def _code(self, style: CellStyle) -> str:
        start = self[style].render("|", color_system=self._system).partition("|")[0]
        return self._codes.setdefault(style, start.replace("[", "[0;") or "\x1b[m")
