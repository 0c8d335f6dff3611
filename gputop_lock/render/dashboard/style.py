"""The dashboard's colours.

They are mid-tones of the 256-colour table, drawn on the terminal's own background, so one set reads on dark and light.
"""

from typing import NamedTuple

from gputop_lock.model import CRITICAL, WARNING


class CellStyle(NamedTuple):
    colour: int | None = None  # None is the terminal's own
    behind: int | None = None
    bold: bool = False
    dim: bool = False
    reverse: bool = False
    click: str = ""  # what a click on it does: "key NAME", "sort COLUMN" or "span SECONDS"


GREY = 244

PLAIN = CellStyle()
STRONG = CellStyle(bold=True)
MUTED = CellStyle(GREY)
FAINT = CellStyle(GREY, dim=True)
ACCENT = CellStyle(32, bold=True)
GOOD = CellStyle(35)
WARN = CellStyle(172)
BAD = CellStyle(203)
ALARM = CellStyle(203, bold=True)

# Far from each other, and from the grey, green, amber and red above: those say how things stand, these whose they are.
JOB_COLOURS = (33, 37, 135, 142, 161, 110, 130, 206, 174, 28)
# Without colour, jobs that meet on a GPU differ by texture.
JOB_TEXTURES = "█▓▒▚▌"
# Left to itself, a terminal with 16 colours would take grey for some jobs. Those with one texture share a hue.
AMONG_SIXTEEN = dict(zip(JOB_COLOURS, (12, 6, 5, 3, 2, 4, 14, 13, 11, 10), strict=True))
AMONG_SIXTEEN |= {GREY: 8, 32: 12, 35: 2, 172: 3, 203: 9}
UNOWNED_TEXTURE = "░"


def badge(style: CellStyle) -> CellStyle:
    return CellStyle(style.colour, bold=True, reverse=True)


def severity_mark(severity: int) -> tuple[str, CellStyle]:
    """A shape as well as a colour for each level."""
    if severity >= CRITICAL:
        return "◆", ALARM
    return ("▲", WARN) if severity >= WARNING else ("△", MUTED)
