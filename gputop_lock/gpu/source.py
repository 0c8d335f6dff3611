"""What the rest of the program asks of a driver."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from gputop_lock.model import Driver, Gpu

PATIENCE_SECONDS = 10.0


class Reading(NamedTuple):
    driver: Driver
    gpus: tuple[Gpu, ...] = ()
    fresh: bool = True  # False where `gpus` is what the driver said before it fell silent, or nothing


class GpuSource(Protocol):
    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
    ) -> Reading:
        """Answers within `patience` seconds, whatever the driver does, and must work in a forked child.

        Where `only` names UUIDs, other GPUs may be left out. `meanwhile` is called while the answer is slow.
        `detailed` adds fan, clocks and each process's share, which cost more and are seldom looked at.
        """
        ...
