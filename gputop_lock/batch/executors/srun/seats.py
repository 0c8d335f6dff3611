"""Keeps overlapping steps apart, which Slurm does not: a task takes a seat for each GPU, or one for a CPU.

A seat is a name in the kernel's table of abstract sockets, on which nothing listens. It is free again once the worker
and its srun have gone, all of a user's runs on this host see it, and it needs no folder with working locks.
A step can outlive a killed srun, so its name tells its seats too.
"""

import errno
import os
import re
import socket
from collections.abc import Callable, Collection
from typing import NamedTuple

Taken = dict[int, socket.socket]  # by position, from 0
_IN_A_NAME = re.compile(r"@(gpu|cpu)([0-9]+(?:,[0-9]+)*)$")


class Seats(NamedTuple):
    job: str
    kind: str
    total: int

    def take(self, wanted: int, step_names: Callable[[], Collection[str]]) -> Taken:
        """Takes that many, or none if fewer are free. Asks for the names of the job's steps only if it may succeed."""
        free = {position: seat for position in range(self.total) if (seat := self._take(position))}
        names = step_names() if len(free) >= wanted else ()
        named = {position for name in names for kind, position in seats_in(name) if kind == self.kind}
        chosen = [position for position in free if position not in named][:wanted]
        taken = {position: free.pop(position) for position in chosen if len(chosen) == wanted}
        give_up(free)
        return taken

    def _take(self, position: int) -> socket.socket | None:
        seat = socket.socket(socket.AF_UNIX)
        try:
            seat.bind(f"\0gpulock-{os.getuid()}-slurm-{self.job}-{self.kind}-{position}")
        except OSError as error:
            seat.close()
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return seat


def name_with_seats(name: str, kind: str, taken: Taken) -> str:
    return f"{name}@{kind}{','.join(map(str, taken))}"


def seats_in(name: str) -> list[tuple[str, int]]:
    """The kind and position of each seat that a step's name tells."""
    found = _IN_A_NAME.search(name)
    return [(found[1], int(each)) for each in found[2].split(",")] if found else []


def kind_for(gpus: int | str) -> str:
    return "gpu" if gpus else "cpu"


def give_up(taken: Taken) -> None:
    while taken:
        taken.popitem()[1].close()
