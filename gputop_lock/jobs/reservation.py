"""Holds GPUs with no command to run: for a set time, or for as long as a process lives."""

import os
import signal

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.base.threads import AWAITED
from gputop_lock.errors import UsageError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs import conclusion, process_tree
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.lifecycle import Lifecycle, State
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.locks.tickets import Pid, pid_of
from gputop_lock.monitor.attribution import attribute
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import switch

_CHECK_SECONDS, _LINGERING_CHECK_SECONDS = 0.25, 0.1


def reserve(life: Lifecycle, pid: int | None) -> Lease:
    """Waits its turn here, then leaves the grant with a background process."""
    if not switch.is_enabled(life.monitor.folders):
        raise UsageError("the lock is off for you, so nothing can be reserved: `gpulock on` turns it on")
    reading, request = life.read_gpus(), life.spec.request
    adopted = None if pid is None else _own_process(pid)
    in_use = _gpus_used_by(life.monitor, reading, adopted) if adopted else ()
    if in_use:
        devices = request.devices or in_use
        request = request._replace(gpus=None, devices=devices, ignore_busy=True, mem_mib=request.mem_mib or 0)
    elif adopted and reading.gpus and not request.devices and request.gpus is None:
        raise UsageError(f"process {pid} uses no GPU now: say which to hold for it, with --devices or --gpus")
    life.revise(request)
    life.ticket = life.ticket._replace(roots=(adopted,) if adopted else ())
    lease = life.admit(
        (lambda: _own_process(adopted.pid)) if adopted else None, bool(in_use) and request.devices == in_use
    )
    if lease.grant is None:
        raise UsageError("this shell is inside a job, which holds its GPUs already")
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    started, started_inlet = os.pipe()
    if os.fork() == 0:
        try:
            with surviving("keeping a reservation"):
                _hold(life, adopted, started_inlet)
        finally:
            os._exit(0)
    os.close(started_inlet)
    os.read(started, 1)  # until it is out of this terminal's reach
    return lease


def _own_process(pid: int) -> Pid:
    if procfs.process(pid) is None:
        raise UsageError(f"there is no process {pid}")
    if (owner := procfs.owner(pid)) != os.geteuid():
        raise UsageError(f"process {pid} belongs to {procfs.user_name(owner)}; only they can adopt it")
    return pid_of(pid)


def _gpus_used_by(monitor: Monitor, reading: Reading, root: Pid) -> tuple[str, ...]:
    pids = {root.pid, *(each.pid for each in procfs.descendants(root.pid))}
    claims = monitor.board.live_claims()
    mine = {claim.job.id for claim in claims if claim.job.uid == os.geteuid()}
    used = []
    for gpu in attribute(reading.gpus, claims):
        for process in gpu.processes:
            if process.pid in pids and process.uid is not None and process.compute:
                if process.job in mine:
                    raise UsageError(f"process {process.pid} is part of job {process.job} already")
                used.append(gpu.uuid)
    return tuple(dict.fromkeys(used))


def _hold(life: Lifecycle, adopted: Pid | None, started_inlet: int) -> None:
    """Keeps the grant until the reservation is over and no job runs inside it. It stops no process."""
    os.setsid()
    os.chdir("/")
    process_tree.close_inherited([0, 1, 2, *process_tree.inherited_descriptors()])
    life.start(Tracker("", watched=False), command=adopted or pid_of(os.getpid()), keeper=pid_of(os.getpid()))
    os.close(started_inlet)
    status, over, grant = 0, False, life.lease.grant
    assert grant is not None
    # `advance` is not for this: it would free the GPUs on time, under the jobs that run inside.
    while not over or grant.has_nested_jobs(close=True):
        if over and life.state is State.RUNNING:
            life.linger()
        life.tick_if_due()
        pause = _LINGERING_CHECK_SECONDS if over else min(_CHECK_SECONDS if adopted else 1.0, life.pause())
        got = signal.sigtimedwait(AWAITED, pause)
        if got and got.si_signo in (signal.SIGTERM, signal.SIGINT):
            status = -signal.SIGINT
        gone = adopted is not None and procfs.start_of(adopted.pid) != adopted.started
        over = bool(over or status or gone or life.reason_to_stop())
    life.release()
    conclusion.conclude(life, status)
