"""Reads a manifest that is CSV or TSV, with a task's keys as its header."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.batch import values
from gputop_lock.batch.manifest.cells import cell_value
from gputop_lock.batch.manifest.keys import PARSERS, LineError, NumberedFields, task_fields
from gputop_lock.batch.manifest.source import filled_lines
from gputop_lock.batch.values import FieldError
from gputop_lock.errors import UsageError

NO_TEMPLATES = (
    "to run one command for each row, pipe the lines in, as in "
    """`awk -F, 'NR > 1 {print "python train.py --lr", $1}' rows.csv | gpulock batch -`; """
    'for each point of a grid, use `gpulock sweep` with search = "grid"'
)
_NO_CMD = f"the header has no column cmd, for each row's whole command; {NO_TEMPLATES}"
_COLUMN_NAMES = re.compile(r'(?:"?[A-Za-z_][\w.-]*"? *(?:[,;\t] *|$))+')
_DELIMITERS = ",;\t"
_NO_DELIMITER = "\x1f"  # a table of one column leaves commas or semicolons unquoted, by the spreadsheet's language
_NAMED_DELIMITER = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)
_OPTION = re.compile(r" --?[a-z]")  # as in the command `report --columns id,time,mem`
_HEADER_LINES = 100  # that are searched for it
_COMMENT = re.compile(r"#(?![0-9]|[A-Z/0]+[!?]|N/A)")  # neither an id such as #3 nor a formula's error


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(lines: Sequence[str]) -> Header | None:
    """Finds the first row that names the command's column, or two other keys."""
    named = _NAMED_DELIMITER.fullmatch(lines[0])
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        if len(line) > values.MAX_TEXT_BYTES or line.lstrip().startswith("#") or _OPTION.search(line):
            continue
        for delimiter in named[1] if named else _DELIMITERS:
            names = _cells_of(line, delimiter)
            if _names_commands(names) or len({name.lower() for name in names} & PARSERS.keys()) > 1:
                return Header(number, delimiter if len(names) > 1 else _NO_DELIMITER, names)
    return None


def read_table(lines: Sequence[str]) -> NumberedFields:
    if not (header := find_header(lines)):
        number, first = next(iter(filled_lines(lines)), (1, ""))
        if _COLUMN_NAMES.fullmatch(first):
            raise LineError(number, _NO_CMD)
        raise LineError(1, "a table needs a header, such as id,cmd,gpus (for plain commands, add --format list)")
    _check_header(header)
    _check_titles(lines[: header.line - 1], header.delimiter)
    for number, cells in _rows(lines, header):
        # The header comes again in files that were joined with cat.
        if any(cells) and not _COMMENT.match(cells[0]) and cells != header.names:
            try:
                yield number, task_fields(_pairs(header, cells))
            except UsageError as error:
                raise LineError(number, error) from None


def _cells_of(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return []


def _names_commands(names: Sequence[str]) -> bool:
    return any(name.lower() in ("cmd", "command") for name in names)


def _check_header(header: Header) -> None:
    names = [name for name in header.names if name and not name.startswith("#")]
    if not _names_commands(names):
        raise LineError(header.line, _NO_CMD)
    try:
        values.read_keys(((name, name) for name in names), dict.fromkeys(PARSERS, str))
    except FieldError as error:
        raise LineError(header.line, f"{error} (a column whose name starts with # is left out)") from None


def _check_titles(above: Sequence[str], delimiter: str) -> None:
    """Refuses a row above the header that may be a task, since it would never run."""
    for number, line in enumerate(above, 1):
        if not line.lstrip().startswith("#") and sum(map(bool, _cells_of(line, delimiter))) > 1:
            raise LineError(number, "only a title may stand above the header: move this row, or start it with #")


def _rows(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Gives each row below the header with the line that it starts on; a quoted cell may span several."""
    below = (f"{line.rstrip(' ')}\n" for line in lines[header.line :])
    reader = csv.reader(below, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    number = header.line + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        advice = 'a cell that starts with " must end with one, and have each " inside it doubled'
        raise LineError(number, f"not a valid row ({error}): {advice}") from None


def _pairs(header: Header, cells: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if re.match("#[0-9]", cells[0]):
        raise UsageError(f"'{clean(cells[0], 40)}' may be a value or a comment: drop the #, or put a space after it")
    for column, (name, cell) in enumerate(zip_longest(header.names, cells, fillvalue=""), 1):
        if cell and not name:
            advice = f"name the column, or put quotes around a cell that holds {header.delimiter!r}"
            raise UsageError(f"'{clean(cell, 40)}' is in column {column}, which has no header: {advice}")
        if cell and not name.startswith("#"):
            with values.under(name):
                value = cell_value(name.lower(), cell, header.delimiter)
            yield name, value
