"""The GPUs as last read, for whoever can't or mustn't ask the driver. Each user publishes their own copy."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gputop_lock import procfs
from gputop_lock.fields import Fields, compact
from gputop_lock.files import KEPT_FILE_MODE
from gputop_lock.folders import Folders
from gputop_lock.model import Gpu

FORMAT = 1
_NAME = "inventory.json"
_MAX_BYTES = 1 << 17


class Inventory(NamedTuple):
    at: float
    gpus: tuple[Gpu, ...]  # with memory and utilisation as they were then, and no processes


def publish_inventory(folders: Folders, gpus: Sequence[Gpu]) -> None:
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
        }
        for gpu in gpus
    ]
    view = {"gpulock": FORMAT, "at": time.time(), "boot": procfs.boot_id(), "namespace": procfs.pid_namespace()}
    with suppress(OSError):
        folders.my_records().replace(_NAME, compact(view | {"gpus": entries}), KEPT_FILE_MODE)


def read_inventory(folders: Folders) -> Inventory | None:
    """The newest of this boot, as indexes can change at a reboot. A container's may number the GPUs otherwise."""
    best: tuple[tuple[bool, float], Inventory] | None = None
    for _, folder in folders.everyones_records():
        read = folder.read(_NAME, _MAX_BYTES)
        fields = Fields.parse(read[0] if read else b"")
        at = fields.number("at")
        if at is None or fields.text("boot") != procfs.boot_id():
            continue
        rank = fields.whole("namespace") == procfs.pid_namespace(), -abs(time.time() - at)
        if (best is None or rank > best[0]) and (gpus := decode_gpus(fields)):
            best = rank, Inventory(at, gpus)
    return best[1] if best else None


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
        )
        for entry in map(Fields, fields.items("gpus", 256))
        if (index := entry.whole("index")) is not None
    )
