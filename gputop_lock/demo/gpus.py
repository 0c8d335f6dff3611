"""Six simulated GPUs, whose readings follow from the demo jobs that are running."""

import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.demo.scenario import GIB, PARTS, Part
from gputop_lock.demo.workload import PRESENT
from gputop_lock.gpu.source import PATIENCE_SECONDS, Reading
from gputop_lock.model import Driver, Gpu, GpuProcess

TOTAL_MIB = 80 * GIB
# Degrees that each card gains at full load. The second is badly cooled, so that there is something to warn of.
_HEATING = (40, 55, 38, 41, 39, 40)
_IDLE = 0x1  # of NVML's clock event reasons


class Load(NamedTuple):
    part: Part
    began: float
    process: GpuProcess


def uuid_of(index: int) -> str:
    return f"GPU-simulated-{index}"


def gpus_at(now: float, loads: Sequence[Load]) -> tuple[Gpu, ...]:
    return tuple(_gpu(index, now, loads) for index in range(len(_HEATING)))


def _gpu(index: int, now: float, loads: Sequence[Load]) -> Gpu:
    here = [load for load in loads if index in load.part.devices]
    processes = tuple(
        process._replace(used_mib=part.mib_at(now - began), util=round(part.util_at(now - began, index)))
        for part, began, process in here
    )
    used = min(TOTAL_MIB, sum(process.used_mib or 0 for process in processes))
    util = min(100.0, sum(load.part.util_at(now - load.began, index) for load in here))
    warmth = sum(load.part.util / 100 * min(1.0, (now - load.began) / 20) for load in here)
    temp_c = round(30 + _HEATING[index] * warmth + math.sin(now / 11 + index))
    return Gpu(
        index,
        uuid_of(index),
        "NVIDIA H100 80GB HBM3",
        used_mib=used,
        total_mib=TOTAL_MIB,
        free_mib=TOTAL_MIB - used,
        util=round(util),
        temp_c=temp_c,
        power_w=70 + 5.6 * util + 3 * math.sin(now + index),
        power_limit_w=700,
        slowdown_c=87,
        clock_reasons=0 if util else _IDLE,
        ecc_errors=0,
        processes=processes,
        fan_percent=min(100, 30 + max(0, temp_c - 40) * 3 // 2),
        core_mhz=1980 - 15 * max(0, temp_c - 70) if util else 345,
        core_max_mhz=1980,
        memory_mhz=2619,
        memory_max_mhz=2619,
    )


class SimulatedGpus:
    """A GpuSource. The demo's jobs announce themselves in its folder, so every process sees the same GPUs."""

    def __init__(self, folder: str) -> None:
        self._present = os.path.join(folder, PRESENT)

    def loads(self) -> list[Load]:
        try:
            markers = sorted(os.listdir(self._present))
        except FileNotFoundError:  # the demo is being set up, or cleared away
            return []
        loads = []
        for marker in markers:
            number, name, began = marker.split()
            if (started := procfs.start_of(pid := int(number))) is not None:
                uid, part = os.geteuid(), PARTS[name]
                process = GpuProcess(pid, None, True, uid, procfs.user_name(uid), part.cmd, started)
                loads.append(Load(part, float(began), process))
        return loads

    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
        routine: bool = False,
    ) -> Reading:
        now = time.time()
        return Reading(Driver(read_at=now), gpus_at(now, self.loads()))
