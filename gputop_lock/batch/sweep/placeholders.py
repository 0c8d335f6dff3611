"""Puts values in the place of {name}: in a template as they are, in a shell line so that each stays one word."""

import re
import shlex
from collections.abc import Iterator, Mapping

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from gputop_lock.batch.sweep.expressions import Value

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_IN_TEMPLATE = re.compile(rf"(?<!\$)\{{(?P<name>{NAME})\}}")  # ${name} is the shell's
_IN_COMMAND = re.compile(rf"\{{(?P<literal>\{{{NAME}\}})\}}|{_IN_TEMPLATE.pattern}")


def spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def names_in_command(line: str) -> list[str]:
    return [found["name"] for found in _IN_COMMAND.finditer(line) if found["name"]]


def names_in_template(template: str) -> list[str]:
    return _IN_TEMPLATE.findall(template)


def fill_template(template: str, values: Mapping[str, Value]) -> str:
    return _IN_TEMPLATE.sub(lambda found: spelled(values.get(found["name"], found[0])), template)


def fill_command(line: str, values: Mapping[str, Value]) -> str:
    """How a value must be quoted depends on the quotes that its placeholder stands in."""
    plain = _IN_COMMAND.sub(lambda found: "x" * len(found[0]), line)
    root = Parser(Language(tree_sitter_bash.language())).parse(plain.encode()).root_node

    def fill(found: re.Match[str]) -> str:
        if found["literal"]:
            return found["literal"]
        at = len(line[: found.start()].encode())
        return _quoted(spelled(values[found["name"]]), list(_outwards(root.descendant_for_byte_range(at, at + 1))))

    return _IN_COMMAND.sub(fill, line)


def _outwards(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _quoted(value: str, around: list[Node]) -> str:
    word = shlex.quote(value)
    if word == value:
        return value
    for place, node in enumerate(around):
        if node.type in ("command_substitution", "process_substitution"):
            break
        if node.type == "comment":
            word = " ".join(value.split())
        elif node.type in ("raw_string", "ansi_c_string"):
            word = f"'{word}{'$' * (node.type == 'ansi_c_string')}'"
        elif node.type == "string":
            word = re.sub(r'([\\$`"])', r"\\\1", value)
        elif node.type == "heredoc_body":
            marks = [each.text or b"" for each in around[place + 1].children if each.type == "heredoc_start"]
            word = value if re.search(rb"""['"\\]""", b"".join(marks)) else re.sub(r"([\\$`])", r"\\\1", value)
        else:
            continue
        break
    for node in around:
        if node.type == "command_substitution" and (node.text or b"").startswith(b"`"):
            word = re.sub(r"([\\$`])", r"\\\1", word)
    return word
