"""A grant that the calling process holds itself. Only if the work outlasts it does a keeper take over."""

from __future__ import annotations

import atexit
import os
import signal
import threading
import time
from typing import SupportsFloat, SupportsInt

from gputop_lock.base import procfs
from gputop_lock.base.files import fill_standard_descriptors
from gputop_lock.base.procfs import Process
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs import conclusion, cuda, process_tree, reports
from gputop_lock.jobs.lifecycle import Lifecycle, State
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.standby import Standby
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.records import switch

_open: list[Grant] = []  # outermost first
_asking = threading.Lock()


def _leave_the_grants_to_the_parent() -> None:
    global _asking
    _asking = threading.Lock()
    while _open:
        grant = _open.pop()
        grant._turn = threading.RLock()  # the upkeep's thread may have had it
        if grant._standby:
            grant._standby.close_in_a_fork()


os.register_at_fork(after_in_child=_leave_the_grants_to_the_parent)


def hold(life: Lifecycle) -> Grant:
    if (_open and _open[0]._thread != threading.get_ident()) or not _asking.acquire(blocking=False):
        raise UsageError("another thread has or awaits a grant, and CUDA_VISIBLE_DEVICES belongs to the whole process")
    try:
        fill_standard_descriptors()
        gpus = life.read_gpus().gpus if switch.is_enabled(life.monitor.folders) else ()
        too_late = bool(gpus) and cuda.is_initialised(gpus)
        if too_late and not life.monitor.board.claim(os.environ.get("GPULOCK_JOB", "")):
            life.revise(cuda.for_the_gpus_it_sees(life.spec.request))
        life.admit()
        if _open and not _open[-1]._in_block:  # as when a notebook's cell is run again
            say(f"this process has grant {_open[-1].id} already; `gputop_lock.release()` frees it")
        grant = Grant(life, steers_cuda=not too_late and not life.spec.request.keep_visible)
    except BaseException:  # as by Ctrl-C in a notebook, which lives on
        if _open and _open[-1]._life is life:
            _open[-1].release()
        elif life.holds:
            life.release()
        raise
    finally:
        _asking.release()
    if life.spec.limits.time and not life.has_thread:
        grant._end(GpulockError.exit_status, cause := "no thread can be started to enforce the time limit")
        raise GpulockError(cause)
    return grant


def release() -> None:
    """Frees every grant of this process, also one whose handle has been lost."""
    if _open:
        _open[0].release()


