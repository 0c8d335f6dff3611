"""The Python API: the same queue and the same view as the `gpulock` command."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from time import monotonic, sleep
from typing import Literal, SupportsFloat, SupportsInt

from gputop_lock import procfs
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError
from gputop_lock.folders import Folders
from gputop_lock.gpu.watchdog import NvmlSource
from gputop_lock.jobs import family
from gputop_lock.jobs.cuda import cuda_is_initialised
from gputop_lock.jobs.identity import describe
from gputop_lock.jobs.lease import Lease, obtain
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.reports import send_report
from gputop_lock.jobs.steward import Steward
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.locks.request import Request, parse_count, parse_devices
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import switch
from gputop_lock.units import parse_duration, parse_size

_TOO_LATE = (
    "CUDA was initialised before the grant, so setting CUDA_VISIBLE_DEVICES would have no effect and this process "
    "could use a GPU that it was not granted. Call acquire() before the first CUDA call, or lock the devices that "
    "you use with acquire(devices=[...], keep_visible=True)"
)
# The GPUs of the grant under which CUDA was initialised: for the rest of its life, the process sees only these.
_bound_to: tuple[str, ...] = ()
_trackers: dict[str, Tracker] = {}  # of this process's open grants, for a nested one to report to
_one_reader, _one_holder = threading.Lock(), threading.RLock()


class Grant:
    """GPUs that are this process's until the `with` block ends."""

    def __init__(self, lease: Lease, tracker: Tracker) -> None:
        self.id: str = lease.variables.get("GPULOCK_JOB", lease.job.id)
        self.gpus: tuple[int, ...] = tuple(gpu.index for gpu in lease.gpus)
        self.uuids: tuple[str, ...] = tuple(gpu.uuid for gpu in lease.gpus)
        self.locked: bool = not lease.unlocked
        self._tracker = _trackers.get(self.id) if lease.nested else tracker

    def report(self, step: SupportsInt | None = None, loss: SupportsFloat | None = None) -> None:
        """Shows the values on the dashboard, and has the autopilot check them."""
        values = None if step is None else int(step), None if loss is None else float(loss)
        if self._tracker:
            self._tracker.report(*values)
        else:
            send_report(*values)


@contextmanager
def acquire(
    gpus: int | Literal["all"] | None = None,
    mem: str | int | None = None,
    *,
    devices: str | Iterable[int | str] | None = None,
    share: bool | None = None,
    wait: str | float | None = None,
    time: str | float | None = None,
    name: str = "",
    ignore_busy: bool = False,
    keep_visible: bool = False,
) -> Iterator[Grant]:
    """Waits its turn, then holds the GPUs for the `with` block. The arguments are `gpulock run`'s options.

    Raises BusyError when `wait` runs out, UsageError for a request that can't be met, and GpulockError if the state
    folder is unusable. At the time limit, or on `gpulock cancel`, the process gets SIGTERM and later SIGKILL.
    """
    names = devices if devices is None or isinstance(devices, str) else ",".join(map(str, devices))
    request = Request(
        gpus=None if gpus is None else parse_count(gpus),
        devices=() if names is None else parse_devices(names),
        mem_mib=None if mem is None else parse_size(mem),
        share=share,
        wait=None if wait is None else parse_duration(wait),
        time_limit=None if time is None else parse_duration(time),
        ignore_busy=ignore_busy,
        keep_visible=keep_visible,
        name=name,
    )
    with _one_thread_at_a_time():
        yield from _holding(request)


@contextmanager
def _one_thread_at_a_time() -> Iterator[None]:
    if not _one_holder.acquire(blocking=False):
        raise UsageError("another thread has or awaits a grant, and CUDA_VISIBLE_DEVICES belongs to the whole process")
    try:
        yield
    finally:
        _one_holder.release()


