"""The Python API: the same queue and the same view as the `gpulock` command."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import Literal

from gputop_lock.base.folders import Folders
from gputop_lock.base.units import parse_duration, parse_size
from gputop_lock.config import load_settings
from gputop_lock.gpu.watchdog import NvmlSource
from gputop_lock.jobs.acquire import Grant, hold, release
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.request import Request, parse_count, parse_devices

__all__ = ["Grant", "Snapshot", "acquire", "release", "snapshot"]

_one_reader = threading.Lock()


def acquire(
    gpus: int | Literal["all"] | None = None,
    mem: str | int | None = None,
    *,
    devices: int | str | Iterable[int | str] | None = None,
    share: bool | None = None,
    wait: str | float | None = None,
    time: str | float | None = None,
    name: str = "",
    ignore_busy: bool = False,
    keep_visible: bool = False,
) -> Grant:
    """Waits its turn, then holds the GPUs until the grant is released. The arguments are those of `run`.

    Raises BusyError when `wait` runs out, UsageError for a request that can't be met, and GpulockError if the state
    folder is unusable. At the time limit, or on `gpulock cancel`, the process gets SIGTERM and later SIGKILL.
    """
    names = str(devices) if isinstance(devices, int | str) else ",".join(map(str, devices or ()))
    request = Request(
        gpus=None if gpus is None else parse_count(gpus),
        devices=() if devices is None else parse_devices(names),
        mem_mib=None if mem is None else parse_size(mem),
        share=share,
        wait=None if wait is None else parse_duration(wait),
        time_limit=None if time is None else parse_duration(time),
        ignore_busy=ignore_busy,
        keep_visible=keep_visible,
        name=name,
    )
    return hold(Monitor(load_settings(), Folders.locate(), NvmlSource(keeps_a_thread=False)), request)


def snapshot() -> Snapshot:
    """The GPUs, holders, waiters and alerts now. Waits up to ten seconds for a driver that hangs."""
    with _one_reader:
        return Monitor(load_settings(), Folders.locate(), _source()).snapshot()


@cache
def _source() -> NvmlSource:
    """One for all calls, so that polling a wedged driver piles up no threads."""
    return NvmlSource(keeps_a_thread=False)
