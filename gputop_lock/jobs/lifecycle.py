"""The one life of a job, however it holds its GPUs.

    NEW → WAITING → RUNNING → LINGERING → RELEASED → ENDED
                       └──────────┴→ STOPPING ┘

What differs between `run`, `reserve`, `acquire` and batches is passed in: which processes are the job's, when its
main work has ended, and who is told. A job that runs again has a new life for each attempt, under the same id.
"""

import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from enum import Enum

from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.base.procfs import Process
from gputop_lock.base.text import clean
from gputop_lock.base.threads import start_daemon
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.errors import EXIT_FAILED, EXIT_STOPPED, EXIT_TIME_LIMIT, BusyError, GpulockError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.bridge import Bridge
from gputop_lock.jobs.cancelled_by import cause_of_cancel
from gputop_lock.jobs.lease import Applicant, Lease, lease_without_gpus, unlocked_lease
from gputop_lock.jobs.notices import OFF_NOTICE, SLOW_NOTICE, say
from gputop_lock.jobs.notify import Notifier
from gputop_lock.jobs.reports import ReportPipe
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.jobs.termination import Termination
from gputop_lock.jobs.tracker import Tracker, load_reader
from gputop_lock.jobs.upkeep import JobUpkeep
from gputop_lock.jobs.variables import ATTEMPT
from gputop_lock.jobs.verdict import Stop
from gputop_lock.locks import amendments, kernel
from gputop_lock.locks.live import SoFar
from gputop_lock.locks.queue import CancelledError, Place, WaitOverError
from gputop_lock.locks.tickets import Pid, Ticket
from gputop_lock.model import CRITICAL, Alert, Event, EventKind, Job, Reason
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import ledger, switch
from gputop_lock.scheduling.request import Request

_TICK_SECONDS = 1.005  # a hair over, or every other tick would come just too early for the history
_FIRST_TICK_SECONDS = 0.3
_BLIND_SECONDS = 5.0
_SETTLE_SECONDS = 0.5  # helpers such as multiprocessing's tracker end a moment after their parent
URGENT = "overrun", "booking"
_SIGNS_OF_A_STOP = "crash", "hang"  # warnings that a job can earn by saving its work and leaving


class State(Enum):
    NEW = "new"
    WAITING = "waiting"
    RUNNING = "running"
    LINGERING = "lingering"  # its main work has ended; processes that it left, or nested jobs, keep the GPUs
    STOPPING = "stopping"
    RELEASED = "released"
    ENDED = "ended"  # and recorded


_HOLDING = State.RUNNING, State.LINGERING, State.STOPPING


class Narrator:
    """Puts a job's life into words for its user. This one has no user to tell."""

    def waiting(self, life: "Lifecycle", reason: Reason, count_place: Callable[[], Place]) -> None:
        """Called again and again."""

    def wait_ended(self) -> None:
        """Called however it ended."""

    def granted(self, life: "Lifecycle") -> None:
        """Called before the job starts."""

    def warning(self, life: "Lifecycle", alert: Alert) -> None:
        """Called once for each kind of warning on which its user has to act while the job runs."""

    def refusal(self, life: "Lifecycle", reason: Reason) -> tuple[str, str]:
        """A line for the ledger, and the whole message."""
        return "busy", "busy"

    def summary(self, life: "Lifecycle", event: Event) -> list[str]:
        return []


