"""Mistakes in a command that would show only once it has its GPUs: a missing script, or too few GPUs for a launcher."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gputop_lock.base.text import clean, plural
from gputop_lock.jobs.commands.shell_lines import commands_of, without_prefixes

_RUNNER = re.compile(
    r"python[0-9.]*|ipython|torchrun|deepspeed|accelerate|fabric|mpirun|mpiexec|uv|poetry|pixi|pdm|conda|mamba|micromamba"
    r"|sh|bash|dash|zsh|ksh|Rscript|julia|papermill|timeout"
)
_SCRIPT = re.compile(r"[^-=$*?{`:][^=$*?{`:]*\.(py|sh|bash|R|jl|ipynb)")
_LAUNCHING_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
    "pdb",
    "cProfile",
)
_OTHER_FOLDER = ("--directory", "--cwd", "-C", "--wdir", "-wdir")
_COUNTS = ("nproc_per_node", "num_processes", "num_gpus")
_SHARDS = ("tensor_parallel_size", "tp_size", "tp")
_LAUNCHER = re.compile(r"(.*/)?(torchrun|deepspeed|accelerate|torch\.distributed\.\w+|accelerate\.commands\.launch)")
_SERVER = re.compile(r"(.*/)?(vllm|sglang)(\.[\w.]+)?")


def scripts_named(argv: Sequence[str], folder: str = "") -> list[str]:
    """The paths of the programs that the command plainly runs, without those that its own line may make."""
    found, earlier = [], set[str]()
    for command in commands_of(argv):
        words = without_prefixes(command)
        if words[:1] and words[0] in ("cd", "pushd"):
            if len(words) != 2 or re.search(r"[$`*]|^-$", words[1]):
                break
            folder = os.path.join(folder, os.path.expanduser(words[1]))
        elif (name := _script_in(words)) and not any(os.path.basename(name) in word for word in earlier):
            found.append(os.path.join(folder, os.path.expanduser(name)))
        earlier.update(words)
    return found


def _script_in(words: Sequence[str]) -> str | None:
    if words and "/" in words[0] and not _RUNNER.fullmatch(os.path.basename(words[0])):
        return None if re.search(r"[$`*?{]", words[0]) else words[0]
    if not (words and _RUNNER.fullmatch(os.path.basename(words[0]))):
        return None
    for before, word in pairwise(words):
        if word == "-c" or word in _OTHER_FOLDER or (before == "-m" and word not in _LAUNCHING_MODULES):
            return None
        if word.startswith((">", "<")) or word in ("docker", "ssh", "srun"):
            return None
        if _SCRIPT.fullmatch(word):
            return word
    return None


def about_missing_scripts(argv: Sequence[str], folder: str = "") -> list[str]:
    return [_missing(path, folder) for path in scripts_named(argv, folder) if not os.path.exists(path)]


def _missing(path: str, folder: str) -> str:
    from difflib import get_close_matches

    above, name = os.path.split(path)
    try:
        close = get_close_matches(name, os.listdir(above or ".")[:10_000], 1, 0.7)
    except OSError:
        close = []
    shown = path.removeprefix(f"{folder}/") if folder else path
    return clean(f"{shown} does not exist" + (f"; did you mean {close[0]}?" if close else ""), 400)


def about_launchers(argv: Sequence[str], granted: int) -> list[str]:
    return [
        f"the command says {spelled}, but the job asks for {plural(granted, 'GPU')}: add --gpus {wanted}"
        for command in commands_of(argv)
        for spelled, wanted in _counts_in(command)
        if wanted > granted
    ]


def _counts_in(words: Sequence[str]) -> Iterator[tuple[str, int]]:
    keys = _COUNTS * any(map(_LAUNCHER.fullmatch, words)) + _SHARDS * any(map(_SERVER.fullmatch, words))
    # Several machines share a launcher's --num_processes.
    if not any(re.match(r"--(cpu|num[_-]machines)\b", word) for word in words):
        for word, following in zip(words, (*words[1:], ""), strict=True):
            option, equals, value = word.partition("=")
            count = value if equals else following
            if option[:1] == "-" and option.lstrip("-").replace("-", "_") in keys and re.fullmatch("[0-9]{1,4}", count):
                yield f"{option} {count}", int(count)
            elif _SCRIPT.fullmatch(word):  # what follows is the script's own
                return
