"""From a request to leave to run: through the queue, inside another job's grant, or with the lock off."""

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.text import clean
from gputop_lock.base.units import format_duration
from gputop_lock.errors import BusyError, GpulockError, UsageError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs.notices import SLOW_NOTICE, WaitLine, say
from gputop_lock.jobs.variables import indexes_may_differ, job_variables, memory_limits
from gputop_lock.locks.held_locks import HeldLocks
from gputop_lock.locks.kernel import inherited_machine_lock
from gputop_lock.locks.nested import NestedHold
from gputop_lock.locks.queue import CancelledError, Waiter
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import Event, EventKind, Gpu, Job
from gputop_lock.monitor.hardware import QueueObserver
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import ledger, switch
from gputop_lock.render.refusal import advice_for, memory_in_use, own_reservations, refusal
from gputop_lock.scheduling.request import Request, resolve

OFF_NOTICE = "the lock is off for you: running at once, unlocked (`gpulock on` turns it back on)"


class Lease(NamedTuple):
    """Leave to run, and on what."""

    monitor: Monitor
    job: Job
    gpus: Sequence[Gpu]
    variables: dict[str, str]  # to set for the job
    grant: HeldLocks | None = None
    waited: float = 0.0
    unlocked: bool = False  # its user has the lock off
    visit: NestedHold | None = None  # set for a guest in another job's grant, which answers for it

    @property
    def nested(self) -> bool:
        return self.visit is not None


def obtain(
    monitor: Monitor,
    request: Request,
    ticket: Ticket,
    *,
    reading: Reading | None = None,
    while_waiting: Callable[[], object] | None = None,
    already_there: bool = False,
) -> Lease:
    """Blocks until the job may run. Raises BusyError if it gives up, and UsageError if it never could run."""
    if not switch.is_enabled(monitor.folders):
        say(OFF_NOTICE)
        return _unlocked(monitor, request, _starting_now(ticket.job))
    monitor.folders.prepare()
    reading = reading or first_reading(monitor)
    began = time.monotonic()
    try:
        if (host := _enclosing_job(monitor)) and (visit := NestedHold.begin(monitor.folders.jobs, host)):
            return _as_guest(host.job, visit, monitor, request, ticket.job, reading)
        if inherited_machine_lock(monitor.folders.state):
            demand = resolve(request, reading.gpus, monitor.settings, os.environ.get("CUDA_VISIBLE_DEVICES"))
            gpus = [gpu for gpu in _by_uuid(demand.pool, reading.gpus) if not gpu.withheld][: demand.wanted]
            return _without_a_grant(monitor, request, ticket.job, gpus, reading)
        return _through_the_queue(monitor, request, ticket, reading, while_waiting, already_there)
    except (CancelledError, KeyboardInterrupt):
        _log(monitor, ticket.job, "cancelled", "cancelled while waiting", BusyError.exit_status, began)
        raise
    except GpulockError as error:
        _log(monitor, ticket.job, "refused", str(error), error.exit_status, began)
        if isinstance(error, BusyError):
            raise BusyError(
                refusal(monitor.glance(1), str(error), request.wait, advice_for(str(error), request))
            ) from None
        raise


def first_reading(monitor: Monitor) -> Reading:
    monitor.hardware.on_slow = lambda: say(SLOW_NOTICE)
    try:
        return monitor.hardware.read_for_a_grant()
    finally:
        monitor.hardware.on_slow = None


def _log(monitor: Monitor, job: Job, kind: EventKind, cause: str, status: int, began: float) -> None:
    event = Event(time.time(), kind, job=job.id, name=job.name, cmd=job.cmd, session=job.session, cause=clean(cause))
    ledger.record(monitor.folders, event._replace(exit_status=status, waited=time.monotonic() - began))


