"""Works out which folder a command runs in, and which files its words may name. Pure."""

import os
import re
from collections.abc import Sequence

from gputop_lock.guard.classify.decision import Context
from gputop_lock.guard.shell.words import expand, is_literal

MAX_PATH_CHARACTERS = 1000
_FOLDER_OPTIONS = ("--directory", "--chdir", "--cwd", "--working-directory", "-wdir")
_PARENTS_SEARCHED = 3


def places(word: str, context: Context) -> list[str]:
    """The full paths that a word may stand for, likeliest first."""
    word = expand(word, {"HOME": os.path.expanduser("~"), "PWD": "."} | context.environment)
    if len(word) > MAX_PATH_CHARACTERS:
        return []
    if word == "~" or word.startswith("~/"):
        word = os.path.expanduser(word)
    starts = ["/"] if word.startswith("/") else [context.folder] if context.folder else []
    if not is_literal(word):
        # In a script, an unknown start is mostly its own folder or its project's, as in "$(dirname "$0")/train.py".
        word = word.partition("/")[2] or "."
        if not context.scripts or not is_literal(word):
            return []
        own = os.path.dirname(context.scripts[-1])
        starts = [own, os.path.dirname(own), *starts]
    return [os.path.normpath(os.path.join(start, word)) for start in starts]


def moved(context: Context, word: str) -> Context:
    return context._replace(folder=next(iter(places(word, context)), None))


def inside_wrapper(own_words: Sequence[str], context: Context) -> Context:
    """The context of the command that a wrapper runs, which may be given a folder, as by `uv run --directory`."""
    options = (*_FOLDER_OPTIONS, *["-C"] * (own_words[0] == "env"))
    for word, following in zip(own_words, [*own_words[1:], ""], strict=True):
        option, _, value = word.partition("=")
        if option in options:
            context = moved(context, value or following)
    return context._replace(in_runner=context.in_runner or "run" in own_words)


def import_roots(script_folder: str | None, context: Context) -> list[str]:
    """Where a project's modules may lie. Folders further up stand in for an editable install or a changed sys.path."""
    listed = context.environment.get("PYTHONPATH", "").split(":")[:8]
    roots = [script_folder, *(path for each in listed if each for path in places(each, context)[:1]), context.folder]
    above = script_folder or context.folder
    for _ in range(_PARENTS_SEARCHED if above else 0):
        roots += [f"{above}/src", above := os.path.dirname(above or "")]
    return list(dict.fromkeys(filter(None, [*roots, context.folder and f"{context.folder}/src"])))


class WorkingFolders:
    """The folder of a line's shell and of each subshell, as `cd`, `pushd` and `popd` change it."""

    def __init__(self, start: str | None) -> None:
        self._visited: dict[tuple[int, ...], list[str | None]] = {(): [start]}

    def of(self, subshells: tuple[int, ...]) -> str | None:
        return self._trail(subshells)[-1]

    def note(self, argv: Sequence[str], subshells: tuple[int, ...], context: Context) -> None:
        if not argv or argv[0] not in ("cd", "pushd", "popd"):
            return
        trail = self._trail(subshells)
        target = next((word for word in argv[1:] if not re.fullmatch("-[-LPe]+", word)), "~")
        if argv[0] == "popd" or target == "-":
            trail[:] = trail[:-1] or [None]
        else:
            trail.append(moved(context, target).folder)

    def _trail(self, subshells: tuple[int, ...]) -> list[str | None]:
        if subshells not in self._visited:
            self._visited[subshells] = self._trail(subshells[:-1])[-8:]
        return self._visited[subshells]
