"""Follows a Python program from its first file through the parts of its own project that it uses, nearest first."""

import ast
import builtins
import heapq
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from gputop_lock.guard.project import Project, libraries
from gputop_lock.guard.project import python_signs as signs
from gputop_lock.guard.project.disk import File
from gputop_lock.guard.project.python_branches import Branches
from gputop_lock.guard.project.python_module import DEFINITIONS, Import, Module, name_of, text_in
from gputop_lock.guard.tables import UNKNOWN_WORD

MAX_IMPORT_DEPTH = 3
MAX_PARSED_CHARACTERS = 100_000  # the parser can't be interrupted
_NEVER_THE_PROJECTS = libraries.CPU_LIBRARIES - {"datasets"} | libraries.BYSTANDERS | sys.stdlib_module_names
_NODES_BETWEEN_CLOCKS = 500
_PROMISING = re.compile("(?i)device|cuda|gpu")
_CALLED_UNNAMED = re.compile(r"__\w+__|forward|call|run")  # methods that run without the program naming them


class Finding(NamedTuple):
    path: str
    line: int
    what: str


class Reading(NamedTuple):
    gpu: Finding | None = None  # what puts work on a GPU
    is_sure: bool = False  # False if it only moves data to a device that is chosen out of sight
    no_gpu: Finding | None = None  # what keeps all of it off this machine's
    is_plain: bool = False  # it was read in full, computes on the CPU, and calls nothing unknown
    visible: str | None = None  # the CUDA_VISIBLE_DEVICES that it sets for itself
    ordinals: tuple[str, ...] = ()
    commands: tuple[Finding, ...] = ()  # the shell lines that it runs
    is_cut_short: bool = False  # by the time limit


def _module_paths(roots: Sequence[str], parts: Sequence[str]) -> list[str]:
    stems = [os.path.join(root, *parts) for root in roots]
    return [path for stem in stems for path in (f"{stem}/__init__.py", *[f"{stem}.py"] * bool(parts))]


def parse_module(project: Project, file: File) -> Module | None:
    """None if it is too long, binary, or no Python that this one can parse."""
    if (key := file.path or file.text) not in project.parsed:
        project.parsed[key] = None
        if file.is_whole and 0 < len(file.text) <= MAX_PARSED_CHARACTERS:
            with suppress(SyntaxError):
                project.parsed[key] = Module(file.path, file.text)
    module: Module | None = project.parsed[key]
    return module


def read_program(
    project: Project, module: Module, roots: Sequence[str], args: Sequence[str], depth: int = MAX_IMPORT_DEPTH
) -> Reading:
    """`roots` are the folders where its imports may lie, and `depth` is how many of them in a row are followed."""
    reading = Reading()
    with suppress(RecursionError):  # an expression of thousands of terms
        branches = Branches(module, args)
        key = module, tuple(roots), frozenset(branches.off | branches.other_verbs)
        if key not in project.readings:
            project.readings[key] = _Walk(project, module, roots, branches, depth).read()
        reading = project.readings[key]
    return reading


