"""What the scheduler remembers of one user's ended jobs: a running total, so that nobody reads a ledger twice. Pure."""

import math
from binascii import crc32
from functools import lru_cache
from typing import NamedTuple

_LAST_RUNS = 5
_MOST_KEYS = 200


class Run(NamedTuple):
    """One stretch for which a job held GPUs."""

    ended: float
    seconds: float
    width: int  # how many GPUs
    waited: float = 0.0
    portion: float = 1.0  # of each, that counts as use
    command: str = ""  # its `command_key`, if it succeeded
    is_typical: bool = True  # False where its length says nothing of its user's jobs: a reservation, an attempt


@lru_cache(maxsize=1024)
def command_key(cmd: str, cwd: str, count: int) -> str:
    return format(crc32(f"{count} {cwd} {cmd}".encode(errors="replace")), "x")


def width_key(count: int) -> str:
    return f"x{count}"


def fading(seconds: float, half_life: float) -> float:
    """What is left of one GPU-second after so long."""
    return math.pow(0.5, max(0.0, seconds) / half_life)


def use_of(seconds: float, half_life: float) -> float:
    """The use that one GPU adds by being held for so long, up to now."""
    return half_life / math.log(2) * (1 - fading(seconds, half_life))


class Past:
    def __init__(self, half_life: float = 86400.0) -> None:
        self.half_life = half_life
        self.used, self.at = 0.0, 0.0  # GPU-seconds, as they had faded by then
        self.last: list[Run] = []
        # The last lengths by `command_key` of successes, and by `width_key` of all. The latest key is last.
        self.lengths: dict[str, list[float]] = {}

    def use_at(self, now: float) -> float:
        return self.used * fading(now - self.at, self.half_life)

    def copy(self) -> "Past":
        twin = Past(self.half_life)
        twin.used, twin.at, twin.last, twin.lengths = self.used, self.at, self.last, dict(self.lengths)
        return twin

    def add(self, run: Run) -> None:
        at = max(self.at, run.ended)
        added = run.width * run.portion * use_of(run.seconds, self.half_life) * fading(at - run.ended, self.half_life)
        self.used, self.at = self.use_at(at) + added, at
        if run.is_typical:
            self.last = [*self.last[1 - _LAST_RUNS :], run]
            for key in filter(None, (run.command, width_key(run.width))):
                self.lengths[key] = [*self.lengths.pop(key, [])[1 - _LAST_RUNS :], run.seconds]
                if len(self.lengths) > _MOST_KEYS:
                    del self.lengths[next(iter(self.lengths))]
