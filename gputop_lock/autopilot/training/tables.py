"""Reads losses that are named only in a header row: aligned columns, ruled tables and CSV."""

from gputop_lock.autopilot.training.fields import Counter, Loss, Reading
from gputop_lock.autopilot.training.names import role_of
from gputop_lock.autopilot.training.patterns import Pattern, number

_PATIENCE = 2000  # lines without a row, after which the table is over
_MAX_COLUMNS = 64
_RULE = Pattern(r"[|│┃,;\t]")
_LIST = Pattern(r"\[([\w.+-]{0,30}+)(?:, [\w.+-]{1,30}+){0,20}\]")  # a cell of terms stands for its first
_GAP = Pattern(r" {2,}")
_COUNTERS = (
    "global_step",
    "step",
    "steps",
    "iter",
    "iteration",
    "iterations",
    "it",
    "#",
    "batch",
    "epoch",
    "epochs",
    "ep",
)
_COUNT = Pattern(r"(\d{1,15})(?:\.0+|/(\d{1,15}))?")


class Table:
    """The latest header, and the rows under it."""

    def __init__(self) -> None:
        self._layouts: list[list[str]] = []  # the ways in which the header can be cut into columns
        self._ruled = False
        self._patience = 0

    @property
    def open(self) -> bool:
        return self._patience > 0

    @property
    def columns(self) -> object:
        """Equal for tables whose rows are read alike, and None if none is open."""
        return (self._ruled, self._layouts) if self.open else None

    def header(self, line: str) -> None:
        """Opens a table if the line names a counter and a loss as columns."""
        line = _LIST.re.sub("-", line)  # as in the rows, so that both have as many cells
        for ruled, layouts in ((True, [_ruled(line)]), (False, [line.split(), _GAP.re.split(line.strip())])):
            usable = [_without_repeats(names) for names in layouts if _is_header(names)]
            if usable:
                self._layouts, self._ruled, self._patience = usable, ruled, _PATIENCE
                return

    def row(self, line: str) -> Reading | None:
        self._patience -= 1
        bar = "%|" in line or "it/s" in line or "s/it" in line
        line = _LIST.re.sub(lambda cell: cell[1] or "-", line)
        cells = _ruled(line) if self._ruled else line.split()
        for names in self._layouts:
            fits = len(cells) == len(names) or (bar and len(cells) > len(names))
            if fits and (reading := _read_row(dict(zip(names, cells, strict=False)), bar)):
                self._patience = _PATIENCE
                return reading
        return None


def _ruled(line: str) -> list[str]:
    first, *others = (cell.strip(' "') for cell in _RULE.re.split(line))
    return [first.rpartition("  ")[2], *others]  # without a logger's prefix


def _without_repeats(names: list[str]) -> list[str]:
    """Of two columns named "loss", as under a heading "train | valid", only the first keeps its name."""
    return ["" if name in names[:at] else name for at, name in enumerate(names)]


def _is_header(names: list[str]) -> bool:
    return (
        len(names) <= _MAX_COLUMNS
        and any(name in _COUNTERS for name in names)
        and any("loss" in name for name in names)
        and all(number(name) is None for name in names)
    )


def _read_row(row: dict[str, str], bar: bool) -> Reading | None:
    unit = next(name for name in _COUNTERS if name in row)
    count = _COUNT.re.fullmatch(row[unit])
    losses = tuple(
        Loss(name, role, value)
        for name, cell in row.items()
        if "loss" in name and (role := role_of(name)) is not None and (value := number(cell)) is not None
    )
    if not count or not losses:
        return None
    if unit.startswith("ep"):
        return Reading(Counter("epoch", int(count[1])), losses, int(count[1]), bar, epochs=int(count[2] or 0))
    return Reading(Counter(unit, int(count[1]), int(count[2]) if count[2] else None), losses, bar=bar)
