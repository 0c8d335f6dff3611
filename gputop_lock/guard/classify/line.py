"""Follows a line from command to command, keeping track of variables, functions and files that it writes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gputop_lock.guard.classify.command import decide
from gputop_lock.guard.classify.decision import LOCKED, Context, Decision, sum_up
from gputop_lock.guard.classify.named import sourced_text
from gputop_lock.guard.classify.paths import WorkingFolders
from gputop_lock.guard.classify.variables import Variables
from gputop_lock.guard.project import Project
from gputop_lock.guard.shell.parse import Command, Script, TooSlowError, check_time, parse
from gputop_lock.guard.shell.words import assignment, encode, expand, is_literal, program_name, variable_name
from gputop_lock.guard.shell.wrappers import is_lock_file
from gputop_lock.guard.tables import VISIBLE

# Past these, variables are left as they are: filling them in could multiply a line's size.
MAX_EXPANDED_WORDS, MAX_VALUE_CHARACTERS = 200, 1000


class Step(NamedTuple):
    command: Command
    decision: Decision
    program: str  # empty for bare assignments, and for a function that the line defines
    visible: str | None  # the CUDA_VISIBLE_DEVICES that the shell itself gives the command
    folder: str | None = None


def read_line(
    line: str, lock_folder: str, deadline: float, project: Project | None = None, folder: str | None = None
) -> tuple[Script, list[Step]]:
    script = parse(line, deadline)
    deadline += 2 * project.cpu_seconds if project else 0  # a file may overrun its time, which is not the line's fault
    context = Context({}, None, {}, lock_folder, _decide_inner_line, deadline, project, folder)
    return script, list(_follow(line, script, context))


def _decide_inner_line(line: str, context: Context) -> Decision:
    path, source, decisions = context.text_of, encode(line), []
    try:
        for step in _follow(line, parse(line, context.deadline, nested=True), context._replace(text_of=None)):
            row = source.count(b"\n", 0, step.command.words[0].start) + 1 if path else 0
            decisions.append(step.decision.found_at(path, row) if path else step.decision)
    except TooSlowError:
        if not (path and any(decision.hints for decision in decisions)):  # the start of a long script can be enough
            raise
    return sum_up(decisions)


def _follow(line: str, script: Script, outer: Context) -> Iterator[Step]:
    folders = WorkingFolders(outer.folder)
    functions = {command.place.function for command in script.commands} - {""}
    mentioned = {part for command in script.commands for word in command.words for part in word.text.split()[:20]}
    source, variables = encode(line), Variables(line, outer.environment)
    printed: str | None = None
    locked_in: tuple[int, ...] | None = None  # the subshell that holds the lock file on a descriptor
    steps: list[Step] = []
    for command in script.commands:
        check_time(outer.deadline)
        place, scope = command.place, variables.before(command)
        words = [word.text for word in command.words]
        start = _program_start(words)
        if outer.scripts:  # no outer shell can fill in a script's variables for `gpulock run`
            values = variables.constants(scope)
            words = [_filled_assignment(word, values) for word in words]
        if not all(map(is_literal, words[start:])):
            words[start:] = _expanded(command, start, source, variables.constants(scope))
        if start < len(words) and (name := variable_name(words[start])) and name in scope:
            words[start : start + 1] = scope[name].split()
        argv = words[start:]
        own = dict(pair for word in words[: _assignments_end(words, start)] if (pair := assignment(word)))
        stdin = command.stdin if command.stdin is not None else printed if command.piped else outer.stdin
        context = outer._replace(environment=scope, stdin=stdin, folder=folders.of(place.subshells))
        calls_function = bool(argv) and argv[0] in functions
        if argv[:1] == ["flock"] and argv[-1].isdigit() and _opens_lock_file(line, argv[-1], outer.lock_folder):
            locked_in = None if {"-u", "--unlock"} & set(argv) else place.subshells
        if locked_in is not None and place.subshells[: len(locked_in)] == locked_in:
            decision = Decision(LOCKED, settled=True)
        elif place.function and place.function not in mentioned:
            decision = Decision(settled=True)
        elif calls_function:
            decision = _decide_call(argv, steps, context.with_variables(own))
        else:
            decision = _decide_rounds(words, place.loop_values, context)
        program = program_name(argv[0]) if argv and not calls_function else ""
        steps.append(Step(command, decision, program, own.get(VISIBLE, scope.get(VISIBLE)), context.folder))
        yield steps[-1]
        folders.note(argv, place.subshells, context)
        variables.note(words, argv, place)
        if outer.scripts and argv[1:] and argv[0] in ("source", "."):
            exports = _exports_of(sourced_text(argv[1], context), context)
            variables.note(exports, exports, place)
        printed = _printed(argv, stdin)
        _note_files(argv, command.output, printed, outer.files)


def _program_start(words: list[str]) -> int:
    return next((at for at, word in enumerate(words) if not assignment(word)), len(words))


def _exports_of(sourced: str, context: Context) -> list[str]:
    """An `export` command that leaves the variables as a sourced file does."""
    variables = Variables(sourced, context.environment)
    for command in parse(sourced, context.deadline, nested=True).commands:
        values = variables.constants(variables.before(command))
        words = [_filled_assignment(word.text, values) for word in command.words]
        variables.note(words, words[_program_start(words) :], command.place)
    return ["export", *(f"{name}={value}" for name, value in variables.at_end().items() - context.environment.items())]


def _filled_assignment(word: str, values: dict[str, str]) -> str:
    filled = expand(word, values) if assignment(word) else word
    return filled if len(filled) <= MAX_VALUE_CHARACTERS else word


def _expanded(command: Command, start: int, source: bytes, values: dict[str, str]) -> list[str]:
    """The command's words from `start` on. A device list stays a variable, for `gpulock run` to read."""
    values = {name: value for name, value in values.items() if len(value) <= MAX_VALUE_CHARACTERS}
    words: list[str] = []
    for word in command.words[start:]:
        value = values.get(variable_name(word.text) or "")
        if value is not None and (source[word.start] != ord('"') or value.startswith("(")):  # unquoted, or an array
            words += [part.strip("\"'") for part in value.strip("()").split()]
        else:
            words.append(word.text if word.text.startswith(VISIBLE) else expand(word.text, values))
        if len(words) > MAX_EXPANDED_WORDS:
            return [word.text for word in command.words[start:]]
    return words


