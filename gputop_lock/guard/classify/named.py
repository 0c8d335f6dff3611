"""Decides from the file that a command names: a Python program, a shell script, a makefile or a compiled program.

Each function gives a GPU job, a settled "no", or an empty decision that leaves the matter to the command's words.
"""

import os
import re
from collections.abc import Sequence
from itertools import islice

from gputop_lock.guard.classify import paths, signs
from gputop_lock.guard.classify.decision import Context, Decision, sum_up
from gputop_lock.guard.classify.hints import GpuHints, gpu_option, id_list, read_options
from gputop_lock.guard.project import config_files
from gputop_lock.guard.project.disk import File
from gputop_lock.guard.project.makefile import Makefile
from gputop_lock.guard.shell.parse import TooSlowError
from gputop_lock.guard.shell.words import assignment, is_literal, variable_name
from gputop_lock.guard.tables import UNKNOWN_WORD, VISIBLE

MAX_SCRIPT_DEPTH = 4
MAX_SCRIPT_CHARACTERS = 50_000
_MOST_FILES_OR_COMMANDS = 10
_MOST_PARAMETERS = _MOST_RECIPE_ROWS = 200
_SHELL_GRACE_SECONDS = 0.03  # for the rest of a script whose first program has used up the time
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_C_ENDINGS = (".c", ".cc", ".cpp", ".cxx")
_GPU_LIBRARY = rb"\0(lib(?:cuda|cudart|cublas|cudnn|cufft|nccl|nvinfer))\.so[.0-9]*\0"
_GPU_IN_C = r"(?i)#\s*(?:include.*(?:cu|cl\.h|gpu|nccl|ggml)|pragma\s+(?:acc|omp target))"
_PARAMETER = r'"\$(?:@|\{@\})"|\$([1-9@*])|\$\{([1-9@*]|[A-Za-z_]\w*)(?::?[-=]([^{}\n]*))?\}'


def _first_file(candidates: Sequence[str], context: Context) -> File | None:
    if not context.project or len(context.scripts) >= MAX_SCRIPT_DEPTH:
        return None
    return context.project.first_file([path for path in candidates if path not in context.scripts])


def python_file(word: str, args: Sequence[str], context: Context) -> Decision:
    candidates = [path for each in paths.places(word, context) for path in (each, f"{each}/__main__.py")]
    file = _first_file(candidates, context)
    return _python(file, args, context) if file else Decision()


def python_files(words: Sequence[str], context: Context) -> Decision:
    """For a test runner: the files among its arguments."""
    named = [path for word in words if (path := word.partition("::")[0]).endswith(".py") and "=" not in path]
    decision = sum_up([python_file(path, (), context) for path in named[:_MOST_FILES_OR_COMMANDS]])
    return decision if decision.hints else Decision()


def python_module(name: str, args: Sequence[str], context: Context, in_package: str = "__main__.py") -> Decision:
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")) or len(name) > 200:
        return Decision()
    stems = [os.path.join(root, *name.split(".")) for root in paths.import_roots(None, context)]
    file = _first_file([path for stem in stems for path in (f"{stem}/{in_package}", f"{stem}.py")], context)
    return _python(file, args, context) if file else Decision()


def python_text(code: str, args: Sequence[str], context: Context) -> Decision:
    """For code in the line itself, which may import the project's."""
    from gputop_lock.guard.classify import code_text

    if "import " not in code or len(code) > code_text.MAX_CODE:
        return Decision()
    decision = _python(File("", code.encode(errors="replace"), True, 0.0), args, context)
    return decision if decision.hints else Decision()


def project_command(name: str, args: Sequence[str], context: Context) -> Decision:
    """For a command that the project declares in its pyproject.toml."""
    file = _first_file(paths.places("pyproject.toml", context), context)
    entry = file and re.search(rf"""(?m)^["']?{re.escape(name)}["']? *= *["']([\w.]+):([\w.]+)["']""", file.text)
    return python_text(f"import {entry[1]}\n{entry[1]}.{entry[2]}()", args, context) if entry else Decision()


