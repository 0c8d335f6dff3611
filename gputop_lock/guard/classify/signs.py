"""Looks for a sign of GPU work in a command: in its program, its name or its arguments."""

import re
from collections.abc import Sequence
from typing import Literal

from gputop_lock.base.text import name_parts
from gputop_lock.guard import tables
from gputop_lock.guard.classify.hints import Option, read_options
from gputop_lock.guard.shell.words import program_name

# The reason to think it a GPU job; None if there is none yet; False if nothing could make it one.
Sign = str | Literal[False] | None


def program_sign(path: str, args: Sequence[str], built_by_nvcc: bool) -> Sign:
    name = program_name(path)
    operands = [arg for arg in args if not arg.startswith("-")]
    if name in tables.GPU_PROGRAMS or name.removesuffix(".py") in tables.GPU_PROGRAMS or name.endswith(".llamafile"):
        return name
    if name in tables.GPU_VERBS:
        verbs = [arg.removeprefix("mode=") for arg in (*args[:1], *operands[: 3 if name in tables.LATE_VERB else 1])]
        return next((f"{name} {verb}" for verb in verbs if verb in tables.GPU_VERBS[name]), False)
    if name in tables.NEED_DEVICE_FLAG:
        return (engine := _video_sign(args)) and f"{name} with {engine}"
    if name in tables.TEST_RUNNERS:
        if deselects_gpu(args):
            return False
        return (found := _selection_sign(args)) and f"{name} with {found}"
    if (verbs_that_run := tables.NOTEBOOK_RUNNERS.get(name)) is not None:
        if verbs_that_run and not verbs_that_run & set(args):
            return None if {"lab", "notebook"} & set(operands[:1]) else False
        notebook = next((program_name(arg) for arg in args if arg.endswith(".ipynb")), "")
        return _script_name_sign(notebook, read_options(args))
    if name in tables.BUILD_TOOLS:
        return _build_sign(name, args, operands)
    if name in tables.MANAGERS:
        return False
    if built_by_nvcc:
        return f"{name}, built by nvcc"
    script = path.rpartition("/")[2]
    if name.endswith((".py", ".sh", ".bash")):
        return script_sign(path, args)
    if _is_build_step(script):
        return False
    if is_chore(script):
        return None
    if args[:1] and args[0] in tables.TRAINING_WORDS | {"fit"} and any(arg.startswith("-") for arg in args):
        return f"{script} {args[0]}"
    if "cuda" in name.split(".")[1:] or name_sign(script, tables.MODEL_JOB_WORDS):
        return f"the name {script}"
    return _option_sign(script, read_options(args))


def _build_sign(name: str, args: Sequence[str], operands: Sequence[str]) -> Sign:
    if verbs := tables.BUILD_TOOLS[name]:
        if not verbs & set(operands[:2]):
            return False
        found = _selection_sign([arg.removeprefix("--config=") for arg in args]) or next(
            (arg for arg in operands[1:] if name_sign(arg, tables.MODEL_JOB_WORDS)), None
        )
        return f"{name} with {found}" if found and not is_chore(found) else None
    targets = [arg for arg in operands if "=" not in arg and not arg.isdigit()]
    if all(is_chore(target) or target == "all" for target in targets):
        return False
    for target in targets:
        runs = {"test", "run", "bench"} & set(re.split("[-_:]", target))
        if name_sign(target, tables.TRAINING_WORDS) and (runs or not name_sign(target, frozenset())):
            return f"{name} {target}"
    return None


def script_sign(path: str, args: Sequence[str]) -> Sign:
    script = path.rpartition("/")[2]
    if script == "setup.py" or (script.endswith(".sh") and _is_build_step(script)):
        return False
    if script.lower() in tables.GPU_PROGRAMS:
        return script
    if args and args[0] in tables.JOB_WORDS | {"fit"} and not is_chore(script):
        return f"{script} {args[0]}"
    return _script_name_sign(path, read_options(args))


def _parts(name: str) -> set[str]:
    parts = name_parts(re.sub(r"(?i)fine[-_]tun", "finetun", name))
    return {*parts, *(word for word in ("txt2img", "img2img") if word in name)}