def _opens_lock_file(line: str, descriptor: str, folder: str) -> bool:
    paths = re.findall(rf"\b{descriptor[:9]}[<>]{{1,2}} *([^\s;&|)]+)", line)
    return any(is_lock_file(re.sub("[\"'}]", "", path), folder) for path in paths)


def _decide_rounds(words: list[str], loop_values: tuple[tuple[str, str], ...], context: Context) -> Decision:
    """A loop's values count where only they show a GPU job, or its device."""
    decision = decide(words, context)
    if decision.settled or len(words) > MAX_EXPANDED_WORDS:
        return decision
    rounds = [
        decide(filled, context)
        for name, value in loop_values
        if (not decision.hints or "cuda:" in value)
        and (filled := [expand(word, {name: value[:MAX_VALUE_CHARACTERS]}) for word in words]) != words
    ]
    return sum_up(rounds) if any(each.hints for each in rounds) else decision


def _decide_call(argv: list[str], steps: list[Step], context: Context) -> Decision:
    """A function whose own commands show no GPU job can be made one by its arguments, as in `retry python train.py`."""
    body = [step for step in steps if step.command.place.function == argv[0]][:50]
    if len(argv) > MAX_EXPANDED_WORDS or any(step.decision.hints for step in body):
        return Decision(settled=True)
    values = {str(at): value[:MAX_VALUE_CHARACTERS] for at, value in enumerate(argv[:10])}
    decisions = []
    for step in body:
        words = []
        for word in step.command.words[:MAX_EXPANDED_WORDS]:
            words += argv[1:] if variable_name(word.text) == "@" else [expand(word.text, values)]
        decisions.append(decide(words[:MAX_EXPANDED_WORDS], context))
    decision = sum_up(decisions)
    return decision if decision.hints else Decision(settled=True)


def _assignments_end(words: list[str], start: int) -> int:
    if words[start : start + 1] != ["time"]:
        return start
    return next((at for at in range(start + 1, len(words)) if words[at] != "-p" and not assignment(words[at])), start)


def _printed(argv: list[str], stdin: str | None) -> str | None:
    """The command's output, where the line spells it out."""
    if argv[:1] in (["echo"], ["printf"]):
        return " ".join(word for word in argv[1:] if word not in ("-e", "-n")).replace("\\n", "\n")
    return stdin if argv[:1] in (["cat"], ["tee"]) else None


def _note_files(argv: list[str], output: str | None, printed: str | None, files: dict[str, str | None]) -> None:
    if printed is not None and (target := argv[-1] if argv[0] == "tee" else output):
        files[program_name(target)] = printed
    elif argv and program_name(argv[0]) == "nvcc":
        files[program_name(argv[argv.index("-o") + 1]) if "-o" in argv[:-1] else "a.out"] = None