class Grant:
    """GPUs that are this process's until `release`, the end of a `with` block, or the end of the process."""

    def __init__(self, life: Lifecycle, steers_cuda: bool) -> None:
        lease = life.lease
        self.id: str = lease.variables.get("GPULOCK_JOB", lease.job.id)
        self.gpus: tuple[int, ...] = tuple(gpu.index for gpu in lease.gpus)
        self.uuids: tuple[str, ...] = tuple(gpu.uuid for gpu in lease.gpus)
        self.locked: bool = not lease.unlocked
        self._life, self._steers_cuda, self._in_block = life, steers_cuda, False
        self._thread, self._turn = threading.get_ident(), threading.RLock()  # the upkeep's thread acts on it too
        self._tracker = Tracker(life.monitor.settings.alerts.loss_pattern, watched=False)
        self._reports = None if lease.nested else reports.ReportPipe()
        self._standby = Standby(life, lease.grant) if lease.grant and os.getpid() != 1 else None  # nothing outlives 1
        variables = lease.variables | ({reports.VARIABLE: self._reports.address} if self._reports else {})
        self._before = {key: os.environ.get(key) for key in variables}
        with self._turn:
            life.start(self._tracker, self._reports, after_tick=self._after_tick)
            _open.append(self)
            os.environ.update(variables)
            atexit.register(self._at_exit)
            if self._standby:
                self._standby.ensure()

    def __repr__(self) -> str:
        return f"<Grant {self.id} of GPUs {list(self.gpus)}{'' if self in _open else ', released'}>"

    def __enter__(self) -> Grant:
        self._in_block = True
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error and self in _open:
            self._tracker.feed(f"{type(error).__name__}: {error}\n".encode(errors="replace"), 0)
        self._end(*_outcome(error) if error else (0, ""))

    def report(
        self, step: SupportsInt | None = None, loss: SupportsFloat | None = None, total: SupportsInt | None = None
    ) -> None:
        """Shows the values on the dashboard, and has the autopilot check them.

        `total` is the step at which the job will end. Given once, it tells everyone when to expect that.
        """
        last_step = None if total is None else max(0, int(total))
        values = None if step is None else int(step), None if loss is None else float(loss)
        if holder := next((each for each in _open if each.id == self.id and each._reports), None):
            holder._tracker.report(*values, last_step)
        else:  # nested, or in a fork
            reports.send_report(*values, total=last_step)

    def release(self) -> None:
        """Frees the GPUs, and ends any grant that was taken inside this one."""
        self._end(0, "")

    def _at_exit(self) -> None:
        """Workers are joined only after this, and other children not at all: the standby waits for them."""
        with self._turn:
            if self in _open and self._standby and self._has_other_work() and self._standby.ensure():
                self._standby.tell(0, "", exiting=True)
            elif not (self._life.lease.nested and self._children()):
                self.release()

    def _has_other_work(self) -> bool:
        """Whether any process that was started under the grant lives, as a child or as an orphan."""
        return bool(self._children()) or any(
            process_tree.started_under(self.id, each) for each in procfs.own_processes()
        )

    def _children(self) -> list[Process]:
        """Without multiprocessing's tracker and fork server, which end only with this process."""
        children = self._life.own(procfs.descendants(os.getpid()))
        servers = (b"multiprocessing.resource_tracker", b"multiprocessing.forkserver")
        own = [each for each in children if each.parent == os.getpid()]
        helpers = {each.pid for each in own if any(name in procfs.read(f"{each.pid}/cmdline") for name in servers)}
        return [each for each in children if each.pid not in helpers]

    def _end(self, status: int, cause: str) -> None:
        with self._turn:
            if self not in _open:
                return
            while (innermost := _open[-1]) is not self:
                innermost._end(status, cause)
            _open.pop()
            atexit.unregister(self._at_exit)
            for key, value in self._before.items():
                os.environ.pop(key, None) if value is None else os.environ.update({key: value})
            if self._steers_cuda and self._life.lease.grant:
                cuda.note_first_gpus(self.uuids)
            if not self._hand_over(status, cause):
                self._release_here(status, cause)
            if self._reports:
                self._reports.close()

    def _hand_over(self, status: int, cause: str) -> bool:
        """Leaves the grant with the standby, if nested jobs outlive the block."""
        locks, standby = self._life.lease.grant, self._standby
        if not (locks and standby and locks.has_nested_jobs(close=True) and standby.ensure()):
            return False
        standby.tell(status, cause, exiting=False)
        self._life.leave()
        locks.let_go()
        standby.close(dismiss=False)
        return True

    def _release_here(self, status: int, cause: str) -> None:
        life = self._life
        # Only those that it has now: a pool replaces each worker that dies.
        children = self._children() if life.stop else []
        while life.stop and life.advance(children.copy, main_ended=life.state is State.STOPPING):
            children = []
            time.sleep(0.05)
        if life.stop and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._die(signal.SIGTERM, had_children=False)
        life.release()
        if self._standby:
            self._standby.close(dismiss=True)
        for line in conclusion.conclude(life, status, cause)[1]:
            say(line)

    def _after_tick(self) -> None:
        with self._turn:
            if self not in _open:
                return
            if self._standby:
                self._standby.ensure()
        if stop := self._life.reason_to_stop():
            say(f"{self._life.lease.job.id} stopped: {stop.cause}")
            self._stop()

    def _stop(self) -> None:
        """Gives this process TERM. With a handler it keeps its helpers; without, the standby stops them after it."""
        life, handled = self._life, signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        with self._turn:  # at once, or it would go on to its next step when a child dies
            children = self._children()
            if self in _open and not handled and self._standby and not _reads_output_of(children):
                self._die(signal.SIGTERM, bool(children))
        deadline = time.monotonic() + life.monitor.settings.kill_grace
        on_gpu = life.upkeep.on_gpu
        is_the_work = handled and (os.getpid() in on_gpu or on_gpu.isdisjoint(each.pid for each in self._children()))
        life.advance(list, main_ended=False)  # the grace begins
        if handled:
            os.kill(os.getpid(), signal.SIGTERM)
        had_children = listed = False
        while True:
            with self._turn:
                if self not in _open:
                    return
                overdue, children = time.monotonic() > deadline, []
                if not listed and (overdue or not is_the_work):  # once: a pool replaces each worker that dies
                    children, listed = self._children(), True
                had_children |= bool(children)
                life.advance(children.copy, main_ended=False)
                if overdue or not (handled or life.has_survivors):
                    self._die(signal.SIGKILL if handled else signal.SIGTERM, had_children)
            time.sleep(0.05)

    def _die(self, number: int, had_children: bool) -> None:
        """Ends this process. The standby stops what it leaves."""
        if self._standby and (had_children or self._has_other_work()) and self._standby.ensure():
            self._standby.tell(-number, "", exiting=True, grace_left=self._life.grace_left)
        else:
            process_tree.send(self._children(), signal.SIGKILL)
            conclusion.conclude(self._life, -number)  # the block will not get to do it
            if self._standby:
                self._standby.close(dismiss=True)
        os.kill(os.getpid(), number)
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)  # every thread blocks TERM


def _reads_output_of(children: list[Process]) -> bool:
    """Whether this process is at the other end of a child's stdout or stderr, and so has to outlive it."""
    own = {procfs.link(f"self/fd/{fd}") for fd in procfs.listing("self/fd")}
    own -= {procfs.link(f"self/fd/{fd}") for fd in (1, 2)}
    ends = (procfs.link(f"{each.pid}/fd/{fd}") for each in children for fd in (1, 2))
    return any(end.startswith("pipe:") and end in own for end in ends)


def _outcome(error: BaseException) -> tuple[int, str]:
    if isinstance(error, SystemExit):
        code = error.code if isinstance(error.code, int) else int(error.code is not None)
        return code & 0xFF if -(2**63) <= code < 2**63 else 0xFF, ""
    return (-signal.SIGINT, "") if isinstance(error, KeyboardInterrupt) else (1, type(error).__name__)
