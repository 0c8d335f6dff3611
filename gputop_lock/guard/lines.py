"""Follows a line from command to command, keeping track of variables, functions and files that it writes."""

from __future__ import annotations

from typing import NamedTuple

from gputop_lock.guard import shell
from gputop_lock.guard.judge import LOCKED, VISIBLE, Context, Ruling, judge, names_lock, sum_up
from gputop_lock.guard.shell import Command, Script
from gputop_lock.guard.words import assignment, program_name, variable_name

_DECLARERS = ("export", "declare", "typeset", "local", "readonly")


class Step(NamedTuple):
    command: Command
    ruling: Ruling
    program: str  # empty for bare assignments, and for a function that the line defines
    visible: str | None  # the CUDA_VISIBLE_DEVICES that the shell itself gives the command


def read_line(line: str, lock_folder: str, deadline: float) -> tuple[Script, list[Step]]:
    def judge_line(inner: str, context: Context) -> Ruling:
        steps = _follow(inner, shell.parse(inner, deadline, nested=True), context, deadline)
        return sum_up([step.ruling for step in steps])

    script = shell.parse(line, deadline)
    return script, _follow(line, script, Context({}, None, {}, lock_folder, judge_line), deadline)


def _follow(line: str, script: Script, outer: Context, deadline: float) -> list[Step]:
    functions = {command.place.function for command in script.commands} - {""}
    mentioned = {part for command in script.commands for word in command.words for part in word.text.split()[:20]}
    scopes: dict[tuple[int, ...], dict[str, str]] = {(): dict(outer.environment)}
    printed: str | None = None
    locked = False
    steps = []
    for command in script.commands:
        shell.check_time(deadline)
        variables = _scope(scopes, command.place.subshells)
        words = [word.text for word in command.words]
        start = next((at for at, word in enumerate(words) if not assignment(word)), len(words))
        if start < len(words) and (name := variable_name(words[start])) and name in variables:
            words[start : start + 1] = variables[name].split()
        argv = words[start:]
        stdin = command.stdin if command.stdin is not None else printed if command.piped else outer.stdin
        calls_function = bool(argv) and argv[0] in functions
        # `flock 9`, where the line has opened the lock file as descriptor 9.
        locked = locked or (
            argv[:1] == ["flock"]
            and argv[-1].isdigit()
            and names_lock(line.replace(">", " ").replace("<", " ").split(), outer.lock_folder)
        )
        if locked:
            ruling = Ruling(LOCKED, settled=True)
        elif calls_function or (command.place.function and command.place.function not in mentioned):
            ruling = Ruling(settled=True)
        else:
            ruling = judge(words, outer._replace(environment=variables, stdin=stdin))
        own = dict(pair for word in words[: _assignments_end(words, start)] if (pair := assignment(word)))
        program = program_name(argv[0]) if argv and not calls_function else ""
        steps.append(Step(command, ruling, program, own.get(VISIBLE, variables.get(VISIBLE))))
        _note_variables(words, argv, variables)
        printed = _printed(argv, stdin)
        _note_files(argv, command.output, printed, outer.files)
    return steps


def _assignments_end(words: list[str], start: int) -> int:
    if words[start : start + 1] != ["time"]:
        return start
    return next((at for at in range(start + 1, len(words)) if words[at] != "-p" and not assignment(words[at])), start)


def _scope(scopes: dict[tuple[int, ...], dict[str, str]], subshells: tuple[int, ...]) -> dict[str, str]:
    if subshells not in scopes:
        scopes[subshells] = dict(_scope(scopes, subshells[:-1]))
    return scopes[subshells]


def _note_variables(words: list[str], argv: list[str], variables: dict[str, str]) -> None:
    if not argv or argv[0] in _DECLARERS:
        variables.update(pair for word in words if (pair := assignment(word)))
    elif argv[0] == "unset":
        for name in argv[1:]:
            variables.pop(name, None)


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
