"""From a specification to leave to run: through the queue, inside another job's grant, or with the lock off."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.errors import UsageError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs.nesting import able_to_host, enclosing_job, open_reservations
from gputop_lock.jobs.notices import say, warn
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.jobs.variables import NESTED, NO_GPU, indexes_may_differ, job_variables, memory_limits
from gputop_lock.locks.held_locks import HeldLocks
from gputop_lock.locks.kernel import inherited_machine_lock
from gputop_lock.locks.nested import NestedHold
from gputop_lock.locks.queue import Place, Tell, Waiter, WaitOverError
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Gpu, Job, Obstacle
from gputop_lock.monitor.hardware import QueueObserver
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.scheduling.booked import GUARDED_SECONDS, next_booking_of_others
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.request import ResolvedRequest, resolve


class Lease(NamedTuple):
    """Leave to run, and on what. With no `locks`, it needs no GPU, is under a plain flock, or has the lock off."""

    job: Job
    gpus: Sequence[Gpu]
    variables: dict[str, str]  # to set for the job
    locks: HeldLocks | NestedHold | None = None
    unlocked: bool = False
    machine: Machine | None = None  # as it was measured for the grant

    @property
    def grant(self) -> HeldLocks | None:
        return self.locks if isinstance(self.locks, HeldLocks) else None

    @property
    def nested(self) -> bool:
        return isinstance(self.locks, NestedHold)

    @property
    def host_has_gone(self) -> bool:
        return isinstance(self.locks, NestedHold) and self.locks.host_has_gone

    @property
    def descriptors(self) -> list[int]:
        return self.locks.descriptors if self.locks else []


def unlocked_lease(spec: JobSpec, job: Job) -> Lease:
    variables = {name: value for name, value in job_variables(job.id, (), spec.request).items() if "CUDA" in name}
    return Lease(_starting_now(job), (), variables, unlocked=True)


def lease_without_gpus(spec: JobSpec, job: Job) -> Lease:
    hidden = {} if spec.request.keep_visible else {"CUDA_VISIBLE_DEVICES": "", NO_GPU: "1"}
    return Lease(_starting_now(job), (), job_variables(job.id, (), spec.request) | hidden)


def resolved(spec: JobSpec, job: Job, monitor: Monitor, gpus: Sequence[Gpu]) -> Job:
    """The job as it would stand in the queue. Raises UsageError if the machine or the policy can't meet it."""
    visible = dict(spec.environment).get("CUDA_VISIBLE_DEVICES")
    job = resolve(spec.request, gpus, monitor.settings, visible).of(job, monitor.settings)
    monitor.terms.read().policy.require(job, gpus)
    return job


def announce_policy(monitor: Monitor, time_limit: float | None, what: str = "this job") -> None:
    """Tells the user of a broken policy file, and of the limit that the policy gives to a job that has none."""
    policy = monitor.terms.read().policy
    warn(monitor.terms.policy_file.faults)
    if policy.max_time and not time_limit:
        say(f"the policy limits {what} to {format_span(policy.max_time)}")


