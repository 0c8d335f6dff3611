"""What speaks for GPU work in each kind of program, apart from device options and variables."""

import re
from collections.abc import Sequence
from typing import Literal

from gputop_lock.guard import evidence, programs, signs
from gputop_lock.guard.demand import read_options
from gputop_lock.guard.words import program_name

# The reason to think it a GPU job; None if there is none yet; False if nothing could make it one.
Sign = str | Literal[False] | None


def program_sign(path: str, args: Sequence[str], built_by_nvcc: bool) -> Sign:
    name = program_name(path)
    operands = [arg for arg in args if not arg.startswith("-")]
    if (
        name in programs.GPU_PROGRAMS
        or name.removesuffix(".py") in programs.GPU_PROGRAMS
        or name.endswith(".llamafile")
    ):
        return name
    if name in programs.GPU_VERBS:
        verbs = [arg.removeprefix("mode=") for arg in (*args[:1], *operands[: 3 if name in signs.LATE_VERB else 1])]
        return next((f"{name} {verb}" for verb in verbs if verb in programs.GPU_VERBS[name]), False)
    if name in programs.NEED_DEVICE_FLAG:
        return (engine := evidence.video_sign(args)) and f"{name} with {engine}"
    if name in programs.TEST_RUNNERS:
        if evidence.deselects_gpu(args):
            return False
        return (found := evidence.selection_sign(args)) and f"{name} with {found}"
    if (verbs_that_run := programs.NOTEBOOK_RUNNERS.get(name)) is not None:
        if verbs_that_run and not verbs_that_run & set(args):
            return None if {"lab", "notebook"} & set(operands[:1]) else False
        notebook = next((program_name(arg) for arg in args if arg.endswith(".ipynb")), "")
        return evidence.script_sign(notebook, read_options(args))
    if name in programs.BUILD_TOOLS:
        return _build_sign(name, args, operands)
    if name in programs.MANAGERS:
        return False
    if built_by_nvcc:
        return f"{name}, built by nvcc"
    script = path.rpartition("/")[2]
    if name.endswith((".py", ".sh", ".bash")):
        return script_sign(path, args)
    if evidence.is_build_step(script):
        return False
    if evidence.is_chore(script):
        return None
    if args[:1] and args[0] in signs.TRAINING_WORDS | {"fit"} and any(arg.startswith("-") for arg in args):
        return f"{script} {args[0]}"
    if "cuda" in name.split(".")[1:] or evidence.name_sign(script, signs.MODEL_JOB_WORDS):
        return f"the name {script}"
    return evidence.option_sign(script, read_options(args))


def _build_sign(name: str, args: Sequence[str], operands: Sequence[str]) -> Sign:
    if verbs := programs.BUILD_TOOLS[name]:
        if not verbs & set(operands[:2]):
            return False
        found = evidence.selection_sign([arg.removeprefix("--config=") for arg in args]) or next(
            (arg for arg in operands[1:] if evidence.name_sign(arg, signs.MODEL_JOB_WORDS)), None
        )
        return f"{name} with {found}" if found and not evidence.is_chore(found) else None
    targets = [arg for arg in operands if "=" not in arg and not arg.isdigit()]
    if all(evidence.is_chore(target) or target == "all" for target in targets):
        return False
    for target in targets:
        runs = {"test", "run", "bench"} & set(re.split("[-_:]", target))
        if evidence.name_sign(target, signs.TRAINING_WORDS) and (runs or not evidence.name_sign(target, frozenset())):
            return f"{name} {target}"
    return None


def script_sign(path: str, args: Sequence[str]) -> Sign:
    script = path.rpartition("/")[2]
    if script == "setup.py" or (script.endswith(".sh") and evidence.is_build_step(script)):
        return False
    if script.lower() in programs.GPU_PROGRAMS:
        return script
    if args and args[0] in signs.JOB_WORDS | {"fit"} and not evidence.is_chore(script):
        return f"{script} {args[0]}"
    return evidence.script_sign(path, read_options(args))
