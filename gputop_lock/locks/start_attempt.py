"""One attempt to start: decide, claim, check the claim, lock. Nothing here blocks on another process."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from gputop_lock.base import procfs
from gputop_lock.errors import UsageError
from gputop_lock.locks import presence
from gputop_lock.locks.board import Board
from gputop_lock.locks.held_locks import HeldLocks, LockFile, lock_files, take
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket
from gputop_lock.locks.watcher import Watcher
from gputop_lock.model import Job, Obstacle, Reason
from gputop_lock.scheduling import admission
from gputop_lock.scheduling.machine import Machine

_MOST_EARLIER_PIDS = 32
_CARD_CHECK_SECONDS = 10.0
_SETTLING_SECONDS = 5.0


class Observer(Protocol):
    all_lost: bool  # at the last reading
    uuids: Sequence[str]

    def declared(self, claims: Sequence[Ticket], waiters: Sequence[Job]) -> Machine:
        """The machine, without asking the driver."""
        ...

    def measured(
        self, claims: Sequence[Ticket], waiters: Sequence[Job], only: Collection[str], meanwhile: Callable[[], object]
    ) -> Machine:
        """The machine with fresh readings of the GPUs in `only`, or of all if that is empty."""
        ...


class Blocked(NamedTuple):
    reason: Reason
    ahead: Sequence[Ticket] = ()  # waiters that block it whatever else happens
    unwatchable: bool = False  # the obstacle can go without any lock being let go
    lacks_gpus: bool = False  # too many of them are withheld


class StartAttempt:
    def __init__(self, board: Board, ticket: Ticket, observer: Observer, watcher: Watcher) -> None:
        self._board, self._folders = board, board.folders
        self._ticket, self._job = ticket, ticket.job
        self._observer, self._watcher = observer, watcher
        self._refusing: set[LockFile] = set()
        self._checked_at, self._lacks_gpus = time.monotonic(), False
        self._settled_at: float | None = None
        self.has_waited = False

    def plain_holders(self) -> list[Ticket]:
        """Stand-ins for whoever has locked a file without a claim."""
        self._refusing = {file for file in self._refusing if self._watcher.is_watching(file.name)}
        return [Ticket(Job(file.name, kind="flock", gpus=(file.uuid,) if file.uuid else ())) for file in self._refusing]

    def attempt(
        self, earlier: Sequence[Job], claims: Sequence[Ticket], won: dict[str, int], meanwhile: Callable[[], object]
    ) -> HeldLocks | Blocked | None:
        """None if things changed meanwhile, and it is worth deciding again at once."""
        unclaimed = self._board.unclaimed(claims, self._observer.uuids)
        holders = [*claims, *unclaimed, *self.plain_holders()]
        machine = self._observer.declared(holders, [each for each in earlier if not each.blocked])
        declared = verdict = admission.decide(self._job, machine.queue, machine)
        if declared.gpus is None and not self._is_due_to_check_cards():
            # So a waiter behind running jobs seldom troubles the driver.
            return Blocked(declared.reason, unwatchable=bool(unclaimed))
        if self._job.gpus or self._observer.all_lost:
            doubtful = [uuid for each in earlier if each.blocked for uuid in each.gpus]
            wanted = declared.open if declared.gpus and not self._lacks_gpus else self._job.gpus
            machine = self._observer.measured(holders, earlier, {*wanted, *doubtful}, meanwhile)
            self._require_that_they_exist(machine)
            self._lacks_gpus = admission.lacks_gpus(self._job, machine)
            verdict = admission.decide(self._job, machine.queue, machine)
        if verdict.gpus is None:
            return Blocked(verdict.reason, (), declared.gpus is not None or self._lacks_gpus, self._lacks_gpus)
        return self._await_freed_memory(verdict.gpus, machine) or self._claim(verdict.gpus, machine, won)

    def _await_freed_memory(self, gpus: Sequence[str], machine: Machine) -> Blocked | None:
        """A killed holder's memory may be freed later than its lock, and by then no process is listed for it."""
        full = tuple(gpu.label for uuid in gpus if (gpu := machine.gpus[uuid]).unlisted_mib > machine.busy_mib)
        if not full or not self.has_waited or self._job.shared or self._job.ignore_busy:
            return None
        self._settled_at = self._settled_at or time.monotonic() + _SETTLING_SECONDS
        return Blocked((Obstacle("settling", full),), unwatchable=True) if time.monotonic() < self._settled_at else None

    def _is_due_to_check_cards(self) -> bool:
        """Or healthy GPUs would be kept for a job that can't start without a lost one."""
        if self._job.count > 1 and time.monotonic() > self._checked_at + _CARD_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            return True
        return self._lacks_gpus

    def _require_that_they_exist(self, machine: Machine) -> None:
        """A lost card may come back; a MIG instance that has been destroyed does not."""
        gone = [gpu for uuid in self._job.gpus if (gpu := machine.gpus.get(uuid)) and gpu.closed]
        if gone and len(self._job.gpus) - len(gone) < self._job.count:
            raise UsageError(f"GPU {gone[0].label} is {gone[0].error}, and the request can't be met without it")

    def _claim(self, gpus: tuple[str, ...], machine: Machine, won: dict[str, int]) -> HeldLocks | None:
        job = self._job._replace(gpus=gpus, since=time.time(), uptime=procfs.uptime())
        present = sorted({process.pid for uuid in gpus for process in machine.gpus[uuid].processes})
        ticket = self._ticket._replace(job=job, file=f"{job.id}.json", earlier_pids=tuple(present[:_MOST_EARLIER_PIDS]))
        claim = OwnedTicket(self._folders.jobs, ticket)
        held: dict[LockFile, int] = {}
        marks = presence.mark(self._folders.state, job.id, gpus)
        grant = HeldLocks(self._folders, claim, held, marks)
        try:
            # Of two jobs that claim at the same moment, at least one sees the other here.
            claims = self._board.claims()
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