class Applicant:
    """Gets one job its lease."""

    def __init__(self, spec: JobSpec, ticket: Ticket, monitor: Monitor, reading: Reading, tell: Tell) -> None:
        self._spec, self._ticket, self._monitor, self._reading, self._tell = spec, ticket, monitor, reading, tell
        self._environment = dict(spec.environment)
        self._visible = self._environment.get("CUDA_VISIBLE_DEVICES")
        self._known_limit = spec.limits.time
        self.queued: Job | None = None

    def obtain(self, already_there: bool, waited_before: float = 0.0) -> Lease:
        """Blocks until the job may run. Raises BusyError if it gives up, and UsageError if it never could run."""
        folders, gpus = self._monitor.folders, self._reading.gpus
        if self._spec.inside:
            return self._as_guest()
        if self._spec.separate:
            return self._through_the_queue(already_there, waited_before)
        if (host := self._enclosing_job()) and (hold := NestedHold.begin(folders, host)):
            with _released_on_error(hold):
                return self._inside(hold)
        if lease := self._in_own_reservation():
            return lease
        if inherited_machine_lock(folders.state):
            asked = resolve(self._spec.request, gpus, self._monitor.settings, self._visible)
            chosen = [gpu for gpu in _by_uuid(asked.pool, gpus) if not gpu.withheld][: asked.wanted]
            return self._lease(_starting_now(self._ticket.job), chosen)
        return self._through_the_queue(already_there)

    def _lease(self, job: Job, gpus: Sequence[Gpu]) -> Lease:
        by_uuid = indexes_may_differ(gpus, self._reading, self._environment)
        variables = job_variables(job.id, gpus, self._spec.request, by_uuid)
        return Lease(job._replace(gpus=tuple(gpu.uuid for gpu in gpus)), gpus, variables)

    def _through_the_queue(self, already_there: bool, waited_before: float = 0.0) -> Lease:
        monitor, request, cards = self._monitor, self._spec.request, self._reading.gpus
        asked = resolve(request, cards, monitor.settings, None if already_there else self._visible)
        if request.gpus is None and not request.devices and asked.wanted == len(cards) > 1:
            say(f"asking for all {asked.wanted} GPUs, because CUDA_VISIBLE_DEVICES lists them; --gpus 1 asks for one")
        busy_mib = monitor.settings.busy_memory
        observer = QueueObserver(monitor.hardware, monitor.board, monitor.terms, self._reading, busy_mib)
        observer.on_withheld = lambda: monitor.sample_if_due(1)  # with no job running, nobody else would log the outage
        ticket = self._ticket._replace(job=asked.of(_starting_now(self._ticket.job, waited_before), monitor.settings))
        self._check_against_the_policy(ticket.job)
        self.queued = ticket.job
        waiter = Waiter(monitor.board, ticket, observer, already_there=already_there)
        locks = waiter.wait(self._spec.limits.wait, self._tell)
        with _released_on_error(locks):
            return self._granted(locks, observer, waiter.has_waited)

    def _check_against_the_policy(self, job: Job) -> None:
        policy = self._monitor.terms.read().policy
        policy.require(job, self._reading.gpus)
        announce_policy(self._monitor, job.time_limit)
        self._known_limit = policy.limit_of(job)

    def _announce_limit(self, limit: float | None) -> None:
        """The policy may have changed while the job waited."""
        if limit != self._known_limit and limit == self._monitor.terms.policy_file.policy.max_time:
            announce_policy(self._monitor, None)

    def _granted(self, locks: HeldLocks, observer: QueueObserver, has_waited: bool) -> Lease:
        job = locks.ticket.job
        self._announce_limit(job.time_limit)
        gpus = self._renumbered(job.gpus) if has_waited else _by_uuid(job.gpus, self._reading.gpus)
        if observer.driver.state != "ok":
            how = "going by the inventory, locks and declarations alone" if gpus else "the machine counts as one slot"
            say(f"{observer.driver.message}; {how}")
        lease = self._lease(job, gpus)
        variables = lease.variables | memory_limits(job, gpus, self._environment)
        return lease._replace(variables=variables, locks=locks, machine=observer.latest)

    def _renumbered(self, uuids: Sequence[str]) -> list[Gpu]:
        """The granted GPUs after a wait, in which the driver may have come back, or a card before them been lost."""
        hardware, gpus = self._monitor.hardware, _by_uuid(uuids, self._reading.gpus)
        if not self._reading.fresh and (now := hardware.read(1)).fresh:
            self._reading = now
            return _by_uuid(uuids, (*now.gpus, *gpus))
        if earlier := [gpu.uuid for gpu in self._reading.gpus if any(gpu.index < each.index for each in gpus)]:
            self._reading = hardware.read(1, only=earlier)
        return gpus

    @cached_property
    def _own_claims(self) -> list[Ticket]:
        return [claim for claim in self._monitor.board.claims() if claim.job.uid == os.geteuid()]

    def _in_own_reservation(self) -> Lease | None:
        """Nests a job that could go nowhere else. In the queue, it would wait for its user's own reservation."""
        monitor, request = self._monitor, self._spec.request
        claims = open_reservations(monitor.board, self._own_claims)
        if not claims or self._spec.kind == "reserve":
            return None
        asked = resolve(request, self._reading.gpus, monitor.settings._replace(min_free=0), self._visible)
        for claim in able_to_host(claims, asked):
            if hold := NestedHold.begin(monitor.folders, claim):
                with _released_on_error(hold):
                    return self._in_reservation(hold, asked)
        return None

    def _in_reservation(self, hold: NestedHold, asked: ResolvedRequest) -> Lease:
        """The job may outlast the reservation, so the policy's limit has to be its own."""
        job = asked.of(self._ticket.job, self._monitor.settings)
        terms = self._monitor.terms.read()
        terms.policy.require(job, ())
        self._announce_limit(limit := terms.policy.limit_of(job))
        lease = self._nested(hold, asked._replace(pool=tuple(uuid for uuid in asked.pool if uuid in hold.host.gpus)))
        say(f"{job.id} runs inside your own reservation {hold.host.id}")
        # It has no keeper's alerts of its own, and the reservation's have no terminal.
        booking = next_booking_of_others(job.uid, lease.job.gpus, Machine({}, (), 0, terms=terms))
        if booking and booking.at - terms.now < min(limit or GUARDED_SECONDS, GUARDED_SECONDS):
            begins = f"in {format_duration(booking.at - terms.now)}" if booking.at > terms.now else "already"
            say(f"warning: it may run into {booking.user}'s booking {booking.id}, which is due {begins}")
        return lease._replace(job=lease.job._replace(time_limit=limit))

    def _enclosing_job(self) -> Ticket | None:
        uuids = [gpu.uuid for gpu in self._reading.gpus]
        return enclosing_job(self._monitor.board, self._environment, uuids, self._own_claims)

    def _as_guest(self) -> Lease:
        """Runs in the grant of the job that its user has named, for no longer than that one may."""
        board, named = self._monitor.board, self._spec.inside
        host = next((claim for claim in self._own_claims if claim.job.id == named), None)
        if host is None or (hold := NestedHold.begin(board.folders, host)) is None:
            raise UsageError(f"job {named} holds no GPUs now")
        self._visible = None
        with _released_on_error(hold):
            lease, most = self._inside(hold), self._monitor.terms.read().policy.max_time
        # The grant lasts for as long as its guests do, and so would outlast its own end.
        limit = min(filter(None, (lease.job.time_limit, most)), default=None)
        return lease._replace(job=lease.job._replace(time_limit=limit))

    def _inside(self, hold: NestedHold) -> Lease:
        host, request = hold.host, self._spec.request
        held, need = [gpu for gpu in self._reading.gpus if gpu.uuid in host.gpus], request.mem_mib or 0
        try:
            if host.shared and need > host.need_mib:
                raise UsageError("--mem is more than that job declared")
            asked = resolve(request, held, self._monitor.settings._replace(min_free=0), self._visible, "it")
        except UsageError as error:
            where = f"inside job {host.id}, which holds GPU {','.join(gpu.label for gpu in held)}"
            raise UsageError(f"{where}, a nested job must fit that grant: {error}") from None
        return self._nested(hold, asked)

    def _nested(self, hold: NestedHold, asked: ResolvedRequest) -> Lease:
        host, job, need, gpus = hold.host, self._ticket.job, self._spec.request.mem_mib or 0, self._reading.gpus
        # Inside a nested job, memory comes out of what that one has declared: it could not wait for its own parent.
        outer, _, declared = self._environment.get(NESTED, "").rpartition(":")
        scope = outer if outer.startswith(f"{host.id}:") and declared.isdecimal() else ""
        limit = max(need, int(declared)) if scope else host.need_mib * host.shared
        room = {gpu.uuid: min(limit or 0, 2**30) or gpu.total_mib for gpu in _by_uuid(asked.pool, gpus)}
        chosen = self._await_room(hold, lambda: hold.choose(room, asked.wanted, need, scope))
        lease = self._lease(_starting_now(job), _by_uuid(chosen, gpus))
        own = {"GPULOCK_JOB": host.id} | ({NESTED: f"{host.id}:{job.id}:{need}"} if need else {})
        return lease._replace(variables=lease.variables | own, locks=hold)

    def _await_room(self, hold: NestedHold, choose: Callable[[], list[str] | None]) -> list[str]:
        wait = self._spec.limits.wait
        deadline = float("inf") if wait is None else time.monotonic() + wait
        reason = (Obstacle("nested", need_mib=self._spec.request.mem_mib or 0, detail=hold.host.id),)
        while (chosen := choose()) is None:
            if time.monotonic() >= deadline:
                raise WaitOverError(reason)
            self._tell(reason, lambda: Place(1))
            time.sleep(0.1 + os.urandom(1)[0] / 2560)  # so that two who each got half don't meet again
            hold.mend()
        return chosen


@contextmanager
def _released_on_error(locks: HeldLocks | NestedHold) -> Iterator[None]:
    try:
        yield
    except BaseException:
        locks.release()
        raise


def _starting_now(job: Job, ago: float = 0.0) -> Job:
    return job._replace(since=time.time() - ago, uptime=max(0.0, procfs.uptime() - ago))


def _by_uuid(uuids: Sequence[str], gpus: Sequence[Gpu]) -> list[Gpu]:
    known = {gpu.uuid: gpu for gpu in reversed(gpus)}
    return [known[uuid] for uuid in uuids if uuid in known]
