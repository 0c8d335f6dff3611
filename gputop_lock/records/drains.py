"""Which cards are out of service. Each admin writes only their own file, and the latest word on a card wins."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import KEPT_FILE_MODE
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.base.text import clean

FORMAT = 1
NAME = "drains.json"
LONGEST_REASON = 200
_MAX_BYTES = 1 << 18


class Order(NamedTuple):
    at: float
    drained: bool
    reason: str


def read_drains(folders: Folders, admins: Iterable[int]) -> dict[str, str]:
    """The reason for each drained card, by UUID."""
    return {uuid: order.reason for uuid, order in _latest(folders, admins).items() if order.drained}


def set_drained(folders: Folders, admins: Iterable[int], uuids: Iterable[str], reason: str | None) -> None:
    """Drains the cards, or with no reason puts them back. An empty one keeps a card's own. Raises OSError."""
    me, latest = os.geteuid(), _latest(folders, admins)
    orders = _orders_of(folders, me)
    for uuid in uuids:
        # Later than the order that it replaces, even if the clock has been set back.
        at = max(time.time(), latest[uuid].at + 1 if uuid in latest else 0)
        kept = latest[uuid].reason if reason == "" and uuid in latest and latest[uuid].drained else ""
        orders[uuid] = Order(at, reason is not None, reason or kept or f"by {user_name(me)}")
    stored = {"gpulock": FORMAT, "gpus": {uuid: order._asdict() for uuid, order in orders.items()}}
    folders.my_records().replace(NAME, compact(stored), KEPT_FILE_MODE)


def _latest(folders: Folders, admins: Iterable[int]) -> dict[str, Order]:
    return dict(sorted((each for uid in admins for each in _orders_of(folders, uid).items()), key=lambda each: each[1]))


def _orders_of(folders: Folders, uid: int) -> dict[str, Order]:
    read = folder.read(NAME, _MAX_BYTES) if (folder := folders.records_of(uid)) else None
    gpus = Fields.parse(read[0]).table("gpus") if read else Fields(None)
    orders = ((clean(uuid, 100), gpus.table(uuid)) for uuid in gpus.raw)
    return {
        uuid: Order(each.number("at") or 0.0, each.flag("drained"), each.text("reason", LONGEST_REASON))
        for uuid, each in orders
    }
