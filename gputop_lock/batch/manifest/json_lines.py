"""Reads a manifest that has one JSON object on each line."""

import json
from collections.abc import Sequence
from typing import Any

from gputop_lock.batch.manifest.keys import LineError, NumberedFields, Pairs, task_fields
from gputop_lock.batch.manifest.source import filled_lines
from gputop_lock.errors import UsageError

_HINT = "; a JSON manifest has one whole object on each line (for plain commands, add --format list)"
_decode = json.JSONDecoder(object_pairs_hook=Pairs).decode


def read_json_lines(lines: Sequence[str]) -> NumberedFields:
    for number, line in filled_lines(lines):
        try:
            if not isinstance(pairs := decode(line, _HINT), Pairs):
                raise UsageError(f"not a JSON object{_HINT}")
            yield number, task_fields(pairs)
        except UsageError as error:
            raise LineError(number, error) from None


def decode(text: str, hint: str = "") -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"not valid JSON at column {error.colno}: {error.msg}{hint}") from None
    except (ValueError, RecursionError):
        raise UsageError("not valid JSON: a number is too long, or brackets are nested too deeply") from None
