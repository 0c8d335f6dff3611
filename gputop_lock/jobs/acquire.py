"""A grant that the calling process holds itself, with no keeper beside it."""

from __future__ import annotations

import atexit
import os
import signal
import threading
from time import monotonic, sleep
from typing import SupportsFloat, SupportsInt

from gputop_lock.base import procfs
from gputop_lock.errors import UsageError
from gputop_lock.jobs import cuda, process_tree
from gputop_lock.jobs.identity import describe
from gputop_lock.jobs.lease import Lease, first_reading, obtain
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.reports import send_report
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.jobs.upkeep import JobUpkeep
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import switch
from gputop_lock.scheduling.request import Request

_open: list[Grant] = []  # outermost first
_asking = threading.Lock()


def hold(monitor: Monitor, request: Request) -> Grant:
    if (_open and _open[0]._thread != threading.get_ident()) or not _asking.acquire(blocking=False):
        raise UsageError("another thread has or awaits a grant, and CUDA_VISIBLE_DEVICES belongs to the whole process")
    try:
        reading, too_late = None, False
        if switch.is_enabled(monitor.folders):
            monitor.folders.prepare()
            reading = first_reading(monitor)
            too_late = bool(reading.gpus) and cuda.is_initialised(reading.gpus)
        if too_late and not monitor.board.claim(os.environ.get("GPULOCK_JOB", "")):
            request = cuda.for_the_gpus_it_sees(request)
        lease = obtain(monitor, request, describe(request, procfs.command(os.getpid()), "python"), reading=reading)
        if _open and not _open[-1]._in_block:  # as when a notebook's cell is run again
            say(f"this process has grant {_open[-1].id} already; `gputop_lock.release()` frees it")
        return Grant(lease, steers_cuda=not too_late and not request.keep_visible)
    finally:
        _asking.release()


def release() -> None:
    """Frees every grant of this process, also one whose handle has been lost."""
    if _open:
        _open[0].release()


class Grant:
    """GPUs that are this process's until `release`, the end of a `with` block, or the end of the process."""

    def __init__(self, lease: Lease, steers_cuda: bool) -> None:
        self.id: str = lease.variables.get("GPULOCK_JOB", lease.job.id)
        self.gpus: tuple[int, ...] = tuple(gpu.index for gpu in lease.gpus)
        self.uuids: tuple[str, ...] = tuple(gpu.uuid for gpu in lease.gpus)
        self.locked: bool = not lease.unlocked
        self._lease, self._steers_cuda, self._in_block = lease, steers_cuda, False
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._tracker = Tracker(lease.monitor.settings.alerts.loss_pattern, watched=False)
        self._steward = JobUpkeep(lease, self._tracker)
        self._before = {key: os.environ.get(key) for key in lease.variables}
        os.environ.update(lease.variables)
        _open.append(self)
        atexit.register(self.release)
        self._steward.start(after_tick=lambda: _stop_if_due(self._steward, lease))

    def __repr__(self) -> str:
        return f"<Grant {self.id} of GPUs {list(self.gpus)}{'' if self in _open else ', released'}>"

    def __enter__(self) -> Grant:
        self._in_block = True
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            self._tracker.feed(f"{type(error).__name__}: {error}\n".encode(errors="replace"), 0)
        self._end(*_outcome(error) if error else (0, ""))

    def report(self, step: SupportsInt | None = None, loss: SupportsFloat | None = None) -> None:
        """Shows the values on the dashboard, and has the autopilot check them."""
        values = None if step is None else int(step), None if loss is None else float(loss)
        if holder := next((each for each in _open if each.id == self.id and not each._lease.nested), None):
            holder._tracker.report(*values)
        else:
            send_report(*values)

    def release(self) -> None:
        """Frees the GPUs, and ends any grant that was taken inside this one."""
        self._end(0, "")

    def _end(self, status: int, cause: str) -> None:
        if self not in _open or os.getpid() != self._pid:  # a forked worker must not free its parent's GPUs
            return
        while (innermost := _open[-1]) is not self:
            innermost._end(status, cause)
        _open.pop()
        atexit.unregister(self.release)
        self._steward.release()
        if self._lease.visit:
            os.close(self._lease.visit.fd)
        for key, value in self._before.items():
            os.environ.pop(key, None) if value is None else os.environ.update({key: value})
        if self._steers_cuda and self._lease.grant:
            cuda.note_first_gpus(self.uuids)
        for line in self._steward.conclude(status, cause)[1]:
            say(line)


def _outcome(error: BaseException) -> tuple[int, str]:
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None), ""
    return (-signal.SIGINT, "") if isinstance(error, KeyboardInterrupt) else (1, type(error).__name__)


def _stop_if_due(steward: JobUpkeep, lease: Lease) -> None:
    if not (stop := steward.reason_to_stop()):
        return
    say(f"{lease.job.id} stopped: {stop.cause}")
    deadline = monotonic() + lease.monitor.settings.kill_grace
    children = procfs.descendants(os.getpid(), steward.notifier.groups)
    process_tree.send(children, signal.SIGTERM)
    handled = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    if handled:
        os.kill(os.getpid(), signal.SIGTERM)
        if steward.wait_for_release(deadline - monotonic()):
            return
    # This process goes last, because the lock goes with it.
    while monotonic() < deadline and any(procfs.start_of(child.pid) == child.started for child in children):
        sleep(0.05)
    process_tree.send([*children, *procfs.descendants(os.getpid(), steward.notifier.groups)], signal.SIGKILL)
    if not steward.wait_for_release(0):
        number = signal.SIGKILL if handled else signal.SIGTERM
        steward.conclude(-number)  # the block will not get to do it
        os.kill(os.getpid(), number)
