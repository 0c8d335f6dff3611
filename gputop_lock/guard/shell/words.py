"""Shell words without their quotes, and back. What the shell has yet to expand is kept between private marks."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

# A variable of the shell that runs the line, whose value gpulock can be handed too; and any other expansion.
_VARIABLE, _OPAQUE, _END = "\ue000", "\ue001", "\ue002"
UNKNOWN = _OPAQUE + _END
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "process_substitution", "arithmetic_expansion"}
_NAMED = rb"(\s*)\$\{?([A-Za-z_]\w*|[1-9@])(\}?|:?[-=].*|\[@\]\})"
_COMPOSITE = {"concatenation", "command_name", "variable_assignment", "string"}


class Word(NamedTuple):
    text: str
    start: int
    end: int


def encode(text: str) -> bytes:
    return text.encode(errors="replace")


def decode(source: bytes) -> str:
    return source.decode(errors="replace")


def read_word(node: Node, source: bytes, nested: bool) -> Word:
    return Word(_unquote(node, source, nested, False), node.start_byte, node.end_byte)


def _unquote(node: Node, source: bytes, nested: bool, in_quotes: bool) -> str:
    kind, start, end = node.type, node.start_byte, node.end_byte
    if kind in _EXPANSIONS:
        named = re.fullmatch(_NAMED, source[start : min(end, start + 100)])
        if not named:
            return UNKNOWN
        plain = not nested and named[3] in (b"", b"}") and decode(named[2]).isidentifier()
        return decode(named[1]) + (_VARIABLE if plain else _OPAQUE) + decode(named[2]) + _END
    if kind in _COMPOSITE:
        pieces, done = [], start
        for child in node.children:
            pieces.append(decode(source[done : child.start_byte]))  # line breaks in a string belong to no child
            if child.type == '"':
                pieces.append(decode(source[child.start_byte : child.end_byte - 1]))
            else:
                pieces.append(_unquote(child, source, nested, kind == "string"))
            done = child.end_byte
        return "".join(pieces)
    text = decode(source[start:end])
    if kind == "raw_string":
        return text[1:-1]
    if kind == "ansi_c_string":
        return re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text[2:-1])
    if "\\" not in text:
        return text
    return re.sub(r'\\(?:\n|([$`"\\]))' if in_quotes else r"\\(?:\n|(.))", r"\1", text)


def is_literal(text: str) -> bool:
    return _END not in text


def variable_name(text: str) -> str | None:
    """The name, if the text is nothing but one variable."""
    if text[:1] in (_VARIABLE, _OPAQUE) and text.endswith(_END) and (text[1:-1].isidentifier() or text[1:-1] == "@"):
        return text[1:-1]
    return None


def expand(text: str, values: dict[str, str]) -> str:
    """The text with the first few variables that have a known value filled in."""
    return re.sub(f"[{_VARIABLE}{_OPAQUE}](\\w+){_END}", lambda found: values.get(found[1], found[0]), text, count=10)


def can_requote(text: str) -> bool:
    return _OPAQUE not in text


def requote(text: str) -> str:
    """One shell word that expands to the text, variables included."""
    import shlex

    pieces = re.split(f"{_VARIABLE}(\\w+){_END}", text)
    quoted = (f'"${piece}"' if at % 2 else shlex.quote(piece) for at, piece in enumerate(pieces) if piece)
    return "".join(quoted) or "''"


def shown(text: str) -> str:
    """The text for a person to read."""
    return text.replace(_VARIABLE, "$").replace(_OPAQUE, "$").replace(_END, "")


def assignment(text: str) -> tuple[str, str] | None:
    name, equals, value = text.partition("=")
    return (name.removesuffix("+"), value) if equals and name.removesuffix("+").isidentifier() else None


def program_name(text: str) -> str:
    return text.rpartition("/")[2].lower()
