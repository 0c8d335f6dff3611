"""Arithmetic on a sweep's values. simpleeval walks the syntax tree, so nothing in a spec is ever run as Python."""

import ast
import math
from collections.abc import Collection, Mapping
from typing import Any

from simpleeval import SimpleEval

from gputop_lock.base import checks
from gputop_lock.base.text import clean
from gputop_lock.batch import values
from gputop_lock.errors import UsageError

Value = bool | int | float | str
_FUNCTIONS = {
    each.__name__: each
    for each in (
        abs,
        float,
        int,
        max,
        min,
        round,
        str,
        math.ceil,
        math.floor,
        math.log,
        math.log2,
        math.log10,
        math.sqrt,
    )
}
_ALLOWED = (ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.Constant, ast.IfExp, ast.Name, ast.UnaryOp)
_MAX_LENGTH = 1000


def scalar(value: Any) -> Value:
    if isinstance(value, str):
        return values.text(value)
    if isinstance(value, int) and abs(value) >= 2**63:
        raise UsageError("is too large a number")
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise checks.wrong(value, "a finite number, text, true or false")


def check_expression(expression: str, known: Collection[str]) -> set[str]:
    """Returns the names that it uses."""
    if len(expression) > _MAX_LENGTH:
        raise UsageError(f"is longer than the limit of {_MAX_LENGTH:,} characters")
    try:
        nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, RecursionError, MemoryError):
        raise checks.wrong(expression, "an expression, such as 'ranks // P'") from None
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        if isinstance(node, ast.expr) and not isinstance(node, _ALLOWED):
            raise UsageError(f"can't use {clean(ast.unparse(node), 60)}: only plain names, arithmetic and if-else")
        if node in called and getattr(node, "id", None) not in _FUNCTIONS:
            raise UsageError(f"unknown function {clean(ast.unparse(node), 60)}; there are {', '.join(_FUNCTIONS)}")
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    if unknown := min(names.difference(known), default=None):
        raise UsageError(f"unknown name {clean(unknown, 60)}; {checks.guess(unknown, known, 'it can use')}")
    return names


def evaluate(expression: str, known: Mapping[str, Value]) -> Value:
    try:
        result = SimpleEval(functions=_FUNCTIONS, names=dict(known)).eval(expression)
    except Exception as error:  # whatever arithmetic can raise
        raise UsageError(clean(f"{expression} fails: {error}", 200)) from None
    return scalar(result)
