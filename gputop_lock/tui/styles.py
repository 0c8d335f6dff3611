"""Turns the dashboard's inks into styles and escape codes. It does without Textual, for the opening frame."""

from collections.abc import Iterable, Mapping

from rich.color import Color
from rich.console import COLOR_SYSTEMS
from rich.style import Style

from gputop_lock.render.dashboard.ink import GREY, Ink


class Styles(dict[Ink, Style]):
    def __init__(
        self,
        colour: bool,
        colour_system: str | None,
        paper: Color | None = None,
        themed: Mapping[int | None, Color] | None = None,
    ) -> None:
        """A theme brings its own `paper`, and colours in place of some inks'."""
        self._colour, self._paper, self._themed = colour, paper, themed or {}
        self._system = COLOR_SYSTEMS.get(colour_system or "standard")
        self._codes: dict[Ink, str] = {}

    def __missing__(self, ink: Ink) -> Style:
        front, back = (Color.from_ansi(each) if self._colour and each is not None else None for each in ink[:2])
        self[ink] = Style(
            color=self._themed.get(ink.colour, front),
            bgcolor=back or self._paper,
            bold=ink.bold or None,
            dim=ink.dim or (not self._colour and ink.colour == GREY) or None,
            reverse=ink.reverse or None,
        )
        return self[ink]

    def written(self, pieces: Iterable[tuple[int, int, str, Ink]]) -> str:
        """What puts each text at its line and column. At column -1 it follows the one before."""
        output, current = [], None
        for y, x, text, ink in pieces:
            if x >= 0:
                output.append(f"\x1b[{y + 1};{x + 1}H")
            if ink != current:
                output.append(self._codes.get(current := ink) or self._code(ink))
            output.append(text)
        return "".join(output) + "\x1b[m"

    def _code(self, ink: Ink) -> str:
        start = self[ink].render("|", color_system=self._system).partition("|")[0]
        return self._codes.setdefault(ink, start.replace("[", "[0;") or "\x1b[m")