def is_chore(name: str) -> bool:
    """Whether a name such as plot_train_loss.py is only about GPU work. prepare_and_train.sh is not."""
    stem = re.sub(r"\.(?:py|sh|ipynb)$", "", name[:300])
    tasks = re.split(r"[-_](?:and|then)[-_]", re.split(r"[-_](?:with|from|on)[-_]", stem)[0])
    return any(map(_is_one_chore, tasks)) and not any(
        _parts(task) & tables.JOB_WORDS and not _is_one_chore(task) for task in tasks
    )


def _is_one_chore(task: str) -> bool:
    """The earlier word decides, or else the last."""
    parts = name_parts(task)
    for part in parts:
        if part in tables.CHORE_WORDS:
            return True
        if part in tables.JOB_WORDS:
            return parts[-1] in tables.CHORE_WORDS
    return False


def name_sign(name: str, job_words: frozenset[str] = tables.JOB_WORDS) -> bool:
    parts = _parts(name)
    if is_chore(name) or parts & {"cpu", "nogpu"}:
        return False
    return bool(parts & tables.GPU_WORDS or (parts & job_words and not parts & tables.CPU_WORDS))


def _is_build_step(name: str) -> bool:
    builds = not tables.BUILD_WORDS.isdisjoint(name_parts(name)[:1])
    return builds and is_chore(name) and not {"index", "engine"} & _parts(name)


def _option_sign(name: str, options: Sequence[Option]) -> str | None:
    """An option that makes sense only on a GPU."""
    for key, value, spelled, _ in options:
        if (
            key.removeprefix("use_").removeprefix("enable_") in tables.GPU_ONLY_OPTIONS
            and value not in tables.OFF_VALUES
        ):
            return f"{name} with {spelled.partition(' ')[0]}"
        if (
            (key in tables.PARALLEL_OPTIONS and value.isdigit())
            or value in tables.GPU_ONLY_VALUES.get(key.removeprefix("torch_"), ())
            or (key in tables.MODE_OPTIONS and value in tables.TRAINING_WORDS)
        ):
            return f"{name} with {spelled}"
    return None


def _script_name_sign(path: str, options: Sequence[Option]) -> str | None:
    """For a script or a module, by its name, its folder and its options."""
    parent, name = f"/{path}".split("/")[-2:]
    if tables.PLAIN_SCRIPTS.intersection(name_parts(name)[:1]) and not is_chore(name) and name_sign(parent):
        return f"the name {parent}/{name}"
    if is_chore(name):
        return None
    if found := _option_sign(name, options):
        return found
    models = [option.value for option in options if option.key in ("model", "estimator", "algo", "algorithm")]
    if any(_parts(model) & tables.CPU_WORDS for model in models if "." not in model):
        return None
    if name_sign(name):
        return f"the name {name}"
    parts = _parts(name)
    if parts & tables.MODEL_USE_WORDS and not parts & tables.CPU_WORDS and _names_model(options):
        return f"{name} with a model"
    return None


def _names_model(options: Sequence[Option]) -> bool:
    if any(option.value.startswith(("http://", "https://")) for option in options):
        return False  # a client of a server that holds the model
    return any(
        key in tables.MODEL_OPTIONS
        or value.endswith(tables.MODEL_ENDINGS)
        or ("model" in key and any(family in value for family in tables.MODEL_FAMILIES))
        for key, value, _, _ in options
    )


def _selection_sign(args: Sequence[str]) -> str | None:
    """For a test runner or a build tool: the marker, feature, file or target that selects GPU code."""
    previous = ""
    for arg in args:
        excluded = previous in tables.EXCLUDING_OPTIONS or arg.partition("=")[0] in tables.EXCLUDING_OPTIONS
        previous = arg
        if excluded or arg.startswith(("--no-", "--skip", "--cov", "--junit")):
            continue
        wanted = re.sub(r"\bnot +(?:\([^)]*\)|\S+)", "", arg[:300])
        parts = _parts(wanted)
        if parts & tables.GPU_WORDS and not parts & tables.UNIT_TEST_WORDS:
            return arg
    return None


def deselects_gpu(args: Sequence[str]) -> bool:
    return any(re.search(r"\bnot \(?\w{0,20}(?:gpu|cuda)", arg) for arg in args)


def _video_sign(args: Sequence[str]) -> str | None:
    for previous, arg in zip(["", *args], args, strict=False):
        is_file = previous == "-i" or re.search(r"\.[a-z][a-z0-9]{1,3}$", arg[-6:])
        if not is_file and any(engine in arg for engine in tables.VIDEO_ENGINES):
            return arg
    return None
