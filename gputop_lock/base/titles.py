"""Short forms of a command that keep what tells jobs apart."""

import re
from functools import lru_cache

from gputop_lock.base.text import cut, width

_SCRIPT = re.compile(r"[^-].*\.(py|sh|ipynb|jl|R|lua|js)")


@lru_cache(maxsize=512)
def short_command(command: str, room: int) -> str:
    """The command within `room` cells. Folders go first, then what precedes the script, and its name last."""
    if width(command) <= room:
        return command
    words = command.split()
    if not (at := _script_place(words)):
        return cut(" ".join([*map(_base_name, words[:1]), *words[1:]]), room)
    program, script, rest = _base_name(words[0]), _base_name(words[at]), words[at + 1 :]
    for lead in ([program, *words[1:at]], [program, "…"] if at > 1 else [program], []):
        if width(" ".join([*lead, script])) <= room:
            return _whole_words([*lead, script], rest, room)
    return cut(script, room)


def _script_place(words: list[str]) -> int:
    script = next((at for at, word in enumerate(words) if _SCRIPT.fullmatch(word)), None)
    return script if script is not None else words.index("-m") + 1 if "-m" in words[:-1] else 0


def _whole_words(kept: list[str], rest: list[str], room: int) -> str:
    """Half a flag says nothing, so arguments are dropped whole."""
    line = " ".join(kept)
    if width(whole := " ".join([line, *rest])) <= room:
        return whole
    for word in rest:
        if width(f"{line} {word} …") > room:
            break
        line += f" {word}"
    return f"{line} …" if width(line) + 2 <= room else line


def _base_name(path: str) -> str:
    return path.rpartition("/")[2] or path


def short_title(name: str, command: str, room: int) -> str:
    return cut(name, room) if name else short_command(command, room)


@lru_cache(maxsize=512)
def nickname(name: str, command: str, room: int) -> str:
    """What a job is called in passing: its name, or else its script alone."""
    words = command.split()
    at = _script_place(words)
    return cut(_base_name(words[at]), room) if at and not name else short_title(name, command, room)


def plain_command(command: str) -> str:
    """Without its program's folder."""
    program, space, rest = command.partition(" ")
    return (_base_name(program) if program.startswith("/") else program) + space + rest
