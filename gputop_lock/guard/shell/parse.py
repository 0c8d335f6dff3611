"""Reads a bash line into its simple commands and comments. Positions are byte offsets into the line."""

import re
import time
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from gputop_lock.errors import GpulockError
from gputop_lock.guard.shell.words import Word, decode, encode, read_word

MAX_HEREDOC_REPAIRS = 8
MAX_PIPES = 200  # later ones are read as `;`: the parser needs quadratic time for a long pipeline with an error
_CHUNK = 512

_LOOPS = {"for_statement", "c_style_for_statement", "while_statement"}
_BRANCHES = {"if_statement", "elif_clause", "else_clause", "case_item", "function_definition"}
_OWN_PROCESS = {"subshell", "command_substitution", "process_substitution"}
_SETTERS = {"declaration_command", "unset_command", "variable_assignments", "variable_assignment"}
_NO_WORD = {"file_redirect", "heredoc_redirect", "herestring_redirect", "subshell", "comment", "ERROR"}
_TAKES_LAST = {"list", "pipeline", "negated_command", "redirected_statement"}
# Valid bash that the grammar misreads: `time` before a compound command, and a backslash that starts a row.
_TIMED_COMPOUND = re.compile(rb"\b(?:time(?: +-p)?|coproc)(?= +(?:[{(]|(?:for|while|until|if|case) ))")
_ROW_ESCAPE = re.compile(rb"(?<=\n)\\(?=\w)")
_PIPE = re.compile(rb"(?<![|>])\|(?!\|)&?")
_HEREDOC = re.compile(rb"""<<-?[ \t]*\\?(["']?)([\w.-]+)\1""")


class TooSlowError(Exception):
    """The line could not be read in the time allowed."""


class Place(NamedTuple):
    """What surrounds a command."""

    subshells: tuple[int, ...] = ()  # where each starts, outermost first; a variable set in one stays there
    function: str = ""
    pipeline: tuple[int, int] | None = None  # the span of the outermost one
    background: bool = False
    in_loop: bool = False
    loop_values: tuple[tuple[str, str], ...] = ()  # each name and value that the `for` loops around it give
    branch_end: int = 0  # where the innermost part ends that may not run at all


class Command(NamedTuple):
    words: list[Word]  # leading assignments included
    place: Place
    stdin: str | None  # a heredoc or here-string
    output: str | None  # the file that it is redirected to
    piped: bool  # reads the output of the command before it


class Script(NamedTuple):
    commands: list[Command]
    comments: list[Word]
    sound: bool  # False after a syntax error, when positions can't be relied on


def parse(line: str, deadline: float, nested: bool = False) -> Script:
    """`deadline` is on the thread's CPU clock. `nested` says that another shell will expand the line's variables."""
    source = encode(line)
    plain = bytearray(_ROW_ESCAPE.sub(b"_", _TIMED_COMPOUND.sub(lambda found: b" " * len(found[0]), source)))
    for pipe in islice(_PIPE.finditer(source), MAX_PIPES, None):
        check_time(deadline)
        plain[pipe.start() : pipe.end()] = b";".ljust(len(pipe[0]))
    heredocs: dict[int, str] = {}
    root = _tree(bytes(plain), deadline)
    while root.has_error and len(heredocs) < MAX_HEREDOC_REPAIRS and _lift_heredoc(root, plain, heredocs):
        root = _tree(bytes(plain), deadline)
    reader = _Reader(source, heredocs, nested, deadline)
    reader.walk(root)
    commands = sorted(reader.commands, key=lambda command: command.words[0].start)
    return Script(commands, reader.comments, not root.has_error)


def check_time(deadline: float) -> None:
    if time.thread_time() > deadline:
        raise TooSlowError


@cache
def _grammar() -> Language:
    """Loads the compiled grammar alone: its package imports importlib.resources, a fifth of the hook's whole time."""
    package = find_spec("tree_sitter_bash")
    if not package:
        raise GpulockError("the package tree-sitter-bash is missing: install gputop-lock again")
    binding = PathFinder.find_spec("tree_sitter_bash._binding", package.submodule_search_locations)
    if binding and hasattr(grammar := module_from_spec(binding), "language"):
        return Language(grammar.language())
    import tree_sitter_bash  # that module is private, so a later release may move it

    return Language(tree_sitter_bash.language())


def _tree(source: bytes, deadline: float) -> Node:
    def read(offset: int, _point: object) -> bytes:
        # The parser has no clock, and some input takes it quadratic time: an early end of input stops it.
        return source[offset : offset + _CHUNK] if time.thread_time() <= deadline else b""

    root = Parser(_grammar()).parse(read).root_node
    check_time(deadline)
    return root


def _lift_heredoc(root: Node, plain: bytearray, heredocs: dict[int, str]) -> bool:
    """Turns the first heredoc into a plain redirection: the grammar fails on `;`, `&` or a second one in its row."""
    stack = [root]
    while stack and stack[-1].type not in ("<<", "<<-"):
        stack += reversed(stack.pop().children)
    opener = _HEREDOC.match(plain, stack[-1].start_byte) if stack else None
    if not opener or (row_end := plain.find(b"\n", opener.end())) < 0:
        return False
    closer = re.compile(rb"\n\t*" + re.escape(opener[2]) + rb"$|\Z", re.MULTILINE).search(plain, row_end)
    assert closer
    heredocs[opener.start()] = decode(bytes(plain[row_end + 1 : closer.start()]))
    plain[row_end + 1 : closer.end()] = b" " * (closer.end() - row_end - 1)
    plain[opener.start() : opener.end()] = b"<_".ljust(len(opener[0]))
    return True