def _python(file: File, args: Sequence[str], context: Context) -> Decision:
    from gputop_lock.guard.project import python_program

    if not (project := context.project):
        return Decision()
    if project.out_of_time and project.parsed and file.path not in project.parsed:  # the first is always read
        return Decision()
    if not (module := python_program.parse_module(project, file)):
        return _unparsed_python(file)
    roots = paths.import_roots(os.path.dirname(file.path) or None, context)
    # A script that is only about GPU work, such as a converter, imports much of the trainer without running it.
    depth = 1 if signs.is_chore(os.path.basename(file.path)) else python_program.MAX_IMPORT_DEPTH
    reading = python_program.read_program(project, module, roots, args, depth)
    asks_for_gpu = _asks_for_gpu(args, context)
    is_open = not (reading.is_sure or reading.no_gpu or reading.is_plain or asks_for_gpu)
    if is_open and (configured := _by_config(file, args, context)).why:
        return configured
    if found := reading.gpu or reading.no_gpu:
        ordinals = reading.ordinals if set(reading.ordinals) - {"0"} else ()  # the first is the one that it is given
        hints = GpuHints(reading.visible if id_list(reading.visible or "") else None, ordinals) if reading.gpu else None
        decision = Decision(f"code that {found.what}", hints, settled=not hints)
        return decision.found_at(found.path, found.line) if found.path else decision
    if reading.is_cut_short and file.path:
        return _unparsed_python(file)
    inside = context._replace(scripts=(*context.scripts, file.path)) if file.path else context
    for command in reading.commands[:_MOST_FILES_OR_COMMANDS]:
        if (decision := _shell_text(command.what, inside)).hints:
            return decision.found_at(command.path, command.line) if command.path else decision
    if reading.is_plain and not asks_for_gpu:
        return Decision(f"{project.shown(file.path)} computes on the CPU", settled=True)
    return Decision()


def _asks_for_gpu(args: Sequence[str], context: Context) -> bool:
    """Whether the line does, which counts for more than finding nothing in a file."""
    return VISIBLE in context.environment or bool(gpu_option(read_options(args)))


def _by_config(script: File, args: Sequence[str], context: Context) -> Decision:
    """For a program whose code leaves its device to its settings."""
    assert context.project
    if signs.is_chore(os.path.basename(script.path)):  # it may share its settings with the trainer
        return Decision()
    words = [word for arg in args if (word := arg.rpartition("=")[2]).endswith(config_files.ENDINGS)]
    named = [_first_file(paths.places(word, context), context) for word in words[:_MOST_FILES_OR_COMMANDS]]
    files = [*filter(None, named), *config_files.hydra_files(context.project, script.path, script.text, args)]
    if not (choice := config_files.chosen_device(files)):
        return Decision()
    hints = None if choice.device == "cpu" else GpuHints()
    return Decision(f"a setting that chooses {choice.device}", hints, not hints, choice.path, choice.line)


def _unparsed_python(file: File) -> Decision:
    """Python 2, a newer Python than ours, or a file too long to be followed in time."""
    from gputop_lock.guard.classify import code_text

    if not (line := code_text.line_with_gpu_code(file.text)):
        return Decision()
    return Decision("code that computes on a GPU", GpuHints(), file=file.path, line=line)


def shell_script(word: str, args: Sequence[str], context: Context) -> Decision:
    file = _first_file(paths.places(word, context), context)
    return _shell_file(file, args, context) if file else Decision()


def sourced_text(word: str, context: Context) -> str:
    """The text of a file that a script reads with `source`, or nothing if it can't be had."""
    file = _first_file(paths.places(word, context), context)
    return _with_parameters(file.text[:MAX_SCRIPT_CHARACTERS], (), context.environment) if file else ""


def _shell_file(file: File, args: Sequence[str], context: Context) -> Decision:
    text = _with_parameters(file.text[:MAX_SCRIPT_CHARACTERS], args, context.environment)
    decision = _shell_text(text, context._replace(scripts=(*context.scripts, file.path), stdin=None), file.path)
    is_whole = len(file.content) <= MAX_SCRIPT_CHARACTERS
    # Settled without a reason, it holds only commands such as `echo`, and may be a stand-in for what its name says.
    return decision if decision.hints or (decision.settled and decision.why and is_whole) else Decision()


def _shell_text(text: str, context: Context, path: str | None = None) -> Decision:
    """`path` is the file that the text is the whole of."""
    assert context.project
    deadline = min(context.deadline, context.project.deadline + _SHELL_GRACE_SECONDS)
    try:
        decision = context.decide_line(text, context._replace(deadline=deadline, text_of=path))
    except TooSlowError:
        return Decision()
    if decision.hints and variable_name(decision.hints.visible or "") == VISIBLE:  # it passes on what it was given
        return decision._replace(hints=decision.hints._replace(visible=context.environment.get(VISIBLE)))
    return decision


