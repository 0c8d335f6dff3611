"""Looks for signs of GPU work in a program that the tables don't settle: its name, its options, its tests."""

import re
from collections.abc import Sequence

from gputop_lock.base.text import name_parts
from gputop_lock.guard import signs
from gputop_lock.guard.demand import Option


def _parts(name: str) -> set[str]:
    parts = name_parts(re.sub(r"(?i)fine[-_]tun", "finetun", name))
    return {*parts, *(word for word in ("txt2img", "img2img") if word in name)}


def is_chore(name: str) -> bool:
    """Whether a name such as plot_train_loss.py is only about GPU work. prepare_and_train.sh is not."""
    stem = re.sub(r"\.(?:py|sh|ipynb)$", "", name[:300])
    tasks = re.split(r"[-_](?:and|then)[-_]", re.split(r"[-_](?:with|from|on)[-_]", stem)[0])
    return any(map(_is_one_chore, tasks)) and not any(
        _parts(task) & signs.JOB_WORDS and not _is_one_chore(task) for task in tasks
    )


def _is_one_chore(task: str) -> bool:
    """The earlier word decides, or else the last."""
    parts = name_parts(task)
    for part in parts:
        if part in signs.CHORE_WORDS:
            return True
        if part in signs.JOB_WORDS:
            return parts[-1] in signs.CHORE_WORDS
    return False


def name_sign(name: str, job_words: frozenset[str] = signs.JOB_WORDS) -> bool:
    parts = _parts(name)
    if is_chore(name) or parts & {"cpu", "nogpu"}:
        return False
    return bool(parts & signs.GPU_WORDS or (parts & job_words and not parts & signs.CPU_WORDS))


def is_build_step(name: str) -> bool:
    builds = not signs.BUILD_WORDS.isdisjoint(name_parts(name)[:1])
    return builds and is_chore(name) and not {"index", "engine"} & _parts(name)


def option_sign(name: str, options: Sequence[Option]) -> str | None:
    """An option that makes sense only on a GPU."""
    for key, value, spelled, _ in options:
        if key.removeprefix("use_").removeprefix("enable_") in signs.GPU_ONLY_OPTIONS and value not in signs.OFF_VALUES:
            return f"{name} with {spelled.partition(' ')[0]}"
        if (
            (key in signs.PARALLEL_OPTIONS and value.isdigit())
            or value in signs.GPU_ONLY_VALUES.get(key.removeprefix("torch_"), ())
            or (key in signs.MODE_OPTIONS and value in signs.TRAINING_WORDS)
        ):
            return f"{name} with {spelled}"
    return None


def script_sign(path: str, options: Sequence[Option]) -> str | None:
    """For a script or a module."""
    parent, name = f"/{path}".split("/")[-2:]
    if signs.PLAIN_SCRIPTS.intersection(name_parts(name)[:1]) and not is_chore(name) and name_sign(parent):
        return f"the name {parent}/{name}"
    if is_chore(name):
        return None
    if found := option_sign(name, options):
        return found
    models = [option.value for option in options if option.key in ("model", "estimator", "algo", "algorithm")]
    if any(_parts(model) & signs.CPU_WORDS for model in models if "." not in model):
        return None
    if name_sign(name):
        return f"the name {name}"
    parts = _parts(name)
    if parts & signs.MODEL_USE_WORDS and not parts & signs.CPU_WORDS and _names_model(options):
        return f"{name} with a model"
    return None


def _names_model(options: Sequence[Option]) -> bool:
    if any(option.value.startswith(("http://", "https://")) for option in options):
        return False  # a client of a server that holds the model
    return any(
        key in signs.MODEL_OPTIONS
        or value.endswith(signs.MODEL_ENDINGS)
        or ("model" in key and any(family in value for family in signs.MODEL_FAMILIES))
        for key, value, _, _ in options
    )


def selection_sign(args: Sequence[str]) -> str | None:
    """For a test runner or a build tool: the marker, feature, file or target that selects GPU code."""
    previous = ""
    for arg in args:
        excluded = previous in signs.EXCLUDING_OPTIONS or arg.partition("=")[0] in signs.EXCLUDING_OPTIONS
        previous = arg
        if excluded or arg.startswith(("--no-", "--skip", "--cov", "--junit")):
            continue
        wanted = re.sub(r"\bnot +(?:\([^)]*\)|\S+)", "", arg[:300])
        parts = _parts(wanted)
        if parts & signs.GPU_WORDS and not parts & signs.UNIT_TEST_WORDS:
            return arg
    return None


def deselects_gpu(args: Sequence[str]) -> bool:
    return any(re.search(r"\bnot \(?\w{0,20}(?:gpu|cuda)", arg) for arg in args)


def video_sign(args: Sequence[str]) -> str | None:
    for previous, arg in zip(["", *args], args, strict=False):
        is_file = previous == "-i" or re.search(r"\.[a-z][a-z0-9]{1,3}$", arg[-6:])
        if not is_file and any(engine in arg for engine in signs.VIDEO_ENGINES):
            return arg
    return None
