"""Holds GPUs with no command to run: for a set time, or for as long as a process lives."""

import os
import signal

from gputop_lock.base import procfs
from gputop_lock.base.threads import AWAITED
from gputop_lock.base.units import format_span
from gputop_lock.errors import UsageError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.identity import describe, pid_of
from gputop_lock.jobs.lease import Lease, first_reading, obtain
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.jobs.upkeep import JobUpkeep
from gputop_lock.locks.tickets import Pid
from gputop_lock.monitor.attribution import attribute
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import switch
from gputop_lock.scheduling.request import Request

_CHECK_SECONDS = 0.25


def reserve(monitor: Monitor, request: Request, pid: int | None) -> Lease:
    """Waits its turn here, then leaves the grant with a background process."""
    if not switch.is_enabled(monitor.folders):
        raise UsageError("the lock is off for you, so nothing can be reserved: `gpulock on` turns it on")
    monitor.folders.prepare()
    reading = first_reading(monitor)
    adopted = None if pid is None else _own_process(pid)
    in_use = _gpus_used_by(monitor, reading, adopted) if adopted else ()
    if adopted and in_use:
        devices = request.devices or in_use
        request = request._replace(gpus=None, devices=devices, ignore_busy=True, mem_mib=request.mem_mib or 0)
    elif adopted and reading.gpus and not request.devices and request.gpus is None:
        raise UsageError(f"process {pid} uses no GPU now: say which to hold for it, with --devices or --gpus")

    shown = procfs.command(adopted.pid) if adopted else f"reserved for {format_span(request.time_limit or 0)}"
    ticket = describe(request, shown, "reserve")
    lease = obtain(
        monitor,
        request,
        ticket._replace(roots=(adopted,) if adopted else ()),
        reading=reading,
        while_waiting=(lambda: _own_process(adopted.pid)) if adopted else None,
        already_there=bool(in_use) and request.devices == in_use,
    )
    if lease.grant is None:
        raise UsageError("this shell is inside a job, which holds its GPUs already")
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    started, started_inlet = os.pipe()
    if os.fork() == 0:
        try:
            _hold(lease, adopted, started_inlet)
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


def _hold(lease: Lease, adopted: Pid | None, started_inlet: int) -> None:
    os.setsid()
    os.chdir("/")
    process_tree.close_inherited([0, 1, 2, *process_tree.inherited_descriptors()])
    steward = JobUpkeep(lease, Tracker("", watched=False))
    steward.keeper = pid_of(os.getpid())
    steward.command = adopted or steward.keeper
    steward.start()
    os.close(started_inlet)
    status = 0
    while steward.seconds_left() > 0 and not (adopted and procfs.start_of(adopted.pid) != adopted.started):
        if lease.grant and lease.grant.cancelled and steward.reason_to_stop():
            break
        got = signal.sigtimedwait(AWAITED, max(0.0, min(_CHECK_SECONDS if adopted else 1.0, steward.seconds_left())))
        if got and got.si_signo in (signal.SIGTERM, signal.SIGINT):
            status = -signal.SIGINT
            break
    steward.release()
    steward.conclude(status)