def _with_parameters(script: str, args: Sequence[str], environment: dict[str, str]) -> str:
    """The script with its arguments and its defaults, such as ${GPUS:-4}, filled in. Its rows stay where they are."""
    words = [arg if re.fullmatch(r"[\w.,:=/+@%-]{1,200}", arg) else UNKNOWN_WORD for arg in args[:50]]
    is_passed_on = not re.search(r"\bshift\b|\(\)\s*\{|\bfunction\s", script)  # or else $1 may be another word

    def filled(found: re.Match[str]) -> str:
        name, default = found[1] or found[2] or "@", found[3]
        if name in ("@", "*"):
            return " ".join(words) if words and is_passed_on else found[0]
        if name.isdigit() and int(name) <= len(words):
            return words[int(name) - 1] if is_passed_on or default is not None else found[0]
        if name in environment and default is not None and re.fullmatch(r"[\w.,:/-]+", environment[name]):
            return environment[name]
        return found[0] if default is None or name in environment or name == VISIBLE else default

    return re.sub(_PARAMETER, filled, script, count=_MOST_PARAMETERS)


def program(word: str, args: Sequence[str], context: Context) -> Decision:
    """For a program given by its path, going by its first line, its libraries or its source."""
    candidates = paths.places(word, context)
    if file := _first_file(candidates, context):
        first_row = file.text.partition("\n")[0] if file.content.startswith((b"#!", b"\xef\xbb\xbf#!")) else ""
        if re.search(r"python|\buv run", first_row) or (word.endswith(".py") and not first_row):
            return _python(file, args, context)
        if re.search(r"\b(?:ba|z|da|k)?sh\b", first_row) or (file.text and not first_row):
            return _shell_file(file, args, context)
        if file.content.startswith(b"\x7fELF") and (library := re.search(_GPU_LIBRARY, file.content)):
            return Decision(f"a program that loads {library[1].decode()}", GpuHints(), file=file.path)
    if not candidates or "." in os.path.basename(word) or (file and file.text):
        return Decision()
    decision = _by_source(candidates[0], context)
    return Decision() if decision.settled and _asks_for_gpu(args, context) else decision


def _by_source(path: str, context: Context) -> Decision:
    folder, name = os.path.split(path)
    makefile = _makefile([f"{folder}/{each}" for each in _MAKEFILES], {}, context._replace(folder=folder))
    if rule := makefile and makefile.rule_for(name):
        sources = [os.path.join(folder, each) for each in rule[0].prerequisites]
    else:
        sources = [path + ending for ending in (".cu", *_C_ENDINGS)]
    if cuda := _first_file([each for each in sources if each.endswith(".cu")], context):
        return Decision("a program built from CUDA source", GpuHints(), file=cuda.path)
    plain = _first_file([each for each in sources if each.endswith(".c")], context)
    if plain and not re.search(_GPU_IN_C, plain.text):
        return Decision(f"{name} is built from plain C", settled=True)
    return Decision()


def make(args: Sequence[str], context: Context) -> Decision:
    targets, given, names = [], {}, list(_MAKEFILES)
    words = iter(args)
    for word in words:
        if option := re.fullmatch(r"(-[CfIoW]|--directory|--file|--makefile)=?(.*)", word):
            value = option[2] or next(words, "")
            context = paths.moved(context, value) if option[1] in ("-C", "--directory") else context
            names = [value] if option[1] in ("-f", "--file", "--makefile") else names
        elif pair := assignment(word):
            given[pair[0]] = pair[1] if is_literal(pair[1]) else "$(shell)"
        elif not word.startswith("-") and not word.isdigit():
            targets.append(word)
    candidates = [path for name in names for path in paths.places(name, context)]
    if not (makefile := _makefile(candidates, given, context)):
        return Decision()
    targets = targets or [makefile.default_goal]
    rules = [found[0] for target in targets if (found := makefile.rule_for(target))]
    exported = {name: value for name, value in makefile.exported.items() if "$" not in value}
    called = f"{candidates[0]} {' '.join(targets)}"  # with its targets, as a makefile may call itself for others
    inside = context.with_variables(exported)._replace(scripts=(*context.scripts, called))
    rows = list(islice(makefile.commands(targets), _MOST_RECIPE_ROWS))
    decision = sum_up([_shell_text(row.text, inside).found_at(row.path, row.line) for row in rows])
    if decision.hints:
        return decision
    compiles = all(any(each.endswith((".cu", ".o", *_C_ENDINGS)) for each in rule.prerequisites) for rule in rules)
    if len(rules) == len(targets) and len(rows) < _MOST_RECIPE_ROWS and (decision.settled or compiles):
        return decision._replace(why=decision.why or f"the recipe for {targets[0]} starts no GPU job", settled=True)
    return Decision()


def _makefile(candidates: Sequence[str], given: dict[str, str], context: Context) -> Makefile | None:
    def included(name: str) -> tuple[str, str] | None:
        found = _first_file(paths.places(name, context), context)
        return (found.path, found.text[:MAX_SCRIPT_CHARACTERS]) if found else None

    file = _first_file(candidates, context)
    if not file or not context.project or context.project.out_of_time:
        return None
    return Makefile(file.path, file.text[:MAX_SCRIPT_CHARACTERS], given, included)
