"""Keeps overlapping steps apart, which Slurm does not: a task takes a seat for each GPU, or one for a CPU.

A seat is a name in the kernel's table of abstract sockets, on which nothing listens. It is free again once the worker
and its srun have gone, all of a user's runs on this host see it, and it needs no folder with working locks.
"""

import errno
import os
import socket
from typing import NamedTuple

Taken = dict[int, socket.socket]  # by position, from 0


class Seats(NamedTuple):
    job: str
    kind: str
    total: int

    def take(self, wanted: int) -> Taken:
        """Takes that many, or none if fewer are free."""
        taken: Taken = {}
        for position in range(self.total):
            if len(taken) < wanted and (seat := self._take(position)):
                taken[position] = seat
        if len(taken) < wanted:
            give_up(taken)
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


def give_up(taken: Taken) -> None:
    while taken:
        taken.popitem()[1].close()
