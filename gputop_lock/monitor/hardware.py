"""The GPUs as the driver gives them, or as the inventory remembers them when it can't."""

import time
from collections.abc import Callable, Collection, Sequence

from gputop_lock.base.folders import Folders
from gputop_lock.gpu.source import PATIENCE_SECONDS, GpuSource, Reading
from gputop_lock.locks.board import Board
from gputop_lock.locks.lock_files import has_other_cards, make_lock_files
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Gpu
from gputop_lock.monitor.attribution import attribute
from gputop_lock.records.inventory import cards_in, publish_inventory, read_inventory, shows_gaps
from gputop_lock.records.terms import TermsReader
from gputop_lock.scheduling.machine import Machine, gather

_SOONEST_SECONDS, _LATEST_SECONDS = 2.0, 10.0  # between inventories: while memory moves, and while it does not
_SLOW_SECONDS = 2.0
_LOST = "lost: the driver can't reach it"
_FIRST_START_SECONDS = 25.0  # a driver may initialise eight cards in one call


class Hardware:
    def __init__(self, folders: Folders, source: GpuSource | None = None) -> None:
        self._folders, self._source = folders, source
        self._published: object = None
        self._looked_at = self._published_at = -_LATEST_SECONDS
        self.on_slow: Callable[[], object] | None = None  # called once, when a reading has taken long

    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
        routine: bool = False,
    ) -> Reading:
        if self._source is None:
            from gputop_lock.gpu.watchdog import NvmlSource  # late, so that a dashboard draws while pynvml loads

            self._source = NvmlSource()
        began = time.monotonic()

        def while_slow() -> None:
            if self.on_slow and time.monotonic() - began > _SLOW_SECONDS:
                tell, self.on_slow = self.on_slow, None
                tell()
            if meanwhile:
                meanwhile()

        reading = self._source.read(patience, only, while_slow, detailed, routine)
        if not reading.gpus or not all(gpu.uuid for gpu in reading.gpus):
            reading = self._completed(reading)
        if reading.driver.state == "ok" and not only:
            self._publish_if_due(reading.gpus)
        return reading

    def read_for_a_grant(self) -> Reading:
        """Waits longer for a driver that has never answered, since without it no card can be named."""
        reading = self.read()
        return self.read(_FIRST_START_SECONDS) if reading.driver.state == "stale" and not reading.gpus else reading

    def _publish_if_due(self, gpus: Sequence[Gpu]) -> None:
        now, state = time.monotonic(), [(gpu.uuid, gpu.used_mib, gpu.withheld) for gpu in gpus]
        if now - self._looked_at < _SOONEST_SECONDS:
            return
        self._looked_at, uuids = now, [gpu.uuid for gpu in gpus if gpu.uuid]
        if uuids and (state != self._published or now - self._published_at >= _LATEST_SECONDS):
            self._published, self._published_at = state, now
            publish_inventory(self._folders, gpus, shows_gaps(gpus) or self._others_see_more(gpus, uuids))
        make_lock_files(self._folders.state, uuids)

    def _others_see_more(self, gpus: Sequence[Gpu], uuids: Sequence[str]) -> bool:
        inventory = read_inventory(self._folders) if has_other_cards(self._folders.state, uuids) else None
        return inventory is not None and not cards_in(inventory.gpus) <= cards_in(gpus)

    def _completed(self, reading: Reading) -> Reading:
        """Fills in from the inventory. A lost card can't even tell its UUID, by which its holder is known."""
        inventory = read_inventory(self._folders)
        remembered = {gpu.label: gpu.without_readings() for gpu in inventory.gpus} if inventory else {}
        if not reading.gpus:
            gpus = tuple(gpu._replace(error=_LOST) if reading.driver.lost else gpu for gpu in remembered.values())
            return reading._replace(gpus=gpus, own_indexes=inventory is None or inventory.own_indexes)
        if any(remembered.get(gpu.label, gpu).uuid != gpu.uuid for gpu in reading.gpus if gpu.uuid):
            remembered = {}  # it numbers the cards otherwise
        gpus = tuple(
            gpu if gpu.uuid else remembered.get(gpu.label, gpu)._replace(error=gpu.error, closed=gpu.closed)
            for gpu in reading.gpus
        )
        return reading._replace(gpus=gpus)


def all_lost(reading: Reading) -> bool:
    return reading.driver.lost or (bool(reading.gpus) and all(gpu.lost for gpu in reading.gpus))


class QueueObserver:
    """The machine as a waiter needs it."""

    def __init__(self, hardware: Hardware, board: Board, terms: TermsReader, first: Reading, busy_mib: int) -> None:
        self._hardware, self._board, self._terms, self._busy_mib = hardware, board, terms, busy_mib
        self.driver = first.driver
        self.latest: Machine | None = None  # as last measured
        self.on_withheld: Callable[[], object] | None = None
        self.all_lost = all_lost(first)
        # With nothing that can change, so that a card that has come back is read again.
        self._bare = {
            gpu.uuid: gpu.without_readings()._replace(error=None, closed=False, compute_mode=None, recovery=None)
            for gpu in first.gpus
        }
        self.uuids: Sequence[str] = list(self._bare)

    @property
    def changed_at(self) -> float:
        return self._terms.pasts.changed_at

    def declared(self, claims: Sequence[Ticket]) -> Machine:
        holders = [claim.job for claim in claims]
        machine = gather(self._bare.values(), holders, (), self._busy_mib, self._terms.read(holders))
        return machine._replace(measured=False)

    def measured(
        self, machine: Machine, claims: Sequence[Ticket], only: Collection[str], meanwhile: Callable[[], object]
    ) -> Machine:
        reading = self._hardware.read(only=only, meanwhile=meanwhile)
        self.driver, self.all_lost = reading.driver, all_lost(reading) and (reading.driver.lost or not only)
        gpus = reading.gpus if reading.fresh else [gpu.without_readings() for gpu in reading.gpus]
        if any(gpu.processes for gpu in gpus):
            gpus = attribute(gpus, [self._board.with_live(claim) for claim in claims])
        now = {gpu.uuid: gpu for gpu in gpus if not gpu.split}
        # A lost card that can't be named may be any of those that are missing.
        loss = next((gpu.error for gpu in gpus if gpu.lost and not gpu.uuid), None)
        loss = loss or (_LOST if reading.driver.lost else None)
        for uuid in (only or self._bare) if loss or reading.driver.state == "ok" else ():
            if uuid not in now and uuid in self._bare:
                now[uuid] = self._bare[uuid]._replace(
                    error=loss or "gone, as after a change of MIG mode", closed=not loss
                )
        cards = (self._bare | now).values()
        self.latest = gather(cards, machine.claims, machine.queue, self._busy_mib, machine.terms, self.all_lost)
        if self.on_withheld and (self.all_lost or any(gpu.lost or gpu.recovery for gpu in gpus)):
            self.on_withheld()
        return self.latest
