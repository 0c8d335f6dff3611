"""Finds the commands that a tmux call starts or types. They run under the tmux server, and outlive the call."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.guard.programs import names
from gputop_lock.guard.wrappers import skip_options

_STARTING = names("new new-session new-window neww split-window splitw respawn-pane respawnp respawn-window respawnw")
_TYPING = names("send send-keys")
_ENDS_ROW = r"(?i)enter|kpenter|escape|c-[cjlmu]"


class Payload(NamedTuple):
    """Places among the call's words. One word is a shell line; several are a program and its arguments."""

    start: int
    end: int
    typed: bool


def payloads(argv: Sequence[str]) -> list[Payload]:
    found: list[Payload] = []
    verb = skip_options(argv, 1, names("-L -S -f"))
    for end in (*(at for at, word in enumerate(argv) if word == ";"), len(argv)):
        if verb < end and argv[verb] in _TYPING:
            starts_row = True  # other keys are typed one after another, with nothing between them
            for at in range(_past_options(argv, verb + 1, end, "ctN"), end):
                ends_row = bool(re.fullmatch(_ENDS_ROW, argv[at]))
                found += [Payload(at, at + 1, True)] if starts_row and not ends_row else []
                starts_row = ends_row
        elif verb < end and argv[verb] in _STARTING and (at := _past_options(argv, verb + 1, end, "cefFlnpstxy")) < end:
            found.append(Payload(at, end, False))
        verb = end + 1
    return found


def _past_options(argv: Sequence[str], at: int, end: int, valued: str) -> int:
    while at < end and argv[at].startswith("-"):
        at += 2 if re.fullmatch(f"-[^{valued}]*[{valued}]", argv[at]) else 1
    return at
