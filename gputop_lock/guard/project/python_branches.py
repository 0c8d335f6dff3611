"""Finds the branches of a Python program that its command line rules out. Pure."""

import ast
import copy
import re
from collections.abc import Sequence

from gputop_lock.guard.project.python_module import Module, last_name, name_of, text_in

_GPU_SWITCH = re.compile(r"(?:use_?|with_|enable_)?(?:cuda|gpu|accel)")
_DECLARED_SWITCH = r"""["'](--?(?:use.?|with.|enable.)?(?:cuda|gpu|accel))["'][^()]{0,300}store_true"""
_VERB_OPTION = "--?(?:mode|stage|phase|action|command|task)"
_BRANCH_ON_WORD = r"""\b(?:el)?if ([\w.\[\]]{1,60}) ?== ?["']([\w-]{2,40})["'] ?:"""


class Branches:
    """Knows the switches such as --cuda that the line leaves out, and the verb that it gives."""

    def __init__(self, module: Module, args: Sequence[str]) -> None:
        self.off: set[str] = set()
        self._values: dict[str, list[ast.expr]] = {}
        compared = re.findall(_BRANCH_ON_WORD, module.text)
        verbs = [word for at, word in enumerate(args) if not at or re.fullmatch(_VERB_OPTION, args[at - 1])]
        verbs += [
            word for option, _, word in (arg.partition("=") for arg in args) if re.fullmatch(_VERB_OPTION, option)
        ]
        chosen = {name for name, word in compared if word in verbs}
        self.other_verbs = {(name, word) for name, word in compared if name in chosen and word not in (*args, *verbs)}
        if set(re.findall(_DECLARED_SWITCH, module.text)) <= set(args):
            return
        for node in (inner for statement in module.body for inner in ast.walk(statement)):
            if isinstance(node, ast.Assign):
                self._values.setdefault(last_name(node.targets[0]), []).append(node.value)
            elif isinstance(node, ast.Call) and last_name(node.func) == "add_argument":
                self._note_option(node, args)
            elif isinstance(node, ast.keyword) and _GPU_SWITCH.fullmatch(node.arg or ""):
                self._values.setdefault(node.arg or "", []).append(node.value)  # as in set_defaults(cuda=True)

    def _note_option(self, call: ast.Call, args: Sequence[str]) -> None:
        spellings = [text for each in call.args if (text := text_in(each))]
        keywords = {each.arg: ast.unparse(each.value) for each in call.keywords}
        name = max(spellings, key=len, default="").lstrip("-").replace("-", "_")
        is_off = keywords.get("action") == "'store_true'" and keywords.get("default", "False") == "False"
        may_be_given = any(arg in spellings or not arg.isprintable() for arg in args)  # a variable may hold it
        if is_off and _GPU_SWITCH.fullmatch(name) and "dest" not in keywords and not may_be_given:
            self.off.add(name)

    def rule_out(self, test: ast.expr, depth: int = 0) -> bool:
        """Whether the condition is sure to be false."""
        if self.other_verbs and isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
            return (ast.unparse(test.left), text_in(test.comparators[0])) in self.other_verbs
        if not self.off or depth > 4:
            return False
        if isinstance(test, ast.BoolOp):
            sure = any if isinstance(test.op, ast.And) else all
            return sure(self.rule_out(each, depth) for each in test.values)
        if not (parts := name_of(test)):
            return False
        values = self._values.get(parts[-1], [])
        if len(parts) > 1 and parts[-1] in self.off:
            return all(self.off & {last_name(each) for each in _conjuncts(value)} for value in values)
        return len(parts) == 1 and bool(values) and all(self.rule_out(value, depth + 1) for value in values)

    def settled(self, node: ast.AST) -> ast.AST:
        """The node without the side of a choice that a switch rules out."""
        if not self.off or not isinstance(node, ast.Assign | ast.Call):
            return node
        node = copy.copy(node)
        if isinstance(node, ast.Assign):
            node.value = self._taken(node.value)
        else:
            node.args = list(map(self._taken, node.args))
        return node

    def _taken(self, value: ast.expr) -> ast.expr:
        return value.orelse if isinstance(value, ast.IfExp) and self.rule_out(value.test) else value


def _conjuncts(value: ast.expr) -> list[ast.expr]:
    return value.values if isinstance(value, ast.BoolOp) and isinstance(value.op, ast.And) else [value]
