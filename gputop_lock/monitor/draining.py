"""An admin takes cards out of service, and back."""

import os
import time
from collections.abc import Sequence

from gputop_lock.base.files import describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.base.text import index_ranges
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.model import Event, Gpu
from gputop_lock.monitor.hardware import Hardware
from gputop_lock.records import ledger
from gputop_lock.records.drains import read_drains, set_drained
from gputop_lock.records.policy_file import PolicyReader, admins
from gputop_lock.scheduling.request import find_gpu

ALL = "all"


def drain(folders: Folders, names: Sequence[str], reason: str | None) -> list[Gpu]:
    """Drains the named cards with their MIG instances, or without a reason puts the drained ones back. Returns them."""
    folders.prepare()
    gpus = Hardware(folders).read_for_a_grant().gpus
    allowed = admins(PolicyReader(folders).read().policy, folders)
    if os.geteuid() not in allowed:
        who = ", ".join(map(user_name, sorted(allowed)))
        raise UsageError(f"only an admin may drain or undrain a GPU: {who}. The policy file's `admins` adds others")
    if not gpus:
        raise UsageError("no GPU is known here: `gpulock doctor` may say why")
    named = gpus if ALL in names else [find_gpu(name, gpus) for name in names]
    chosen = [gpu for gpu in gpus if gpu in named or any(each.split and each.index == gpu.index for each in named)]
    if reason is None:
        drained = read_drains(folders, allowed)
        if not (chosen := [gpu for gpu in chosen if gpu.uuid in drained]):
            return []
    if nameless := next((gpu for gpu in chosen if not gpu.uuid), None):
        raise GpulockError(f"GPU {nameless.label} can't tell its UUID, by which a drain is remembered")
    try:
        set_drained(folders, allowed, [gpu.uuid for gpu in chosen], reason)
    except OSError as error:
        raise GpulockError(f"can't remember that: {describe(error)}") from None
    what = "put GPU {} back in service" if reason is None else "drained GPU {}"
    message = f"{user_name(os.geteuid())} {what.format(index_ranges([gpu.label for gpu in chosen]))}"
    ledger.record(
        folders, Event(time.time(), "alert", cause=f"{message}: {reason}" if reason else message, severity=10)
    )
    return chosen
