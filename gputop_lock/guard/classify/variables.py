"""What a line's own assignments say about its variables, as far as that is certain."""

import re
from collections import Counter
from functools import cached_property

from gputop_lock.guard.classify.hints import hides_every_gpu
from gputop_lock.guard.shell.parse import Command, Place
from gputop_lock.guard.shell.words import UNKNOWN, assignment, encode
from gputop_lock.guard.tables import VISIBLE

_DECLARERS = ("export", "declare", "typeset", "local", "readonly")


class Variables:
    def __init__(self, line: str, inherited: dict[str, str]) -> None:
        self._line = line
        self._scopes: dict[tuple[int, ...], dict[str, str]] = {(): dict(inherited)}
        # By the end of a branch that may not run: the scope, name and earlier value of each variable that it set.
        self._uncertain: dict[int, list[tuple[dict[str, str], str, str | None]]] = {}

    def before(self, command: Command) -> dict[str, str]:
        """Commands must come in the line's order."""
        self._leave_branches(command.words[0].start)
        return self._scope(command.place.subshells)

    def at_end(self) -> dict[str, str]:
        self._leave_branches(len(encode(self._line)))
        return self._scope(())

    def note(self, words: list[str], argv: list[str], place: Place) -> None:
        scope = self._scope(place.subshells)
        changes: dict[str, str | None] = {}
        if not argv or argv[0] in _DECLARERS:
            changes.update(pair for word in words if (pair := assignment(word)))
        elif argv[0] == "unset":
            changes = dict.fromkeys(argv[1:])
        for name, value in changes.items():
            if place.branch_end:
                self._uncertain.setdefault(place.branch_end, []).append((scope, name, scope.get(name)))
            if value is None:
                scope.pop(name, None)
            elif name != VISIBLE or argv or name in scope or not hides_every_gpu(value) or self._exports:
                scope[name] = value

    def constants(self, scope: dict[str, str]) -> dict[str, str]:
        """Those that the line names once, so that no loop, `read` or `+=` can have changed them."""
        return {name: value for name, value in scope.items() if self._mentions[name] == 1 and value != UNKNOWN}

    @cached_property
    def _mentions(self) -> Counter[str]:
        return Counter(re.findall(r"(?<![\w${./-])[A-Za-z_]\w*", self._line))

    @cached_property
    def _exports(self) -> bool:
        """Whether a bare assignment to CUDA_VISIBLE_DEVICES reaches programs. If not, it hides nothing from them."""
        return bool(re.search(rf"export +{VISIBLE}(?![\w=])|set +-\w{{0,9}}a|allexport", self._line))

    def _leave_branches(self, position: int) -> None:
        for end in [end for end in self._uncertain if end <= position]:
            for scope, name, earlier in reversed(self._uncertain.pop(end)):
                if earlier is None and hides_every_gpu(scope.get(name, "")):
                    scope.pop(name, None)
                elif scope.get(name) != earlier:
                    scope[name] = UNKNOWN

    def _scope(self, subshells: tuple[int, ...]) -> dict[str, str]:
        if subshells not in self._scopes:
            self._scopes[subshells] = dict(self._scope(subshells[:-1]))
        return self._scopes[subshells]