class Lifecycle:
    lease: Lease  # from `admit` on
    upkeep: JobUpkeep  # from `start` on

    def __init__(
        self, spec: JobSpec, monitor: Monitor, narrator: Narrator, job_id: str | None = None, attempt: int = 1
    ) -> None:
        self.spec, self.monitor, self.narrator, self.attempt = spec, monitor, narrator, attempt
        self.grace = spec.stopping.grace_under(monitor.settings.kill_grace)
        self.ticket = self._ticket_as(job_id)
        self.state, self.waited = State.NEW, 0.0
        self.stop: Stop | None = None  # why the job is to end for good
        self.preemptor: Job | None = None  # the waiter that it has to make way for
        self.was_preempted = False  # its main work still ran when it was told to
        self.was_stopped_directly: Callable[[], bool] = lambda: False  # by `cancel`, for lack of a ticket to mark
        self.bridge: Bridge | None = None  # what `cancel` marks while it runs without a claim
        self.session: int | None = None  # a process left in it holds the GPUs for as long as it lives
        self._reading: Reading | None = None
        self._termination: Termination | None = None
        self._main_ended_at: float | None = None
        self._held_at = self.released_at = self._tick_at = 0.0
        self._released = threading.Event()
        self._thread: threading.Thread | None = None
        self.has_survivors = False
        self.asked: Job | None = None  # as it stands in the queue, once it has had to wait
        self.failures = 0  # of earlier attempts
        self.waited_before = 0.0  # as a stored job, before this process took it up
        self.is_stored = False  # then its caller records a wait that ends without a start, if that ends the job
        self.ending: Event | None = None  # of this attempt, once it has ended
        self._has_given_way = False

    def _ticket_as(self, job_id: str | None) -> Ticket:
        """With what `cancel` needs to know."""
        number = self.spec.stopping.signal
        return self.spec.ticket(job_id)._replace(
            stop_signal=None if number == signal.SIGTERM else number, grace=self.grace
        )

    def next_attempt(self) -> "Lifecycle":
        """Ends this process's part in this attempt, and gives the next, which waits for as long as it takes."""
        if self._thread:  # the monitor is for one thread
            self._thread.join()
        if self.lease.grant:
            self.lease.grant.let_go()
        spec = self.spec._replace(limits=self.spec.limits._replace(wait=None))
        life = Lifecycle(spec, self.monitor, self.narrator, self.ticket.job.id, self.attempt + 1)
        life.was_stopped_directly, life.failures = self.was_stopped_directly, self.failures + (not self.was_preempted)
        life._has_given_way = self.was_preempted
        return life

    def read_gpus(self) -> Reading:
        """The reading against which the request is resolved."""
        if self._reading is None:
            self.monitor.folders.prepare()
            if self.monitor.folders.jobs.names():  # then a plain flock may be waiting
                kernel.read_early()
            self.monitor.hardware.on_slow = lambda: say(SLOW_NOTICE)
            self._reading = self.monitor.hardware.read_for_a_grant()
            self.monitor.hardware.on_slow = None
        return self._reading

    def revise(self, request: Request) -> None:
        """Changes what the job asks for, before it is admitted."""
        self.spec = self.spec._replace(request=request)
        self.ticket = self._ticket_as(self.ticket.job.id)

    def admit(self, while_waiting: Callable[[], object] | None = None, already_there: bool = False) -> Lease:
        """Blocks until the job may run. Raises BusyError if it gives up, and UsageError if it never could run."""
        if not self.spec.needs_gpus:
            return self.resume(lease_without_gpus(self.spec, self.ticket.job), self.waited_before)
        # Unlocked, a job that has given way would start again at once, beside the one that it gave way to.
        if not (
            self._has_given_way or self.spec.separate or self.spec.inside or switch.is_enabled(self.monitor.folders)
        ):
            say(OFF_NOTICE)
            return self.resume(unlocked_lease(self.spec, self.ticket.job))

        def tell(reason: Reason, count_place: Callable[[], Place]) -> None:
            load_reader()
            self.asked = applicant.queued
            if while_waiting:
                while_waiting()
            self.state = State.WAITING
            self.narrator.waiting(self, reason, count_place)

        applicant, began = Applicant(self.spec, self.ticket, self.monitor, self.read_gpus(), tell), time.monotonic()
        try:
            lease = applicant.obtain(already_there, self.waited_before)
        except (Exception, KeyboardInterrupt) as error:
            self.narrator.wait_ended()
            self.asked = applicant.queued
            raise self.give_up(error, time.monotonic() - began) from None
        self.narrator.wait_ended()
        self.resume(lease, self.waited_before + (time.monotonic() - began) * (self.state is State.WAITING))
        with surviving("announcing a grant"):
            self.narrator.granted(self)
        return self.lease

    def give_up(self, error: BaseException, waited: float = 0.0) -> BaseException:
        """Records a job that does not get to start, and returns what to raise."""
        kind: EventKind = "refused"
        if isinstance(error, CancelledError):
            error = CancelledError(cause_of_cancel(self.monitor.folders, self.ticket.job))
            kind, cause, status = "cancelled", f"{error} while waiting", BusyError.exit_status
        elif isinstance(error, KeyboardInterrupt):
            kind, cause, status = "cancelled", "cancelled while waiting", BusyError.exit_status
        elif isinstance(error, WaitOverError):
            cause, message = self.narrator.refusal(self, error.reason)
            error, status = BusyError(message), BusyError.exit_status
        elif isinstance(error, GpulockError):
            cause, status = str(error), error.exit_status
        else:
            kind, cause, status = "failed", f"gpulock failed: {error!r}", EXIT_FAILED
        event = ledger.event_for(self.ticket.job, kind, clean(cause))
        self.ending = event._replace(exit_status=status, waited=self.waited_before + waited)
        if not self.is_stored:
            ledger.record(self.monitor.folders, self.ending)
        amendments.forget(self.monitor.folders, self.ticket.job.id)
        self.state = State.ENDED
        return error

    def resume(self, lease: Lease, waited: float = 0.0) -> Lease:
        """Goes on with a lease, which another process may have obtained."""
        if not lease.nested or self.spec.retries:  # else it has its host's attempt, as it has its id
            lease = lease._replace(variables=lease.variables | {ATTEMPT: str(self.attempt)})
        self.lease, self.waited, self.state = lease, waited, State.RUNNING
        self.notifier = Notifier(lease, self.monitor.settings.notify_command)
        return lease

    def start(
        self,
        tracker: Tracker,
        reports: ReportPipe | None = None,
        *,
        command: Pid | None = None,
        keeper: Pid | None = None,
        so_far: SoFar | None = None,
        after_tick: Callable[[], object] | None = None,
    ) -> None:
        """Starts the upkeep, on a thread of its own. If there is none to be had, `advance` does it."""
        self.upkeep = JobUpkeep(self.lease, self.monitor, tracker, reports, so_far or SoFar(self.waited), self._heed)
        self.upkeep.command, self.upkeep.keeper = command, keeper
        self.upkeep.publish()
        self._tick_at = time.monotonic() + _FIRST_TICK_SECONDS
        if self.waited and so_far is None:
            message = f"{self.lease.job.title} started after {format_duration(self.waited)}"
            self.notifier.send("started", message, waited=self.waited)
        with suppress(RuntimeError):
            self._thread = start_daemon("upkeep", lambda: self._keep_up(after_tick))

    @property
    def has_thread(self) -> bool:
        return self._thread is not None

    def _keep_up(self, after_tick: Callable[[], object] | None) -> None:
        while not self._released.wait(self._tick_at - time.monotonic()):
            self._tick()
            with surviving("following a job"):
                if after_tick and not self._released.is_set():
                    after_tick()

    def _tick(self) -> None:
        began = time.monotonic()
        self.upkeep.tick(self._released.is_set)
        with surviving("looking for a job to give way to"):
            self._mind_the_queue()
        self._tick_at = max(time.monotonic() + 0.1, began + _TICK_SECONDS)

    def _mind_the_queue(self) -> None:
        if self.spec.stopping.preemptible and self.lease.grant and self.holds:
            self.preemptor = self.preemptor or self.monitor.preemptor(self.lease.job.id)
            if self.preemptor and not self.upkeep.yielding:
                self.upkeep.yielding = True
                self.upkeep.publish()

    def go_on_yielding(self) -> None:
        """Takes over a preemption from a keeper that was killed, and with it the name of the preemptor."""
        self.preemptor, self.was_preempted = Job(""), True

    def _heed(self, alert: Alert, before: Alert | None) -> None:
        excused = self.preemptor is not None and alert.kind in _SIGNS_OF_A_STOP
        if alert.kind in self.spec.command.stop_on and self.stop is None and self.holds and not excused:
            self.stop = Stop(f"{alert.message} (--stop-on {alert.kind})", EXIT_STOPPED)
        if alert.kind in URGENT and before is None and self.holds:
            self.narrator.warning(self, alert)
        if alert.severity >= CRITICAL and (before is None or before.severity < CRITICAL):
            message = alert.message + ("" if alert.job else f" · {self.lease.job.title}")
            self.notifier.send("alert", message, kind=alert.kind, severity=alert.severity, advice=alert.advice)

    @property
    def holds(self) -> bool:
        return self.state in _HOLDING

    @property
    def grace_left(self) -> float | None:
        return max(0.0, self._termination.kill_at - time.monotonic()) if self._termination else None

    @property
    def told_pids(self) -> Collection[int]:
        return self._termination.told if self._termination else ()

    def own(self, processes: list[Process]) -> list[Process]:
        """Leaves out the user's `notify_command`."""
        return self.notifier.without_own(processes)

    def seconds_left(self) -> float:
        job = self.lease.job
        return job.uptime + job.time_limit - procfs.uptime() if job.time_limit else float("inf")

    def reason_to_stop(self) -> Stop | None:
        """Why the job has to stop for good, if it does. Once there is a reason, it stays."""
        grant = self.lease.grant
        limit = grant.time_limit() if grant else amendments.amended(self.monitor.folders, self.lease.job).time_limit
        if limit != self.lease.job.time_limit:
            self.lease = self.lease._replace(job=self.lease.job._replace(time_limit=limit))
        if self.stop is None and (marked := grant or self.bridge) and marked.cancelled:
            self.stop = Stop(cause_of_cancel(self.monitor.folders, self.ticket.job), None)
        elif self.stop is None and self.spec.inside and self.lease.host_has_gone:
            self.stop = Stop(f"job {self.spec.inside}, inside which it ran, was stopped", None)
        elif self.stop is None and self.seconds_left() <= 0:
            self.stop = Stop(f"time limit of {format_span(self.lease.job.time_limit or 0)} reached", EXIT_TIME_LIMIT)
        return self.stop

    def pause(self) -> float:
        """Seconds until `advance` is due again, unless something happens first."""
        if self.state is State.STOPPING:
            return 0.05
        until_tick = float("inf") if self.has_thread else self._tick_at - time.monotonic()
        return max(0.01, min(self.seconds_left(), until_tick)) if self.holds else float("inf")

    def advance(self, members: Callable[[], Sequence[Process]], main_ended: bool) -> bool:
        """Stops the job's processes if that is due, and releases it once nothing keeps it. False from then on."""
        if not self.holds:
            return False
        self.tick_if_due()
        # Asked while it gives way too: a cancel or its limit then makes this attempt the last.
        at_work = not main_ended or self.state in (State.LINGERING, State.STOPPING)
        begins = at_work and bool(self.reason_to_stop() or self.preemptor) and self._termination is None
        if begins:
            self.state, self._termination = State.STOPPING, Termination(self.grace, self.spec.stopping.signal)
        if self._termination:
            self.has_survivors = self._termination.advance(members(), self.upkeep.on_gpu)
            self.was_preempted |= begins and self.has_survivors and not (main_ended or self.stop)
            kept = self.has_survivors or not main_ended
        else:
            kept = not main_ended or self.is_kept_by(members(), last_work=True)
        if not kept:
            self.release()
        elif self.state is State.RUNNING and time.monotonic() > (self._main_ended_at or float("inf")) + _SETTLE_SECONDS:
            self.linger()
        return kept

    def tick_if_due(self) -> None:
        """Does the upkeep where no thread does."""
        if not self.has_thread and time.monotonic() >= self._tick_at:
            self._tick()

    def linger(self) -> None:
        self.state, self.upkeep.lingering = State.LINGERING, True
        self.upkeep.publish()

    def is_kept_by(self, leftovers: Sequence[Process], last_work: bool) -> bool:
        """Whether these processes, or nested jobs, keep the GPUs now that the main work has ended.

        After its `last_work` the grant admits no further nested job. Otherwise it goes on to more work.
        """
        now, upkeep, grant = time.monotonic(), self.upkeep, self.lease.grant
        if self._main_ended_at is None:
            self._main_ended_at = self._held_at = now
        on_gpu = {each.pid for each in leftovers} if upkeep.untraced_on_gpu else upkeep.on_gpu
        hold = process_tree.hold_of(leftovers, self.session, on_gpu) if grant or not last_work else "none"
        if hold == "firm":
            self._held_at = now
        # The grace ends only on a reading that shows the processes not to have reached the GPU.
        read_at = min(now, upkeep.read_at) if grant else now
        # Where there is none, further tasks or an ended program's GPUs don't wait for a process with no GPU open.
        if now - read_at > _BLIND_SECONDS and (not last_work or self.spec.kind == "python"):
            read_at = read_at if any(procfs.has_gpu_open(each.pid) for each in leftovers) else now
        graced = hold == "grace" and read_at <= self._held_at + self.monitor.settings.leftover_grace
        if hold == "firm" or graced or (grant and grant.has_nested_jobs(close=last_work)):
            return True
        self._main_ended_at = None
        return False

    def release(self) -> None:
        """Frees the GPUs, for every process that shares the locks."""
        if self.lease.locks:
            self.lease.locks.release()
        self.leave(State.RELEASED)

    def leave(self, state: State = State.ENDED) -> None:
        """Ends this process's part in the job, as when another has taken over."""
        self.state, self.released_at = state, self.released_at or procfs.uptime()
        self._released.set()
