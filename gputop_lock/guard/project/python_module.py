"""One Python file, parsed and sorted into what it imports, what it defines, and what it does when loaded."""

import ast
import warnings
from collections.abc import Iterable
from typing import NamedTuple

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Import(NamedTuple):
    parts: tuple[str, ...]
    level: int = 0  # the dots in front of a relative one


class Module:
    def __init__(self, path: str, text: str) -> None:
        """Raises SyntaxError for whatever this Python can't parse."""
        self.path, self.text = path, text
        self.imports: dict[str, list[Import]] = {}  # by the name that they bind; * for those that bind all
        self.definitions: dict[str, list[ast.stmt]] = {}
        self.when_loaded: list[ast.stmt] = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.body = ast.parse(text).body
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError from error
        self._sort(self.body)

    def note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            parts = tuple(alias.name.split("."))
            if isinstance(node, ast.ImportFrom):
                package = tuple(node.module.split(".")) if node.module else ()
                found = Import(package if alias.name == "*" else package + parts, node.level)
            else:
                found = Import(parts if alias.asname else parts[:1])
            if found not in (known := self.imports.setdefault(alias.asname or parts[0], [])):
                known.append(found)

    def full_name(self, node: ast.AST) -> str:
        """The dotted name with its import spelled out: `pl.Trainer` is lightning.pytorch.Trainer."""
        parts = name_of(node)
        if parts and (imports := self.imports.get(parts[0])) and not imports[0].level:
            return ".".join((*imports[0].parts, *parts[1:]))
        return ".".join(parts)

    def _sort(self, statements: Iterable[ast.stmt]) -> None:
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.note_import(node)
            elif isinstance(node, DEFINITIONS):
                self.definitions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and (assigned := assigned_names(node)):
                for name in assigned:
                    self.definitions.setdefault(name, []).append(node)
            elif isinstance(node, ast.If):
                self._sort([] if is_main_guard(node) else [*node.body, *node.orelse])
            elif isinstance(node, ast.Try):
                self._sort([*node.body, *(each for handler in node.handlers for each in handler.body), *node.orelse])
            else:
                self.when_loaded.append(node)


def name_of(node: ast.AST) -> tuple[str, ...]:
    """The parts of `a.b.c`; empty for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return (node.id, *reversed(parts)) if isinstance(node, ast.Name) else ()


def targets_of(node: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]


def assigned_names(node: ast.Assign | ast.AnnAssign) -> list[str]:
    return [target.id for target in targets_of(node) if isinstance(target, ast.Name)]


def is_main_guard(node: ast.If) -> bool:
    return isinstance(node.test, ast.Compare) and name_of(node.test.left) == ("__name__",)


def text_in(node: ast.AST | None) -> str | None:
    """A string's value, with {} for each part that is filled in when it runs."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else None
    if isinstance(node, ast.JoinedStr):
        return "".join(text_in(part) or "{}" for part in node.values)
    if isinstance(node, ast.BinOp) and (left := text_in(node.left)) is not None:
        return left + (text_in(node.right) or "{}") if isinstance(node.op, ast.Add) else left
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        return text_in(node.func.value)
    return None


def last_name(node: ast.expr) -> str:
    """The `c` of `a.b.c` or of `a["c"]`."""
    return text_in(node.slice) or "" if isinstance(node, ast.Subscript) else "".join(name_of(node)[-1:])
