"""Decides whether one simple command computes on this machine's GPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from gputop_lock.guard import tables
from gputop_lock.guard.classify import containers, named, paths, signs
from gputop_lock.guard.classify.decision import LOCKED, Context, Decision, sum_up
from gputop_lock.guard.classify.hints import (
    GpuHints,
    cpu_option,
    gpu_option,
    hides_every_gpu,
    read_hints,
    read_options,
    read_ranks,
)
from gputop_lock.guard.classify.learned import with_lesson
from gputop_lock.guard.shell import wrappers
from gputop_lock.guard.shell.words import assignment, is_literal, program_name, shown, variable_name
from gputop_lock.guard.tables import VISIBLE

MAX_WRAPPERS = 40
_Reader = Callable[[str, Sequence[str], Context], Decision]


def _no(why: str = "") -> Decision:
    return Decision(why, settled=True)


def decide(argv: Sequence[str], context: Context) -> Decision:
    """`argv` may start with assignments."""
    at = 0
    while at < len(argv) and assignment(argv[at]):
        at += 1
    context = context.with_variables(dict(pair for word in argv[:at] if (pair := assignment(word))))
    argv, context = argv[at:], context._replace(depth=context.depth + 1)
    if not argv or context.depth > MAX_WRAPPERS:
        return _no()
    name = program_name(argv[0])
    if name == "gpulock" or (
        name == "flock" and any(wrappers.is_lock_file(shown(word), context.lock_folder) for word in argv[:6])
    ):
        return _no(LOCKED if name == "flock" or {"run", "batch", "sweep"} & set(argv[1:2]) else "")
    if name in tables.REMOTE:
        return _no(f"{name} does its work elsewhere")
    if name == "nvcc" and {"-run", "--run"} & set(argv):
        return Decision("nvcc --run", GpuHints())
    if name in tables.HARMLESS:
        return _no()
    return with_lesson(_through_wrapper(name, argv, context) or _by_kind(name, argv, context), argv, context)


def _in_tmux(argv: Sequence[str], context: Context) -> Decision:
    if hides_every_gpu(context.environment.get(VISIBLE, "0")):  # a server that is already running won't hear of it
        context = context.without(VISIBLE)
    commands = [argv[start:end] for start, end, _ in wrappers.tmux_payloads(argv)]
    decision = sum_up(
        [decide(each, context) if each[1:] else context.decide_line(each[0], context) for each in commands]
    )
    return decision._replace(hints=decision.hints and decision.hints._replace(detached=True))


def _through_wrapper(name: str, argv: Sequence[str], context: Context) -> Decision | None:
    if name == "tmux":
        return _in_tmux(argv, context)
    if found := wrappers.script_words(argv):
        words = argv[found:]
        if name == "parallel" and {"-S", "--sshlogin"} & set(argv[:found]):
            return _no("parallel does its work elsewhere")
        if name == "trap":
            words = words[:1]
        if name == "parallel" and (not words or words[0] == ":::"):
            return context.decide_line("\n".join(words[1:]) or context.stdin or "", context)
        return context.decide_line(("\n" if name == "hyperfine" else " ").join(words), context)
    if name in ("find", "fd"):
        starts = [at for at, word in enumerate(argv) if word in ("-exec", "-execdir", "-x", "--exec")]
        return sum_up([decide(argv[start + 1 : end], context) for start, end in pairwise([*starts, len(argv)])])
    found = wrappers.inner_start(argv)
    own, inner = (argv[:found], argv[found:]) if found else (argv, ())
    resets = name in tables.RESET_ENVIRONMENT and not any(re.match("-[A-Za-z]*E|--preserve-env", arg) for arg in own)
    if blind := resets or (name == "env" and bool({"-i", "-", VISIBLE} & set(own))):
        visible = context.environment.get(VISIBLE)
        # The command won't see the devices that were named around it, but they show that it wants a GPU.
        context = context.without(VISIBLE)
        if resets and visible and not hides_every_gpu(visible):
            context = context.with_variables({VISIBLE: ",".join(map(str, range(visible.count(",") + 1)))})
    if name in tables.TAKE_COMMAND_STRING or (name in ("flock", "runuser") and "-c" in argv[: len(own) + 1]):
        flags = (at for at, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c|--command|--run", word))
        decision = context.decide_line(next((argv[at + 1] for at in flags), ""), context)
    elif not found:
        return None
    elif tables.QUERY_OPTIONS.get(name, frozenset()) & set(own) or {"--help", "--version"} & set(own):
        return _no(f"{name} only looks something up")
    else:
        context = context.with_variables(dict(pair for word in own if (pair := assignment(word))))
        context = paths.inside_wrapper(own, context)
        decision = decide(["python", "-m", *inner] if own[-1] in ("-m", "--module") else inner, context)
    if not decision.hints:
        return decision
    if blind:
        return decision._replace(hints=decision.hints._replace(blind=True))
    if name in tables.MPI_LAUNCHERS:
        return decision._replace(hints=decision.hints._replace(ranks=read_ranks(read_options(own))))
    return decision


def _by_kind(name: str, argv: Sequence[str], context: Context) -> Decision:
    args = argv[1:]
    if name in tables.CONTAINER_TOOLS:
        return _container(name, args, context)
    if name in tables.SHELLS:
        return _shell(args, context)
    language = (variable_name(name) or name).rstrip("0123456789.").removesuffix("_bin")
    if language in tables.INTERPRETERS or (language == "py" and not is_literal(name)):
        return _interpreter(language, args, context)
    if (content := context.files.get(name)) is not None:
        if name.endswith(".py") or "python" in content.partition("\n")[0]:
            return _code(content, args, context)
        return context.decide_line(content, context)
    if name in ("make", "gmake"):  # it exports the variables among its arguments
        context = context.with_variables(dict(pair for arg in args if (pair := assignment(arg))))
    if name not in tables.KNOWN and (inner := _inside_unknown_wrapper(args, context)):
        return inner
    return _weigh(
        name,
        args,
        context,
        lambda: signs.program_sign(argv[0], args, name in context.files),
        lambda: _read_program(name, argv, context),
    )


def _read_program(name: str, argv: Sequence[str], context: Context) -> Decision:
    args = argv[1:]
    if name in ("make", "gmake"):
        return named.make(args, context)
    if name in tables.TEST_RUNNERS:
        return Decision() if signs.deselects_gpu(args) else named.python_files(args, context)
    if name in tables.APP_SERVERS:
        modules = (arg.partition(":")[0] for arg in args if re.fullmatch(r"[\w.]+:[A-Za-z_][\w.()]*", arg))
        module = next(modules, None)
        return named.python_module(module, (), context, "__init__.py") if module else named.python_files(args, context)
    if name in tables.KNOWN or name in context.files:
        return Decision()
    if "/" in argv[0] or name.endswith((".py", ".sh")):
        return named.program(argv[0], args, context)
    return named.project_command(argv[0], args, context) if context.in_runner else Decision()


def _inside_unknown_wrapper(args: Sequence[str], context: Context) -> Decision | None:
    """An unknown program followed by a whole command, as in `retry 3 python train.py`, is taken to run it."""
    for at, arg in enumerate(args[:-1][:20]):
        if arg in ("ssh", "submit"):
            return _no(f"{arg} does its work elsewhere")
        if re.fullmatch(r"python[0-9.]*|torchrun|accelerate|vllm", program_name(arg)):
            decision = decide(args[at:], context)
            return decision if decision.hints else None
    return None


def _weigh(
    name: str,
    args: Sequence[str],
    context: Context,
    find_sign: Callable[[], signs.Sign],
    read_files: Callable[[], Decision] = Decision,
) -> Decision:
    """The rules common to all programs. What its files show counts for more than the sign in its words."""
    queries = tables.HELP_OPTIONS | tables.QUERY_OPTIONS.get(name, frozenset())
    if asked := next((arg for arg in args if arg in queries or arg.startswith("--help=")), None):
        following = args[args.index(asked) + 1 :][:1]
        takes_value = asked in ("-h", "--version") and name != "ffmpeg"  # as in `-h HOST` and `--version 2`
        if not (takes_value and following and not following[0].startswith("-")):
            return _no(f"{asked} only prints")
    environment = context.environment
    visible = environment.get(VISIBLE)
    if visible is not None and hides_every_gpu(visible):
        return _no(f"{VISIBLE} hides every GPU")
    options = read_options(args)
    flag = gpu_option(options)
    on_cpu = cpu_option(options) or next(
        (f"{key}=cpu" for key in tables.CPU_VARIABLES if environment.get(key, "").lower() == "cpu"), None
    )
    if on_cpu and not (flag and "cuda" in flag):
        return _no(f"{on_cpu} keeps it off the GPU")
    read = read_files() if context.project and name != "setup.py" else Decision()
    if read.settled:
        return read
    sign = read.why if read.hints else find_sign()
    if sign is False:
        return _no()
    variables = (
        key
        for key, value in environment.items()
        if key == VISIBLE
        or key.startswith(tables.GPU_VARIABLE_STARTS)
        or (key in tables.CPU_VARIABLES and "cuda" in value)
    )
    why = sign or (flag and f"{name} with {flag}") or next((f"{name} with {key} set" for key in variables), None)
    if not why:
        return Decision()
    devices = [f"device={environment[key]}" for key in tables.CPU_VARIABLES if "cuda:" in environment.get(key, "")]
    hints = read_hints([*options, *read_options(devices)])._replace(visible=visible)
    if name in tables.MPI_LAUNCHERS:
        hints = hints._replace(ranks=read_ranks(options))
    if name == "deepspeed" and (hints.wanted or hints.ordinals) and visible is None:
        hints = hints._replace(blind=True)  # given a count or a list, its launcher sets the variable afresh
    if read.hints:
        return read._replace(hints=_with_hints_from_files(hints, read.hints, names_device=bool(flag)))
    return Decision(str(why), hints)


def _with_hints_from_files(stated: GpuHints, read: GpuHints, names_device: bool) -> GpuHints:
    """A script's own CUDA_VISIBLE_DEVICES replaces the line's, but a device in its code may be a mere default."""
    return read._replace(
        visible=stated.visible if read.visible is None else read.visible,
        ordinals=stated.ordinals or (() if names_device else read.ordinals),
        wanted=read.wanted or stated.wanted,
    )


def _script(path: str, args: Sequence[str], context: Context, read: _Reader | None) -> Decision:
    is_rewritten = program_name(path) in context.files  # by this line, so what is on the disk is out of date
    return _weigh(
        path.rpartition("/")[2],
        args,
        context,
        lambda: signs.script_sign(path, args),
        lambda: read(path, args, context) if read and not is_rewritten else Decision(),
    )


def _shell(args: Sequence[str], context: Context) -> Decision:
    at = wrappers.skip_options(["", *args], 1, frozenset(("-o", "-O", "-eo", "-euo", "-euxo", "--rcfile"))) - 1
    letters = "".join(arg for arg in args[:at] if re.fullmatch("-[a-zA-Z]+", arg))
    if "n" in letters or "--version" in args[:at]:
        return _no("the shell runs nothing")
    if at == len(args) or "s" in letters:
        return context.decide_line(context.stdin, context._replace(stdin=None)) if context.stdin else Decision()
    if "c" in letters:
        return context.decide_line(args[at], context)
    if content := context.files.get(program_name(args[at])):
        return context.decide_line(content, context)
    if re.search(r"activate|rc$|profile$|env(\.sh)?$|conda\.sh$|\.run$", args[at]):
        return _no()
    return _script(args[at], args[at + 1 :], context, named.shell_script)


def _interpreter(language: str, args: Sequence[str], context: Context) -> Decision:
    at = 0
    while at < len(args) and args[at].startswith("-") and args[at] != "-":
        option, rest = args[at], args[at + 1 :]
        if option in ("-V", "--version", "-h", "--help"):
            return _no(f"{option} only prints")
        if rest and re.fullmatch(r"-[uBOIsSq]*c|-e|--eval|-batch", option):
            return _code(rest[0], rest[1:], context)
        if rest and re.fullmatch(r"-[uBOIsSq]*m", option):
            return _module(rest[0], rest[1:], context)
        at += 2 if option in ("-W", "-X", "-t") else 1
    if at == len(args) or args[at] == "-":
        return _code(context.stdin or "", args[at + 1 :], context)
    name = program_name(args[at])
    if (content := context.files.get(name)) and (decision := _code(content, args[at + 1 :], context)).hints:
        return decision
    read = named.python_file if language in ("python", "ipython", "pypy", "py") else None
    if "." not in name and language == "python":
        by_name = decide(args[at:], context)
        return by_name if by_name.hints or by_name.settled else _script(args[at], args[at + 1 :], context, read)
    return _script(args[at], args[at + 1 :], context, read)


def _code(code: str, args: Sequence[str], context: Context) -> Decision:
    from gputop_lock.guard.classify import code_text

    use = code_text.code_sign(code)
    sign: signs.Sign = use[0] if use else False if code_text.is_query(code) else None
    decision = _weigh(
        "inline code",
        args,
        context,
        lambda: sign,
        lambda: named.python_text(code, args, context) if sign is None else Decision(),
    )
    if use and (hints := decision.hints):
        stated = {key: value for key, value in use[1]._asdict().items() if value}
        return decision._replace(hints=hints._replace(**stated))
    return decision


def _module(module: str, args: Sequence[str], context: Context) -> Decision:
    name = module.lower()
    package = name.partition(".")[0]
    if name in tables.HARMLESS or package in ("pip", "json", "tensorboard", "huggingface_hub", "gputop_lock"):
        return _no()
    if name in tables.KNOWN | tables.APP_SERVERS:
        return decide([name, *args], context)
    if name == "timeit":
        return _code("\n".join(args), (), context)
    if package in tables.GPU_PACKAGES | tables.GPU_VERBS.keys():
        return _weigh(module, args, context, lambda: not signs.is_chore(name.rpartition(".")[2]) and module)
    return _script(module, args, context, named.python_module)


def _container(tool: str, args: Sequence[str], context: Context) -> Decision:
    if containers.is_remote(args, context.environment):
        return _no(f"{tool} does its work elsewhere")
    container = containers.read_container(tool, args)
    if not container:
        return _no()
    if not container.given and not container.existing:
        return _no("the container is given no GPU")
    environment = container.environment if container.hints.blind else context.environment | container.environment
    command = container.command
    if command and command[0].startswith("-"):  # options for the image's own program
        command = [tool + "-image", *command]
    inside = decide(command, context._replace(environment=environment, project=None)) if command else Decision()
    # An idle container is started to be used later, so only a command that ends by itself clears it.
    idle = any(word in ("infinity", "/dev/null") for word in command)
    if (inside.settled and not idle) or not (container.given or inside.hints):
        return inside
    hints = container.hints
    if hints.visible is None and hints.wanted is None:
        hints = (inside.hints or GpuHints(environment.get(VISIBLE)))._replace(
            blind=hints.blind, detached=hints.detached
        )
    elif hints.visible is None and inside.hints and inside.hints.visible:
        hints = hints._replace(visible=inside.hints.visible, wanted=None)
    return Decision(f"{tool} with {container.given}" if container.given else inside.why, hints)
