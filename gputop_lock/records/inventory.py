"""The GPUs as last read, for whoever can't or mustn't ask the driver. Each user publishes their own copy."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast, get_args

from gputop_lock.base import procfs
from gputop_lock.base.fields import Fields, compact
from gputop_lock.base.files import KEPT_FILE_MODE
from gputop_lock.base.folders import Folders
from gputop_lock.model import ComputeMode, Gpu

FORMAT = 1
# A view of only some cards has a file of its own, because 0.1.0 takes the newest inventory.json for the machine.
_WHOLE, _PARTIAL = "inventory.json", "inventory-partial.json"
_MAX_BYTES = 1 << 17


class Inventory(NamedTuple):
    at: float
    gpus: tuple[Gpu, ...]  # with memory and utilisation as they were then, and no processes
    own_indexes: bool = True  # the reader would number them alike


class _View(NamedTuple):
    at: float
    gpus: tuple[Gpu, ...]
    uid: int
    here: bool  # written in the reader's pid namespace
    partial: bool


def cards_in(gpus: Sequence[Gpu]) -> set[str]:
    return {gpu.uuid for gpu in gpus if gpu.uuid and gpu.instance is None}


def shows_gaps(gpus: Sequence[Gpu]) -> bool:
    """Whether the reading itself shows that the machine has cards which this user can't see."""
    cards = [gpu for gpu in gpus if gpu.instance is None]
    return any((gpu.minor or 0) >= len(cards) or gpu.closed for gpu in cards)


def publish_inventory(folders: Folders, gpus: Sequence[Gpu], partial: bool) -> None:
    entries = [
        {
            "index": gpu.index,
            "instance": gpu.instance,
            "uuid": gpu.uuid,
            "name": gpu.name,
            "usedMiB": gpu.used_mib,
            "totalMiB": gpu.total_mib,
            "freeMiB": gpu.free_mib,
            "util": gpu.util,
            "error": gpu.error,
            "split": gpu.split,
            "unified": gpu.unified,
            "closed": gpu.closed,
            "computeMode": gpu.compute_mode,
            "recovery": gpu.recovery,
        }
        for gpu in gpus
    ]
    view = {"gpulock": FORMAT, "at": time.time(), "boot": procfs.boot_id(), "namespace": procfs.pid_namespace()}
    with suppress(OSError):
        folders.my_records().replace(_PARTIAL if partial else _WHOLE, compact(view | {"gpus": entries}), KEPT_FILE_MODE)


def read_inventory(folders: Folders) -> Inventory | None:
    """The fullest view of this boot, with the newest readings. Indexes can change at a reboot, and in a container."""
    now, me = time.time(), os.geteuid()
    views = sorted(_views(folders), key=lambda view: -abs(now - view.at))
    usable = [view for view in views if not view.partial or (view.here and view.uid == me)]
    if not usable:
        return None
    best = max(reversed(usable), key=lambda view: (view.here, not view.partial, len(cards_in(view.gpus))))
    newer = [view for view in views if abs(now - view.at) <= abs(now - best.at)]
    latest = {gpu.uuid: gpu for view in newer for gpu in view.gpus if gpu.uuid and not gpu.error}
    gpus = tuple(gpu if gpu.error else latest.get(gpu.uuid, gpu)._replace(index=gpu.index) for gpu in best.gpus)
    # A colleague may see other cards than I do. Root sees all of them, and so do I unless a view of mine says not.
    vouching = [view for view in views if view.here and view.uid in (me, 0)]
    alike = all(not view.partial and cards_in(view.gpus) == cards_in(best.gpus) for view in vouching)
    return Inventory(best.at, gpus, bool(vouching) and alike)


def _views(folders: Folders) -> Iterator[_View]:
    for uid, folder in folders.everyones_records():
        for name in (_WHOLE, _PARTIAL):
            read = folder.read(name, _MAX_BYTES)
            fields = Fields.parse(read[0]) if read else Fields(None)
            at = fields.number("at")
            if at is not None and fields.text("boot") == procfs.boot_id() and (gpus := decode_gpus(fields)):
                here = fields.whole("namespace") == procfs.pid_namespace()
                yield _View(at, gpus, uid, here, name == _PARTIAL or not all(gpu.uuid for gpu in gpus))


def decode_gpus(fields: Fields) -> tuple[Gpu, ...]:
    return tuple(
        Gpu(
            index,
            entry.text("uuid", 100),
            entry.text("name", 100),
            entry.whole("usedMiB"),
            entry.whole("totalMiB") or None,
            entry.whole("freeMiB"),
            entry.whole("util"),
            error=entry.text("error") or None,
            instance=entry.whole("instance"),
            split=entry.flag("split"),
            unified=entry.flag("unified"),
            closed=entry.flag("closed"),
            compute_mode=cast(ComputeMode, mode)
            if (mode := entry.text("computeMode")) in get_args(ComputeMode)
            else None,
            recovery=entry.text("recovery", 20) or None,
        )
        for entry in map(Fields, fields.items("gpus", 256))
        if (index := entry.whole("index")) is not None
    )
