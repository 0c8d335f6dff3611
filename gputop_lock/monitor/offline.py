"""A Snapshot from the shared files alone: no driver, no history, nothing written."""

import os
import time

from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.config import Settings
from gputop_lock.locks.board import Board
from gputop_lock.model import Driver, Snapshot
from gputop_lock.records.inventory import read_inventory
from gputop_lock.records.switch import is_enabled


def host_name() -> str:
    return clean(os.uname().nodename, 64)


def offline_snapshot(
    settings: Settings, folders: Folders, *, brief: bool = False, forecast: bool = True, every_waiter: bool = False
) -> Snapshot:
    """The GPUs' readings are the inventory's, as old as `driver.read_at`; the waiters' reasons don't rest on them.

    A `brief` one with no waiters has no expected ends, drains or bookings.
    """
    board, inventory = Board(folders), read_inventory(folders)
    waiting, plugins = board.waiting(), board.plugin_waiters()
    snapshot = Snapshot(
        time.time(),
        host_name(),
        os.geteuid(),
        is_enabled(folders),
        Driver("stale", "from the inventory", read_at=inventory.at) if inventory else Driver("none", "no inventory"),
        inventory.gpus if inventory else (),
        tuple(claim.job for claim in board.live_claims()),
        cap_percent=settings.max_memory_percent,
    )
    stored, more = board.stored()
    snapshot = snapshot._replace(more_waiting=more)
    if brief and not (waiting or plugins or stored):
        return snapshot
    from gputop_lock.records.terms import TermsReader  # late, since a prompt pays for every import
    from gputop_lock.scheduling.forecast import starts
    from gputop_lock.scheduling.overview import with_queue, with_the_rest

    queue = [*(each.job for each in waiting), *stored], [each.job for each in plugins]
    snapshot = with_queue(
        snapshot, *queue, settings.busy_memory, TermsReader(folders).read(), starts if forecast else lambda _machine: ()
    )
    return with_the_rest(snapshot, board.stored(whole=True)[0]) if every_waiter and more else snapshot
