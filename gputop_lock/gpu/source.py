"""What the rest of the program asks of a driver."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from gputop_lock.model import Driver, Gpu

PATIENCE_SECONDS = 10.0


class Reading(NamedTuple):
    driver: Driver
    gpus: tuple[Gpu, ...] = ()
    fresh: bool = True  # False where `gpus` is what the driver said before it fell silent, or nothing
    own_indexes: bool = True  # False where `gpus` is numbered as someone else saw them


class GpuSource(Protocol):
    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
        routine: bool = False,
    ) -> Reading:
        """Reads the GPUs, and must work in a forked child.

        A `patience` under PATIENCE_SECONDS limits the whole wait. A longer one limits only how long the driver may be
        silent: one whose calls keep returning is slow, and not dead.
        Where `only` names UUIDs, other GPUs may be left out. `meanwhile` is called while the answer is slow.
        `detailed` adds fan, clocks and each process's share, which cost more and are seldom looked at.
        A `routine` reading is one of a series, and no grant may rest on it. It may repeat what was read up to 15
        seconds ago of the power limit, ECC errors, MIG mode, compute mode and recovery, and of a process's command.
        """
        ...
