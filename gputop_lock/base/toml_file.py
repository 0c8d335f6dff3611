"""Reads TOML that a person wrote, or says what is wrong with it."""

import re
import sys
from typing import Any

from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError

MAX_FILE_BYTES = 1 << 20


def read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return parse_toml(file.read(MAX_FILE_BYTES + 1), path)
    except OSError as error:
        raise UsageError(clean(f"{path}: {error.strerror or error}", 1000)) from None


def parse_toml(content: bytes, path: str) -> dict[str, Any]:
    if not content:
        return {}
    # Imported here, because most runs have no file to read.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = ""
    try:
        if len(content) <= MAX_FILE_BYTES:
            return tomllib.loads(text := content.decode("utf-8-sig"))
        cause = "larger than the limit of 1 MiB"
    except UnicodeDecodeError:
        cause = "not UTF-8 text: save it as UTF-8"
    except (ValueError, RecursionError) as error:
        last = f"at line {len(text.rstrip().splitlines())}, the last"
        cause = f"not valid TOML: {error}".replace("at end of document", last)
        if odd := re.search("[\xa0\u200b‘’“”]|\r(?!\n)", text):
            cause += f"; the file holds the character {odd[0]!a}, which editors put in for a plain one"
        elif "Invalid value" in cause or "Expected newline" in cause:
            cause += '; words, sizes and durations go in quotes, as in min_free = "2g"'
    raise UsageError(clean(f"{path}: {cause}", 1000))
