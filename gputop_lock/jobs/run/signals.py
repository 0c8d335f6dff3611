"""Which signals to pass on, so that the job gets each exactly once, and which of them end it for good. Pure.

Front, keeper and job share a process group. What both front and keeper got went to the group, as Ctrl-C does, and so
the job has it already.
"""

import signal
from collections.abc import Container, Sequence
from typing import NamedTuple

INTERRUPTING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
_KEEPER_MAY_LAG = 0.05
_FRONT_MAY_LAG = 1.0


class Interruption(NamedTuple):
    number: int
    sender: int  # a pid; 0 for the terminal
    at: float


def standing_interruption(interruptions: Sequence[Interruption], own_pids: Container[int], since: float) -> int | None:
    """The signal for which a job is not to run again, if there is one.

    One that the job has long outlived, as Ctrl-C in a debugger, does not count. Nor does its own `kill 0`.
    """
    return next((each.number for each in interruptions if each.at >= since and each.sender not in own_pids), None)


class SignalDeduplicator:
    def __init__(self) -> None:
        self._unmatched: list[tuple[int, bool, float]] = []  # number, whether the front got it, when to stop waiting

    def hear(self, number: int, by_front: bool, now: float, job_in_group: bool) -> list[int]:
        for entry in self._unmatched:
            if entry[:2] == (number, not by_front):
                self._unmatched.remove(entry)
                return [] if job_in_group else [number]
        self._unmatched.append((number, by_front, now + (_KEEPER_MAY_LAG if by_front else _FRONT_MAY_LAG)))
        return []

    def overdue(self, now: float, job_in_group: bool) -> list[int]:
        """What only the keeper got is the group's too, if the front is dead; but `kill KEEPER` must not go unheard."""
        late = [entry for entry in self._unmatched if entry[2] <= now]
        self._unmatched = [entry for entry in self._unmatched if entry[2] > now]
        return [number for number, by_front, _ in late if by_front or number == signal.SIGTERM or not job_in_group]

    @property
    def next_deadline(self) -> float:
        return min((deadline for _, _, deadline in self._unmatched), default=float("inf"))