def _through_the_queue(
    monitor: Monitor,
    request: Request,
    ticket: Ticket,
    reading: Reading,
    while_waiting: Callable[[], object] | None,
    already_there: bool,
) -> Lease:
    settings, began = monitor.settings, time.monotonic()
    visible = None if already_there else os.environ.get("CUDA_VISIBLE_DEVICES")
    demand = resolve(request, reading.gpus, settings, visible)
    job = demand.of(_starting_now(ticket.job), settings)
    if request.gpus is None and not request.devices and demand.wanted == len(reading.gpus) > 1:
        say(f"asking for all {demand.wanted} GPUs, because CUDA_VISIBLE_DEVICES lists them; --gpus 1 asks for one")
    observer = QueueObserver(monitor.hardware, monitor.board, reading, settings.busy_memory)
    observer.on_withheld = lambda: monitor.sample_if_due(1)  # with no job running, nobody else would log the outage
    line = WaitLine(job.id)

    def tell(reason: str, count_place: Callable[[], int]) -> None:
        if while_waiting:
            while_waiting()
        if not line.shown:
            for hint in own_reservations((claim.job for claim in monitor.board.claims()), os.geteuid()):
                say(hint)
        line.show(reason, count_place)

    try:
        grant = Waiter(monitor.board, ticket._replace(job=job), observer, already_there=already_there).wait(
            request.wait, tell
        )
    finally:
        line.clear()
    job = grant.ticket.job
    waited = time.monotonic() - began if line.shown else 0.0
    gpus = _by_uuid(job.gpus, reading.gpus)
    if waited and not reading.fresh and (now := monitor.hardware.read(1)).fresh:
        gpus, reading = _by_uuid(job.gpus, (*now.gpus, *gpus)), now
    elif waited and (earlier := [gpu.uuid for gpu in reading.gpus if any(gpu.index < each.index for each in gpus)]):
        reading = monitor.hardware.read(1, only=earlier)  # one of them may have been lost meanwhile
    if observer.driver.state != "ok":
        how = "going by the inventory, locks and declarations alone" if gpus else "the machine counts as one slot"
        say(f"{observer.driver.message}; {how}")
    if waited:
        where = f" on GPU {','.join(gpu.label for gpu in gpus)}" if gpus else ""
        say(f"{job.id} starts{where} after {format_duration(waited)}")
    measured = [observer.latest.gpus[uuid] for uuid in job.gpus] if observer.latest else []
    for notice in memory_in_use(measured, observer.latest.claims if observer.latest else ()):
        say(notice)
    variables = job_variables(job.id, gpus, request, indexes_may_differ(gpus, reading, os.environ))
    return Lease(monitor, job, gpus, variables | memory_limits(job, measured, os.environ), grant, waited)


def _starting_now(job: Job) -> Job:
    return job._replace(since=time.time(), uptime=procfs.uptime())


def _by_uuid(uuids: Sequence[str], gpus: Sequence[Gpu]) -> list[Gpu]:
    known = {gpu.uuid: gpu for gpu in reversed(gpus)}
    return [known[uuid] for uuid in uuids if uuid in known]


def _unlocked(monitor: Monitor, request: Request, job: Job) -> Lease:
    variables = {name: value for name, value in job_variables(job.id, (), request).items() if name.startswith("CUDA")}
    return Lease(monitor, job, (), variables, unlocked=True)


def _enclosing_job(monitor: Monitor) -> Ticket | None:
    """Queueing from inside a job would wait for that job, which waits for us."""
    named = monitor.board.claim(os.environ.get("GPULOCK_JOB", ""))
    if named and os.geteuid() in (named.job.uid, 0):
        return named
    mine = [claim for claim in monitor.board.claims() if claim.job.uid == os.geteuid() and claim.job.kind == "run"]
    if mine:  # the variable does not survive `env -i`
        ancestors = {Pid(each.pid, each.started) for each in procfs.lineage(os.getppid())}
        for claim in mine:
            if claim.namespace == procfs.pid_namespace() and ancestors & set(monitor.board.with_live(claim).roots):
                return claim
    return None


def _as_guest(host: Job, visit: NestedHold, monitor: Monitor, request: Request, job: Job, reading: Reading) -> Lease:
    held = [gpu for gpu in reading.gpus if gpu.uuid in host.gpus]
    try:
        if host.shared and (request.mem_mib or 0) > host.need_mib:
            raise UsageError("--mem is more than that job declared")
        demand = resolve(request, held, monitor.settings._replace(min_free=0), os.environ.get("CUDA_VISIBLE_DEVICES"))
    except UsageError as error:
        os.close(visit.fd)
        where = f"inside job {host.id}, which holds GPU {','.join(gpu.label for gpu in held)}"
        detail = str(error).replace("this machine has", "it has")
        raise UsageError(f"{where}, a nested job must fit that grant: {detail}") from None
    lease = _without_a_grant(monitor, request, job, _by_uuid(visit.choose(demand.pool, demand.wanted), held), reading)
    return lease._replace(variables=lease.variables | {"GPULOCK_JOB": host.id}, visit=visit)


def _without_a_grant(monitor: Monitor, request: Request, job: Job, gpus: Sequence[Gpu], reading: Reading) -> Lease:
    job = _starting_now(job)._replace(gpus=tuple(gpu.uuid for gpu in gpus))
    return Lease(
        monitor, job, gpus, job_variables(job.id, gpus, request, indexes_may_differ(gpus, reading, os.environ))
    )
