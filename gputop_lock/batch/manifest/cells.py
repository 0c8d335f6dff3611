"""Turns the text of a table's cell into the value that a JSON manifest would have."""

import re
import shlex
from typing import Any

from gputop_lock.base import checks
from gputop_lock.base.text import clean
from gputop_lock.batch.manifest.json_lines import decode
from gputop_lock.batch.manifest.keys import Pairs, require_plain_command, without_quoted
from gputop_lock.errors import UsageError

_FORMULA_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")
_JSON_LIST = re.compile(r'\[(?:"|\s*\]|\d[\d,\s]*\]$)')
_THOUSANDS_OR_FRACTION = re.compile(r"([1-9][0-9]{0,2})([.,])([0-9]{3})(?![0-9.,])(.*)")
_FLAGS = {"yes": True, "y": True, "1": True, "no": False, "n": False, "0": False}


def cell_value(key: str, cell: str, delimiter: str) -> Any:
    if _FORMULA_ERROR.fullmatch(cell):
        raise UsageError(f"{cell} is the error of a spreadsheet's formula")
    if key in ("cmd", "needs", "after") and _JSON_LIST.match(cell):
        return decode(cell)
    if key == "cmd":
        require_plain_command(cell)
    if key in ("needs", "after"):
        return [name for part in re.split(r"[,;\n]", cell) if (name := part.strip())]
    if key == "gpus" and "," in cell:
        raise UsageError(f"'{clean(cell, 40)}' is ambiguous: write how many GPUs the task needs, not which")
    if key in ("mem", "time"):
        return _with_decimal_point(cell, delimiter)
    if key == "env":
        return decode(cell) if cell.startswith("{") else _variables(cell)
    return _FLAGS.get(cell.lower(), cell) if key == "share" else cell


def _with_decimal_point(cell: str, delimiter: str) -> str:
    if found := _THOUSANDS_OR_FRACTION.fullmatch(cell):
        whole, mark, digits, unit = found.groups()
        # Where commas part the cells, the spreadsheet's language has a decimal point.
        if mark == "," or delimiter != ",":
            advice = f"write {whole}{digits}{unit}, or {whole}.{digits}0{unit} for the fraction"
            raise UsageError(clean(f"'{cell}' is ambiguous: {advice}", 200))
    return re.sub(r"^([0-9]+),([0-9]+)(?![0-9.,])", r"\1.\2", cell)


def _variables(cell: str) -> Pairs:
    """Reads NAME=VALUE words, quoted as in a shell."""
    try:
        words = shlex.split(cell)
    except ValueError:
        words = [""]
    if not all("=" in word for word in words) or re.search(r"[,;]\s*\w+=", without_quoted(cell)):
        raise checks.wrong(cell, "variables with spaces between them, such as SEED=3 NOTE='a b'")
    return Pairs(word.partition("=")[::2] for word in words)
