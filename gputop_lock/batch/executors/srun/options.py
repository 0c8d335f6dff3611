"""Reads the user's options for srun as srun itself would. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError

# These would take the task's output, and with it the proof of its end, past the log; or would run no task at all.
_RESERVED = frozenset({"output", "error", "chdir", "pty", "test-only", "multi-prog", "async"})
# These would hide srun's word that the job is queued, or put "0: " before each line of the log.
_LEFT_OUT = frozenset({"quiet", "label"})
GPU_COUNTS = frozenset({"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"})
PER_GPU = frozenset({"cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq"})
MEMORY = frozenset({"mem", "mem-per-cpu", "mem-per-gpu"})
CPUS = frozenset({"cpus-per-task", "cpus-per-gpu", "tres-per-task", "whole", "overcommit"})
_FLAGS = _LEFT_OUT | {"pty", "test-only", "multi-prog", "async", "whole", "overcommit", "overlap"}
# An exact name is no abbreviation of a longer one, which is why `ntasks` is here.
_OTHERS = frozenset({"gres", "comment", "job-name", "jobid", "clusters", "ntasks", "overlap"})
_NAMES = _RESERVED | _LEFT_OUT | GPU_COUNTS | PER_GPU | MEMORY | CPUS | _OTHERS
_LETTERS = {"o": "output", "e": "error", "D": "chdir", "Q": "quiet", "l": "label", "G": "gpus", "c": "cpus-per-task"}
_LETTERS |= {"O": "overcommit", "J": "job-name", "M": "clusters"}
_FLAG_LETTERS, _OPTIONAL_LETTERS = "EhHlOQsuvVXZ", "IkK"
# An entry of --gres or --tres-per-task that is a GPU or a part of one, with its count.
GPU_ENTRY = re.compile(r"(?:gres[:/])?(?:gpu|mps|shard)(?::[^=]*?)??(?:[:=](\d+))?")


class Option(NamedTuple):
    name: str  # in full; empty for one that gpulock has no interest in
    value: str
    words: tuple[str, ...]


def read_options(words: Sequence[str]) -> list[Option]:
    """Raises UsageError for one that can't be used."""
    options, rest = [], list(words)
    while rest:
        word = rest.pop(0)
        if word in ("-", "--") or not word.startswith("-"):
            raise UsageError(f"'{clean(word, 40)}' is not an option of srun: each task brings its own command")
        option = _long(word, rest) if word.startswith("--") else _short(word, rest)
        if option.name in _RESERVED:
            spelt = word if word.partition("=")[0] == f"--{option.name}" else f"{word} (--{option.name})"
            raise UsageError(f"srun's {clean(spelt, 60)} can't be used: gpulock runs each task and keeps its log")
        if option.name not in _LEFT_OUT:
            options.append(option)
    return options


def value_of(options: Sequence[Option], name: str) -> str | None:
    """The last one counts."""
    return next((each.value for each in reversed(options) if each.name == name), None)


def gpus_in(entries: str) -> int:
    return sum(int(found[1] or 1) for each in entries.split(",") if (found := GPU_ENTRY.fullmatch(each)))


def _long(word: str, rest: list[str]) -> Option:
    start, equals, value = word[2:].partition("=")
    fits = [start] if start in _NAMES else [name for name in _NAMES if name.startswith(start)]
    name = fits[0] if len(fits) == 1 else ""  # srun refuses an ambiguous one
    if equals or name in _FLAGS or not rest or rest[0].startswith("-"):
        return Option(name, value, (word,))
    value = rest.pop(0)
    return Option(name, value, (word, value))


def _short(word: str, rest: list[str]) -> Option:
    """Takes the first letter of a bundle such as `-uG1`, and puts the others back."""
    letter, value = word[1], word[2:]
    name = _LETTERS.get(letter, "")
    if letter in _FLAG_LETTERS:
        rest[:0] = [f"-{value}"] if value else []
        return Option(name, "", (f"-{letter}",))
    if value or letter in _OPTIONAL_LETTERS or not rest:
        return Option(name, value, (word,))
    value = rest.pop(0)
    return Option(name, value, (word, value))
