"""Finds the shell lines that `make` would run for a target. Pure: no `$(shell ...)` is run."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.guard.tables import UNKNOWN_WORD

MAX_RULES_FOLLOWED, MAX_INCLUDES, MAX_EXPANSIONS, MAX_CHARACTERS = 50, 8, 5000, 10_000
_BUILT_IN = {"CC": "cc", "CXX": "g++", "FC": "gfortran", "AR": "ar", "RM": "rm -f", "MAKE": "make", "CURDIR": "."}
_ASSIGNMENT = re.compile(r"(?:(export|override)\s+)?([\w.-]+)\s*(\?|\+|!|:{0,3})=\s*(.*)")
_REFERENCE = re.compile(r"\$(?:[$@<^*]|\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\})")


class Row(NamedTuple):
    path: str
    line: int
    text: str


class Rule(NamedTuple):
    prerequisites: list[str]
    recipe: list[Row]


class Makefile:
    def __init__(
        self, path: str, text: str, given: Mapping[str, str], include: Callable[[str], tuple[str, str] | None]
    ) -> None:
        """`given` are the variables among make's arguments. `include` gives the path and text of an included file."""
        self._given, self._include = given, include
        self._variables = dict(_BUILT_IN)
        self._rules: dict[str, Rule] = {}
        self._exported: list[str] = []
        self._includes_left, self._expansions_left = MAX_INCLUDES, MAX_EXPANSIONS
        self._read(path, text)

    @property
    def default_goal(self) -> str:
        first = next((name for name in self._rules if not name.startswith(".") and "%" not in name), "")
        return self._expand(self._variables.get(".DEFAULT_GOAL", first))

    @property
    def exported(self) -> dict[str, str]:
        return {name: self._expand(f"$({name})") for name in self._exported}

    def rule_for(self, target: str) -> tuple[Rule, str] | None:
        """The target's rule, and what the % of a pattern stands for."""
        if target in self._rules:
            return self._rules[target], ""
        for pattern, rule in self._rules.items():
            start, is_pattern, end = pattern.partition("%")
            if is_pattern and (start or end) and target.startswith(start) and target.endswith(end):
                stem = target[len(start) : len(target) - len(end)]
                return rule._replace(prerequisites=[each.replace("%", stem) for each in rule.prerequisites]), stem
        return None

    def commands(self, targets: Sequence[str]) -> Iterator[Row]:
        """The recipes of the targets and of all that they need, with variables filled in."""
        wanted = list(dict.fromkeys(targets))
        for target in wanted:  # grows while it is read
            if not (found := self.rule_for(target)):
                continue
            (prerequisites, recipe), stem = found
            wanted += [each for each in prerequisites if each not in wanted and self.rule_for(each)]
            del wanted[MAX_RULES_FOLLOWED:]
            automatic = {"@": target, "<": "".join(prerequisites[:1]), "^": " ".join(prerequisites), "*": stem}
            rows = [row._replace(text=self._expand(row.text, automatic).lstrip("@-+ \t")) for row in recipe]
            if rows and ".ONESHELL" in self._rules:
                rows = [rows[0]._replace(text="\n".join(row.text for row in rows))]
            yield from rows

    def _read(self, path: str, text: str) -> None:
        open_rules: list[Rule] = []
        defined = ""
        for line, row in _joined_rows(text):
            if defined:
                if row.strip() == "endef":
                    defined = ""
                else:
                    self._variables[defined] += row.strip().lstrip("@") + "\n"
            elif row.startswith("\t") and open_rules:
                for rule in open_rules:
                    rule.recipe.append(Row(path, line, row))
            elif (row := row.partition("#")[0].strip()).startswith("define "):
                self._variables[defined := row.split()[1]] = ""
            elif assigned := _ASSIGNMENT.fullmatch(row):
                self._assign(*assigned.groups())
                open_rules = []
            elif re.match(r"[-s]?include\s", row):
                self._read_included(self._expand(row).split()[1:])
            elif ":" in row and not re.match(r"(?:else\s+)?ifn?(?:eq|def)\b|\$\((?:info|warning|error)", row):
                open_rules = self._add_rules(path, line, row)

    def _assign(self, keyword: str | None, name: str, operator: str, value: str) -> None:
        if keyword == "export":
            self._exported.append(name)
        if operator == "+":
            value = f"{self._variables.get(name, '')} {value}"[:MAX_CHARACTERS]
        if operator != "?" or name not in self._variables:
            self._variables[name] = UNKNOWN_WORD if operator == "!" else value

    def _read_included(self, names: Sequence[str]) -> None:
        for name in names:
            self._includes_left -= 1
            if self._includes_left >= 0 and (found := self._include(name)):
                self._read(*found)

    def _add_rules(self, path: str, line: int, row: str) -> list[Rule]:
        head, _, command = row.partition(";")
        targets, _, needed = self._expand(head).partition(":")
        rules = [self._rules.setdefault(target, Rule([], [])) for target in targets.split()[:MAX_RULES_FOLLOWED]]
        for rule in rules:
            if "=" not in needed:  # or else it sets a variable for the target
                rule.prerequisites.extend(needed.replace("|", " ").lstrip(":").split())
            if command:
                rule.recipe.append(Row(path, line, command))
        return rules

    def _expand(self, text: str, automatic: Mapping[str, str] | None = None, depth: int = 0) -> str:
        def value_of(reference: re.Match[str]) -> str:
            name = reference[0][1:] if len(reference[0]) == 2 else reference[0][2:-1]
            self._expansions_left -= 1
            if name == "$" or (automatic and name in automatic):
                return (automatic or {}).get(name, "$")
            if program := re.match(r"shell (?:which|command -v) ([\w.+-]+)", name):
                return program[1]
            if called := re.match(r"call (\w+)", name):
                name = called[1]
            if depth > 8 or self._expansions_left < 0 or not re.fullmatch(r"[\w.-]+", name):
                return UNKNOWN_WORD
            value = self._given.get(name, self._variables.get(name))
            return f"${{{name}}}" if value is None else self._expand(value, automatic, depth + 1)

        return _REFERENCE.sub(value_of, text[:MAX_CHARACTERS])[:MAX_CHARACTERS]


def _joined_rows(text: str) -> Iterator[tuple[int, str]]:
    """Each row with those that continue it, and the number of its first."""
    pending: list[str] = []
    for number, row in enumerate(text.split("\n"), 1):
        pending.append(row.removesuffix("\\"))
        if not row.endswith("\\"):
            yield number - len(pending) + 1, " ".join(pending)
            pending = []
