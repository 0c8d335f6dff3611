"""The Python API: the same queue and the same view as the `gpulock` command."""

import os
import threading
from collections.abc import Iterable
from functools import cache
from typing import Literal

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.base.units import parse_duration, parse_size
from gputop_lock.config import load_settings
from gputop_lock.console import Console
from gputop_lock.gpu.watchdog import NvmlSource
from gputop_lock.jobs.acquire import Grant, hold, release
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.spec import JobSpec, Labels, Limits
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.reasons import with_reasons
from gputop_lock.scheduling.request import Request, parse_count, parse_devices

__all__ = ["Grant", "Snapshot", "acquire", "release", "snapshot"]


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
        ignore_busy=ignore_busy,
        keep_visible=keep_visible,
    )
    limits = Limits(*(None if each is None else parse_duration(each) for each in (wait, time)))
    spec = JobSpec(Command((), procfs.command(os.getpid())), request, limits, Labels(name), "python").here()
    return hold(
        Lifecycle(spec, Monitor(load_settings(), Folders.locate(), NvmlSource(keeps_a_thread=False)), Console())
    )


def snapshot() -> Snapshot:
    """The GPUs, holders, waiters and alerts now. Waits up to ten seconds for a driver that hangs."""
    source, one_reader = _reader()
    with one_reader:
        return with_reasons(Monitor(load_settings(), Folders.locate(), source).snapshot())


@cache
def _reader() -> "tuple[NvmlSource, threading.Lock]":
    """One source for all calls, so that polling a wedged driver piles up no threads."""
    return NvmlSource(keeps_a_thread=False), threading.Lock()


os.register_at_fork(after_in_child=_reader.cache_clear)  # another thread may have been reading
