"""Where the caller's stored queue is, and whether it needs a dispatcher. Most commands load this."""

import os
from binascii import crc32
from contextlib import suppress

from gputop_lock.base.folders import Folders, private_folder
from gputop_lock.errors import GpulockError


def queue_folder(folders: Folders) -> str:
    """One for each user, host and state folder, since several may share a home. Raises GpulockError without a home."""
    host = os.uname().nodename.replace("/", "_")
    name = f"{host}-{os.geteuid()}-{crc32(os.fsencode(folders.state.path)):08x}"
    return os.path.abspath(os.path.join(private_folder(), "queues", name))


def revive(folders: Folders) -> None:
    """Replaces a dispatcher that was killed. After a reboot it only says so: its user may want to look first."""
    if not _has_waiting_jobs(folders):
        return
    from gputop_lock.jobs.notices import say
    from gputop_lock.stored import link
    from gputop_lock.stored.store import Store

    if link.is_paused_by_a_reboot(store := Store(folders)):
        say("your stored jobs have been paused since the reboot; `gpulock resume` starts them")
    elif not link.ring(store, start=False, patient=False):
        link.ring(store)


def _has_waiting_jobs(folders: Folders) -> bool:
    with suppress(OSError, GpulockError), os.scandir(f"{queue_folder(folders)}/waiting") as names:
        return any(names)
    return False
