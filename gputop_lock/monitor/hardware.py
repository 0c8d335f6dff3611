"""The GPUs as the driver gives them, or as the inventory remembers them when it can't."""

import time
from collections.abc import Callable, Collection, Sequence

from gputop_lock.folders import Folders
from gputop_lock.gpu.source import PATIENCE_SECONDS, GpuSource, Reading
from gputop_lock.locks.admission import Machine
from gputop_lock.locks.board import Board
from gputop_lock.locks.grant import make_lock_files
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Gpu
from gputop_lock.monitor.attribution import attribute
from gputop_lock.records.inventory import publish_inventory, read_inventory

_SOONEST_SECONDS, _LATEST_SECONDS = 2.0, 10.0  # between inventories: while memory moves, and while it does not


class Hardware:
    def __init__(self, folders: Folders, source: GpuSource | None = None) -> None:
        self._folders, self._source = folders, source
        self._published: object = None
        self._looked_at = self._published_at = -_LATEST_SECONDS

    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
    ) -> Reading:
        if self._source is None:
            from gputop_lock.gpu.watchdog import NvmlSource  # late, so that a dashboard draws while pynvml loads

            self._source = NvmlSource()
        reading = self._source.read(patience, only, meanwhile, detailed)
        if not reading.gpus or not all(gpu.uuid for gpu in reading.gpus):
            reading = reading._replace(gpus=self._completed(reading.gpus))
        if reading.driver.state == "ok" and not only:
            self._publish_if_due(reading.gpus)
        return reading

    def _publish_if_due(self, gpus: Sequence[Gpu]) -> None:
        if (now := time.monotonic()) - self._looked_at < _SOONEST_SECONDS:
            return
        self._looked_at, state = now, [(gpu.uuid, gpu.used_mib, gpu.error) for gpu in gpus]
        if state != self._published or now - self._published_at >= _LATEST_SECONDS:
            self._published, self._published_at = state, now
            publish_inventory(self._folders, gpus)
        make_lock_files(self._folders.state, [gpu.uuid for gpu in gpus if gpu.uuid])

    def _completed(self, gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
        """A lost card can't even tell its UUID, by which its holder is known."""
        inventory = read_inventory(self._folders)
        remembered = {gpu.label: gpu.without_readings() for gpu in inventory.gpus} if inventory else {}
        if not gpus:
            return tuple(remembered.values())
        return tuple(gpu if gpu.uuid else remembered.get(gpu.label, gpu)._replace(error=gpu.error) for gpu in gpus)


class QueueObserver:
    """The machine as a waiter needs it."""

    def __init__(self, hardware: Hardware, board: Board, first: Reading, busy_mib: int) -> None:
        self._hardware, self._board, self._busy_mib = hardware, board, busy_mib
        self.driver = first.driver
        # Without their errors, so that a card that has come back is read again.
        self._bare = {gpu.uuid: gpu.without_readings()._replace(error=None) for gpu in first.gpus}

    def declared(self, claims: Sequence[Ticket]) -> Machine:
        return Machine(self._bare, [claim.job for claim in claims], self._busy_mib)

    def measured(self, claims: Sequence[Ticket], only: Collection[str], meanwhile: Callable[[], object]) -> Machine:
        reading = self._hardware.read(only=only, meanwhile=meanwhile)
        self.driver = reading.driver
        gpus = reading.gpus if reading.fresh else [gpu.without_readings() for gpu in reading.gpus]
        if any(gpu.processes for gpu in gpus):
            gpus = attribute(gpus, [self._board.with_live(claim) for claim in claims])
        now = {gpu.uuid: gpu for gpu in gpus if not gpu.split}
        for uuid in (only or self._bare) if reading.driver.state == "ok" else ():
            now.setdefault(uuid, self._bare[uuid]._replace(error="gone, as after a change of MIG mode"))
        return self.declared(claims)._replace(gpus=self._bare | now)
