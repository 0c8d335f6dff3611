"""One attempt to start: decide, claim, check the claim, lock. Nothing here blocks on another process."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from gputop_lock.base import procfs
from gputop_lock.errors import UsageError
from gputop_lock.locks import presence
from gputop_lock.locks.board import Board
from gputop_lock.locks.held_locks import HeldLocks
from gputop_lock.locks.lock_files import LockFile, lock_files, take
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket
from gputop_lock.locks.watcher import Watcher
from gputop_lock.model import Job, Obstacle, Reason
from gputop_lock.scheduling import admission
from gputop_lock.scheduling.admission import SETTLING_SECONDS, Admission
from gputop_lock.scheduling.likeness import precedes
from gputop_lock.scheduling.machine import Machine

_MOST_EARLIER_PIDS = 32
_UNTAKEN_SECONDS = SETTLING_SECONDS + 1  # then GPUs that are a rival's to take go to the next
_DECLINED_SECONDS = 0.15  # or sooner, where the rival says that it takes them for someone else's
_STARTING_SECONDS = 0.02
_CHECK_FREE_SECONDS, _CHECK_HELD_SECONDS = 2.0, 10.0  # between readings, with and without an unheld GPU to read


class Observer(Protocol):
    all_lost: bool  # at the last reading
    uuids: Sequence[str]

    @property
    def changed_at(self) -> float:
        """When a holder was last found gone, on the monotonic clock."""
        ...

    def declared(self, claims: Sequence[Ticket]) -> Machine:
        """The machine, without its queue and without asking the driver."""
        ...

    def measured(
        self, machine: Machine, claims: Sequence[Ticket], only: Collection[str], meanwhile: Callable[[], object]
    ) -> Machine:
        """The machine with fresh readings of the GPUs in `only`, or of all if that is empty."""
        ...


class Blocked(NamedTuple):
    reason: Reason
    behind: Ticket | None = None  # its user's earlier job, which blocks it whatever else happens
    rivals: Sequence[Ticket] = ()  # waiters whose going could let it start
    unwatchable: bool = False  # the obstacle can go without any lock being let go
    aside: bool = False  # it keeps no GPU from anyone
    preempts: bool = False
    follows: bool = False  # a rival is about to start
    defers: bool = False  # it leaves room that it could use to a rival


class StartAttempt:
    def __init__(self, board: Board, ticket: Ticket, observer: Observer, watcher: Watcher, alone: bool) -> None:
        """A job that is `alone` takes no notice of the queue."""
        self._board, self._folders = board, board.folders
        self._ticket, self._job, self._alone = ticket, ticket.job, alone
        self._observer, self._watcher = observer, watcher
        self._refusing: set[LockFile] = set()
        self._measured_at, self._is_blocked = time.monotonic(), False
        self._settled_at: float | None = None
        self._due_since: dict[str, float] = {}  # rivals that should have started
        self.has_waited = False

    def revise(self, job: Job) -> None:
        self._job = job

    def plain_holders(self) -> list[Ticket]:
        """Stand-ins for whoever has locked a file without a claim."""
        self._refusing = {file for file in self._refusing if self._watcher.is_watching(file.name)}
        return [Ticket(Job(file.name, kind="flock", gpus=(file.uuid,) if file.uuid else ())) for file in self._refusing]

    def attempt(
        self, claims: Sequence[Ticket], won: dict[str, int], meanwhile: Callable[[], object]
    ) -> HeldLocks | Blocked | None:
        """Takes the job's GPUs, or says what blocks it. None if things changed, and it is worth deciding again."""
        unclaimed = self._board.unclaimed(claims, self._observer.uuids)
        holders = [*claims, *unclaimed, *self.plain_holders()]
        machine = self._observer.declared(holders)
        rivals: list[Ticket] = []
        if has_room := admission.has_room(self._job, machine):
            rivals = [] if self._alone else self._board.leading(admission.most_starts(machine), but=self._ticket.file)
            if self._board.has_new_claims():  # one who has just started is neither here nor there
                return None
        if rivals:  # only then can the holders' progress matter
            machine = machine._replace(claims=[self._board.with_live(each).job for each in holders])
        verdict = self._decide(machine, rivals)
        could_start = verdict.gpus is not None or bool(verdict.preempts)
        if (self._job.gpus or self._observer.all_lost) and (could_start or self._is_due_to_measure(machine, has_room)):
            machine = self._measure(machine, holders, rivals, whole_pool=not could_start, meanwhile=meanwhile)
            verdict = self._decide(machine, rivals)
        if verdict.gpus is not None:
            return self._await_freed_memory(verdict.gpus, machine) or self._claim(verdict, machine, won)
        if machine.measured:
            settled = time.monotonic() > self._observer.changed_at + SETTLING_SECONDS
            self._is_blocked = verdict.blocked and (settled or self._is_blocked or not admission.may_pass(verdict))
        aside = self._is_blocked or (verdict.aside and not (machine.measured and verdict.blocked))
        unwatchable = bool(unclaimed or self._due_since) or could_start or verdict.blocked or self._is_blocked
        defers = bool(rivals) and any(each.kind in ("behind", "share", "kept") for each in verdict.reason)
        return Blocked(
            verdict.reason, None, rivals, unwatchable, aside, bool(verdict.preempts), bool(self._due_since), defers
        )

    def _decide(self, machine: Machine, rivals: Sequence[Ticket]) -> Admission:
        """Asks the scheduler, and passes a rival that should have started: it may see other things than we do."""
        me = self._job._replace(blocked=machine.measured)  # what a reading shows of this job counts at once
        machine = machine._replace(queue=sorted([me, *(each.job for each in rivals)], key=lambda job: job.turn))
        now, due_since = time.monotonic(), dict[str, float]()
        # Of two who defer to each other, the earlier goes.
        patience = {
            each.job.turn: _DECLINED_SECONDS * (1 + 2 * (each.job.turn[1] < me.turn[1]))
            if each.deferring
            else _UNTAKEN_SECONDS
            for each in rivals
        }
        while True:
            verdict, due = admission.decide_after(me, machine)
            due_since |= {job.id: self._due_since.get(job.id, now) for job in due}
            if not (idle := [job for job in due if now - due_since[job.id] > patience[job.turn]]):
                break
            left = (job for job in machine.queue if job is me or not any(_is_like(each, job) for each in idle))
            machine = machine._replace(queue=list(left))
        self._due_since = due_since if machine.measured or not rivals else self._due_since | due_since
        return verdict

    def _is_due_to_measure(self, machine: Machine, has_room: bool) -> bool:
        """Whether to read the driver, lest GPUs be kept for a job that a lost card or an outside process stops."""
        if self._is_blocked:
            return True
        if self._due_since:  # by declarations a rival should start: if it is slow to, a reading may show why
            return not self.has_waited or time.monotonic() > min(self._due_since.values()) + _STARTING_SECONDS
        some_unheld = any(not machine.holders(gpu) for uuid in self._job.gpus if (gpu := machine.gpus.get(uuid)))
        if some_unheld and not self.has_waited:
            return True
        pause = _CHECK_FREE_SECONDS if some_unheld else _CHECK_HELD_SECONDS
        return (self._job.count > 1 or has_room) and time.monotonic() > self._measured_at + pause

    def _measure(
        self,
        machine: Machine,
        holders: Sequence[Ticket],
        rivals: Sequence[Ticket],
        whole_pool: bool,
        meanwhile: Callable[[], object],
    ) -> Machine:
        """Reads no card that a regular job has to itself, unless the job waits for it."""
        taken = {uuid for job in machine.claims if not (job.shared or job.preemptible) for uuid in job.gpus}
        wanted = {uuid for job in (self._job, *(each.job for each in rivals)) for uuid in job.gpus} - taken
        wanted.update(uuid for each in rivals if each.job.blocked for uuid in each.job.gpus)
        wanted.update(self._job.gpus if whole_pool else ())
        machine = self._observer.measured(machine, holders, wanted.intersection(machine.gpus), meanwhile)
        self._measured_at = time.monotonic()
        self._require_that_they_exist(machine)
        return machine

    def _await_freed_memory(self, gpus: Sequence[str], machine: Machine) -> Blocked | None:
        """Waits a moment for a killed holder's memory, which may be freed after its lock and its process."""
        full = tuple(gpu.label for uuid in gpus if (gpu := machine.gpus[uuid]).unlisted_mib > machine.busy_mib)
        if not full or not self.has_waited or self._job.shared or self._job.ignore_busy:
            return None
        self._settled_at = self._settled_at or time.monotonic() + SETTLING_SECONDS
        return Blocked((Obstacle("settling", full),), unwatchable=True) if time.monotonic() < self._settled_at else None

    def _require_that_they_exist(self, machine: Machine) -> None:
        """Raises UsageError if the job needs a GPU that is gone for good, as a destroyed MIG instance is."""
        gone = [gpu for uuid in self._job.gpus if (gpu := machine.gpus.get(uuid)) and gpu.closed]
        if gone and len(self._job.gpus) - len(gone) < self._job.count:
            raise UsageError(f"GPU {gone[0].label} is {gone[0].error}, and the request can't be met without it")

    def _claim(self, verdict: Admission, machine: Machine, won: dict[str, int]) -> HeldLocks | None:
        gpus = verdict.gpus or ()
        now = machine.terms._replace(now=time.time(), uptime=procfs.uptime())
        job = machine._replace(terms=now).as_holder(self._job, gpus, verdict.passes)._replace(lent_for=verdict.lent_for)
        present = sorted({process.pid for uuid in gpus for process in machine.gpus[uuid].processes})
        ticket = self._ticket._replace(
            job=job, file=f"{job.id}.json", turn=None, earlier_pids=tuple(present[:_MOST_EARLIER_PIDS])
        )
        claim = OwnedTicket(self._folders.jobs, ticket)
        held: dict[LockFile, int] = {}
        marks = presence.mark(self._folders.state, job.id, gpus)
        grant = HeldLocks(self._folders, claim, held, marks)
        try:
            # Of two jobs that claim at the same moment, at least one sees the other here.
            claims = self._board.claims(but=ticket.file)
            claims += self._board.unclaimed(claims, self._observer.uuids, but=marks)
            others = [each.job for each in claims if each.job.id != job.id]
            if admission.still_fits(self._job, gpus, machine._replace(claims=others)) and self._lock(
                claim, machine, held, won
            ):
                return grant
        except BaseException:
            grant.release()
            raise
        grant.release()
        return None

    def _lock(self, claim: OwnedTicket, machine: Machine, held: dict[LockFile, int], won: dict[str, int]) -> bool:
        # Nobody can read a blank claim's share, so it may not share. 0.1.0 knows nothing of compute modes.
        gpus = claim.ticket.job.gpus
        sharing = gpus if self._job.shared and not claim.blank else ()
        for file in lock_files(gpus, [uuid for uuid in sharing if machine.gpus[uuid].compute_mode != "exclusive"]):
            fd = take(self._folders.state, file, won.pop(file.name, None))
            if fd is None:
                self._refusing.add(file)
                self._watcher.watch(self._folders.state, file.name, file.mode, keep=True)
                return False
            held[file] = fd
        return True


def _is_like(idle: Job, job: Job) -> bool:
    return job is idle or precedes(idle, job)