class _Walk:
    def __init__(self, project: Project, first: Module, roots: Sequence[str], branches: Branches, depth: int) -> None:
        self._project, self._first, self._roots, self._max_depth = project, first, roots, depth
        self._branches = branches
        self._pending: list[tuple[float, int, Callable[[], None]]] = []
        self._order, self._visited = count(), count(1)
        self._seen: set[object] = set()
        self._sure: list[Finding] = []
        self._unsure: Finding | None = None
        self._far_move: Finding | None = None
        self._no_gpu: Finding | None = None
        self._ordinals: list[str] = []
        self._commands: list[Finding] = []
        self._attributes: set[str] = set()  # that the code read so far names
        self._unnamed_methods: dict[str, list[tuple[int, Module, ast.stmt]]] = {}
        self._names_cpu = self._cpu_by_default = self._computes = self._has_gaps = self._is_cut_short = False

    def read(self) -> Reading:
        first, visible = self._first, None
        for node in signs.unconditional(first.body):
            if (value := signs.sets_visible(node)) is not None:
                visible = value
                if value in ("", "-1"):
                    return Reading(no_gpu=Finding(first.path, node.lineno, "hides every GPU"))
        self._later(0, self._visit, first, _starting_points(first))
        # The first file is read to its end, for the devices that it names.
        while self._pending and not (self._sure and self._pending[0][0]) and not self._no_gpu:
            if self._pending[0][0] and self._project.out_of_time:
                self._has_gaps = self._is_cut_short = True
                break
            heapq.heappop(self._pending)[2]()
        if self._no_gpu:
            return Reading(no_gpu=self._no_gpu)
        unsure = self._unsure or (self._far_move if self._is_cut_short else None)  # its device may be in the rest
        gpu = min(self._sure, key=lambda each: each.line, default=None if self._names_cpu else unsure)
        passed_over = {module for each in self._unnamed_methods.values() for _, module, _ in each}
        has_gaps = self._has_gaps or any(_PROMISING.search(module.text) for module in passed_over)
        is_plain = self._computes and not has_gaps and not gpu
        ordinals = tuple(dict.fromkeys(self._ordinals))
        return Reading(
            gpu, bool(self._sure), None, is_plain, visible, ordinals, tuple(self._commands), self._is_cut_short
        )

    def _later(self, depth: int, work: Callable[..., None], *arguments: object, name: str = "") -> None:
        """A name such as select_device goes ahead of all but the first file."""
        rank = min(depth, 0.5) if _PROMISING.search(name) else depth
        task: Callable[[], None] = partial(work, depth, *arguments)
        heapq.heappush(self._pending, (rank, next(self._order), task))

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _visit(self, depth: int, module: Module, statements: Sequence[ast.stmt]) -> None:
        stack: list[ast.AST] = [node for node in reversed(statements) if self._is_new(node)]
        while stack and not self._is_cut_short:
            if not next(self._visited) % _NODES_BETWEEN_CLOCKS and self._project.out_of_time:
                self._has_gaps = self._is_cut_short = True
            node = stack.pop()
            if type(node) is ast.Constant or signs.only_talks(node):
                continue
            if isinstance(node, ast.Import | ast.ImportFrom):
                module.note_import(node)
            elif isinstance(node, ast.Name | ast.Attribute) and (parts := name_of(node)):
                if isinstance(node.ctx, ast.Load):
                    self._use(depth, module, parts)
                    self._note_attributes(parts[1:])
                if parts[-1].endswith("Tensor"):
                    self._weigh(depth, module, node)
            elif isinstance(node, ast.If | ast.IfExp) and self._branches.rule_out(node.test):
                stack += reversed(node.orelse) if isinstance(node, ast.If) else [node.orelse]
            else:
                if type(node) in signs.TELLING:
                    self._weigh(depth, module, self._branches.settled(node))
                elif isinstance(node, ast.Attribute):
                    self._note_attributes([node.attr])
                inside = [child for child in ast.iter_child_nodes(node) if child._fields]
                if depth and isinstance(node, ast.ClassDef):
                    inside = [child for child in inside if not self._put_aside(depth, module, child)]
                stack += reversed(inside)

    def _put_aside(self, depth: int, module: Module, member: ast.AST) -> bool:
        """Keeps a method of an imported class unread until some code names it."""
        if not isinstance(member, ast.FunctionDef) or member.name in self._attributes:
            return False
        if _CALLED_UNNAMED.fullmatch(member.name):
            return False
        self._unnamed_methods.setdefault(member.name, []).append((depth, module, member))
        return True

    def _note_attributes(self, names: Sequence[str]) -> None:
        self._attributes.update(names)
        for name in names:
            for depth, module, method in self._unnamed_methods.pop(name, ()):
                self._later(depth, self._visit, module, [method], name=name)

    def _weigh(self, depth: int, module: Module, node: ast.AST) -> None:
        sign = signs.sign_in(node, module)
        if isinstance(node, ast.Call):
            sign = self._weigh_call(depth, module, node) or sign
        elif isinstance(node, ast.ClassDef):
            bases = (name for base in node.bases if (name := module.full_name(base)).endswith("Trainer"))
            sign = next((signs.Sign(f"extends {name}") for name in bases if libraries.takes_a_gpu(name)), None)
        if not sign:
            self._names_cpu |= depth <= 1 and signs.chooses_cpu(node, module)
            self._cpu_by_default |= not depth and signs.declares_cpu_option(node, module)
            return
        if depth and sign.is_choice and self._cpu_by_default:  # a helper that turns the option into a device
            return
        line = getattr(node, "lineno", 0) or (node.defaults[0].lineno if isinstance(node, ast.arguments) else 1)
        finding = Finding(module.path, line, sign.what)
        if sign.is_sure:
            self._sure.append(finding)
            self._ordinals += [sign.ordinal] if sign.ordinal and not depth else []
        elif not depth or "." in sign.what:  # in a library, a bare `device` is whatever its caller passes
            self._unsure = self._unsure or finding
        else:
            self._has_gaps, self._far_move = True, self._far_move or finding

    def _weigh_call(self, depth: int, module: Module, call: ast.Call) -> signs.Sign | None:
        parts = name_of(call.func)
        if not parts or parts[0] in module.definitions:
            return None
        name = module.full_name(call.func)
        if parts[0] not in module.imports:
            self._has_gaps |= name in libraries.HIDE_CODE
            return None
        if name in libraries.RUN_COMMANDS and call.args and (line := _shell_line(call.args[0], module)):
            self._commands.append(Finding(module.path, call.lineno, line))
        if not depth and libraries.listed_part(name, libraries.SUBMIT_ELSEWHERE):
            self._no_gpu = Finding(module.path, call.lineno, f"sends its work elsewhere with {name}")
        sign = signs.library_sign(call, name, module)
        # A file of the project may happen to have a library's name.
        is_shadowed = sign and self._project.first_file([f"{root}/{name.partition('.')[0]}.py" for root in self._roots])
        return None if is_shadowed or module.imports[parts[0]][0].level else sign

    def _use(self, depth: int, module: Module, parts: tuple[str, ...]) -> None:
        """Queues whatever a dotted name stands for in the module."""
        name, rest = parts[0], parts[1:]
        if name in module.definitions and self._is_new((module, name)):
            self._later(depth, self._visit, module, module.definitions[name], name=name)
        imports = module.imports.get(name, [])
        if not imports and name not in module.definitions and not hasattr(builtins, name) and name != "self":
            imports, rest = module.imports.get("*", []), parts[:1]
        for each in imports:
            used = Import(each.parts + rest, each.level)
            if not used.level and used.parts[0] in _NEVER_THE_PROJECTS:
                self._note_library(used.parts)
            elif self._is_new((module, used)):
                # A package that only passes a name on is no step further away.
                steps = 0 if depth and module.path.endswith("/__init__.py") else 1
                self._later(depth + steps, self._follow, module, used, name=".".join(used.parts))

    def _note_library(self, parts: tuple[str, ...]) -> None:
        package = parts[0]
        self._computes |= package in libraries.CPU_LIBRARIES
        is_known = package in _NEVER_THE_PROJECTS or package in libraries.CPU_LIBRARIES
        if not is_known or package in libraries.HIDE_CODE or ".".join(parts[:2]) in libraries.HIDE_CODE:
            self._has_gaps = True

    def _follow(self, depth: int, importer: Module, used: Import) -> None:
        if depth > self._max_depth:
            self._has_gaps = True
            return
        folder = os.path.dirname(importer.path)
        roots = [os.path.normpath(folder + "/.." * (used.level - 1))] if used.level else [*self._roots, folder]
        ends = range(min(len(used.parts), 8), -1 if used.level else 0, -1)
        rests = {path: used.parts[end:] for end in ends for path in _module_paths(roots, used.parts[:end])}
        file = self._project.first_file([path for path in rests if path != importer.path])
        if not file:
            self._note_library(used.parts or ("",))
        elif not (module := parse_module(self._project, file)):
            self._has_gaps |= bool(file.content.strip())
        else:
            rest = rests[file.path]
            self._computes |= bool(module.definitions)
            self._visit(depth, module, module.when_loaded)
            if rest and not rest[0].startswith("__"):
                self._use(depth, module, rest)
            else:  # as for getattr(models, name)
                for name in (*module.definitions, *module.imports):
                    self._use(depth, module, (name,))


def _starting_points(module: Module) -> list[ast.stmt]:
    """A script's statements, and the definitions that a framework may call: all, where the script itself calls none."""
    statements = [node for node in module.body if not isinstance(node, DEFINITIONS)]
    acts = any(isinstance(node, ast.If | ast.For | ast.While | ast.With) for node in statements) or any(
        isinstance(node.value, ast.Call) for node in module.body[-1:] if isinstance(node, ast.Expr)
    )
    if not acts or any(word in module.text for word in ("Fire()", "globals()", "locals()", "test.main(", "def test_")):
        return module.body
    return [
        node for node in module.body if not isinstance(node, DEFINITIONS) or node.decorator_list or node.name == "main"
    ]


def _shell_line(command: ast.expr, module: Module) -> str | None:
    """The line that a call such as subprocess.run is given, as far as it is spelled out."""
    if not isinstance(command, ast.List | ast.Tuple):
        return (text := text_in(command)) and text.replace("{}", UNKNOWN_WORD)
    words = ["python" if module.full_name(word) == "sys.executable" else text_in(word) for word in command.elts]
    return " ".join(UNKNOWN_WORD if word is None else shlex.quote(word) for word in words)