def _is_conditional(chain: list[Node]) -> bool:
    """`a || b` and `[ a ] && b`. In `cd a && b` the second is expected to run."""
    return chain[0].type == "test_command" or any(link.type == "||" for link in chain)


class _Reader:
    def __init__(self, source: bytes, heredocs: dict[int, str], nested: bool, deadline: float) -> None:
        self.source, self.heredocs, self.nested, self.deadline = source, heredocs, nested, deadline
        self.commands: list[Command] = []
        self.comments: list[Word] = []
        self.redirects: dict[int, list[Node]] = {}  # by the id of the command that they belong to
        self.piped: set[int] = set()

    def walk(self, root: Node) -> None:
        stack = [(root, Place(), "")]
        while stack:
            check_time(self.deadline)
            node, place, parent = stack.pop()
            kind = node.type
            if kind == "comment":
                self.comments.append(Word(self._text(node), node.start_byte, node.end_byte))
            elif kind == "command" or (kind in _SETTERS and parent != "command" and parent not in _SETTERS):
                self._add_command(node, place)
            children = node.children
            place = self._enter(node, children, place)
            in_background = False
            for child in reversed(children):
                if child.child_count or child.type == "comment":
                    stack.append((child, place._replace(background=True) if in_background else place, kind))
                in_background = child.type == "&"

    def _enter(self, node: Node, children: list[Node], place: Place) -> Place:
        kind = node.type
        if kind in _BRANCHES or (kind == "list" and _is_conditional(children)):
            others = (child.start_byte for child in children if child.type in ("elif_clause", "else_clause"))
            place = place._replace(branch_end=next(others, node.end_byte))
        if kind == "for_statement" and (name := node.child_by_field_name("variable")):
            values = [(self._text(name), self._word(each).text) for each in node.children_by_field_name("value")[:8]]
            place = place._replace(loop_values=(*place.loop_values[-16:], *values))
        if kind in _LOOPS:
            return place._replace(in_loop=True)
        if kind == "function_definition" and (name := node.child_by_field_name("name")):
            return place._replace(function=self._text(name))
        if kind in _OWN_PROCESS:
            background = place.background or kind == "process_substitution"
            return place._replace(subshells=(*place.subshells[:30], node.start_byte), background=background)
        if kind == "pipeline":
            for stage in children[1:]:
                self.piped.add((stage.children[0] if stage.type == "redirected_statement" else stage).id)
            return place._replace(pipeline=place.pipeline or (node.start_byte, node.end_byte))
        if kind == "redirected_statement":
            # The grammar hangs `a && b > f` on the whole list, and the rest of a heredoc's row on the heredoc.
            owner = children[0]
            while owner.type in _TAKES_LAST and owner.named_child_count:
                owner = owner.named_children[0 if owner.type == "redirected_statement" else -1]
            self.redirects.setdefault(owner.id, []).extend(children[1:])
            if any(part.type == "pipeline" for redirect in children[1:] for part in redirect.children):
                return place._replace(pipeline=place.pipeline or (node.start_byte, node.end_byte))
        return place

    def _add_command(self, node: Node, place: Place) -> None:
        children = [node] if node.type == "variable_assignment" else node.children
        parts = [child for child in children if child.type not in _NO_WORD]
        redirects = [child for child in children if child.type in _NO_WORD] + self.redirects.get(node.id, [])
        stdin = output = None
        for redirect in redirects:  # grows while it is read
            inside = redirect.children
            if redirect.type == "heredoc_redirect":
                parts += redirect.children_by_field_name("argument")
                redirects += redirect.children_by_field_name("redirect")
                stdin = "".join(self._text(part) for part in inside if part.type == "heredoc_body")
            elif redirect.type == "herestring_redirect":
                stdin = self._word(inside[-1]).text
            elif redirect.type == "file_redirect" and (targets := redirect.children_by_field_name("destination")):
                parts += targets[1:]  # the grammar takes arguments after a redirection for more targets
                stdin = self.heredocs.get(redirect.start_byte, stdin)
                if inside[0].type in (">", ">>"):
                    output = self._word(targets[0]).text
        words: list[Word] = []
        for part in sorted(parts, key=lambda part: part.start_byte):
            check_time(self.deadline)
            word = self._word(part)
            if words and self.source[words[-1].end : word.start] in (b"", b"\\\n"):
                word = Word(words[-1].text + word.text, words.pop().start, word.end)
            words.append(word)
        if words:
            self.commands.append(Command(words, place, stdin, output, node.id in self.piped))

    def _word(self, node: Node) -> Word:
        return read_word(node, self.source, self.nested)

    def _text(self, node: Node) -> str:
        return decode(self.source[node.start_byte : node.end_byte])