def _holding(request: Request) -> Iterator[Grant]:
    global _bound_to
    lease, bound = _lease(request)
    tracker = Tracker(lease.monitor.settings.alerts.loss_pattern, watched=False)
    steward = Steward(lease, tracker)
    before = {key: os.environ.get(key) for key in lease.variables}
    pid, status, cause = os.getpid(), 0, ""
    try:
        os.environ.update(lease.variables)
        _trackers[lease.job.id] = tracker
        steward.start(after_tick=lambda: _stop_if_due(steward, lease))
        yield Grant(lease, tracker)
    except BaseException as error:
        status, cause = _outcome(error)
        tracker.feed(f"{type(error).__name__}: {error}\n".encode(errors="replace"), 0)
        raise
    finally:
        if os.getpid() == pid:  # a forked worker that leaves the block must not free its parent's GPUs
            steward.release()
            del _trackers[lease.job.id]
            if lease.visit:
                os.close(lease.visit.fd)
            for key, value in before.items():
                os.environ.pop(key, None) if value is None else os.environ.update({key: value})
            if not bound and not request.keep_visible and lease.grant and cuda_is_initialised():
                _bound_to = lease.job.gpus
            for line in steward.conclude(status, cause)[1]:
                say(line)


def _lease(request: Request) -> tuple[Lease, bool]:
    """And whether CUDA was initialised already."""
    monitor = Monitor(load_settings(), Folders.locate())
    reading = None
    if switch.is_enabled(monitor.folders):
        monitor.folders.prepare()
        reading = monitor.hardware.read()
    bound = bool(reading and reading.gpus and cuda_is_initialised(reading.gpus))
    # A process that was started with its devices set has been seeing just those all along.
    as_started = (
        request.gpus is None and not request.devices and "CUDA_VISIBLE_DEVICES" in procfs.environment(os.getpid())
    )
    inside_a_job = monitor.board.claim(os.environ.get("GPULOCK_JOB", "")) is not None
    if bound and not (
        inside_a_job or as_started or (request.keep_visible and (request.devices or request.gpus == "all"))
    ):
        if not _bound_to or request.devices or request.gpus not in (None, len(_bound_to)):
            raise UsageError(_TOO_LATE)
        request = replace(request, devices=_bound_to)
    ticket = describe(request, procfs.command(os.getpid()), "python")
    return obtain(monitor, request, ticket, reading=reading), bound


def _outcome(error: BaseException) -> tuple[int, str]:
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None), ""
    return (-signal.SIGINT, "") if isinstance(error, KeyboardInterrupt) else (1, type(error).__name__)


def _stop_if_due(steward: Steward, lease: Lease) -> None:
    if not (stop := steward.reason_to_stop()):
        return
    say(f"{lease.job.id} stopped: {stop.cause}")
    deadline = monotonic() + lease.monitor.settings.kill_grace
    children = procfs.descendants(os.getpid(), steward.notifier.sessions)
    family.send(children, signal.SIGTERM)
    handled = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    if handled:
        os.kill(os.getpid(), signal.SIGTERM)
        if steward.wait_for_release(deadline - monotonic()):
            return
    # This process goes last, because the lock goes with it.
    while monotonic() < deadline and any(procfs.start_of(child.pid) == child.started for child in children):
        sleep(0.05)
    family.send([*children, *procfs.descendants(os.getpid(), steward.notifier.sessions)], signal.SIGKILL)
    if not steward.wait_for_release(0):
        number = signal.SIGKILL if handled else signal.SIGTERM
        steward.conclude(-number)  # the block will not get to do it
        os.kill(os.getpid(), number)


def snapshot() -> Snapshot:
    """The GPUs, holders, waiters and alerts now. Waits up to ten seconds for a driver that hangs."""
    with _one_reader:
        return Monitor(load_settings(), Folders.locate(), _source()).snapshot()


@cache
def _source() -> NvmlSource:
    """One for all calls, so that polling a wedged driver piles up no threads."""
    return NvmlSource()
