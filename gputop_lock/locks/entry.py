"""One attempt to start: decide, claim, check the claim, lock. Nothing here blocks on another process."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from gputop_lock import procfs
from gputop_lock.errors import UsageError
from gputop_lock.locks import admission
from gputop_lock.locks.admission import Machine
from gputop_lock.locks.board import Board
from gputop_lock.locks.grant import Grant, LockFile, lock_files, take
from gputop_lock.locks.posting import Posting
from gputop_lock.locks.tickets import Ticket
from gputop_lock.locks.watcher import Watcher
from gputop_lock.model import Job

_MOST_EARLIER_PIDS = 32
_CARD_CHECK_SECONDS = 10.0


class Observer(Protocol):
    def declared(self, claims: Sequence[Ticket]) -> Machine:
        """Without asking the driver."""
        ...

    def measured(self, claims: Sequence[Ticket], only: Collection[str], meanwhile: Callable[[], object]) -> Machine:
        """With fresh readings of the GPUs in `only`, or of all if that is empty."""
        ...


class Blocked(NamedTuple):
    reason: str
    ahead: Sequence[Ticket] = ()  # waiters that block it whatever else happens
    unwatchable: bool = False  # the obstacle can go without any lock being let go


class Entry:
    def __init__(self, board: Board, ticket: Ticket, observer: Observer, watcher: Watcher) -> None:
        self._board, self._folders = board, board.folders
        self._ticket, self._job = ticket, ticket.job
        self._observer, self._watcher = observer, watcher
        self._refusing: set[LockFile] = set()
        self._checked_at = time.monotonic()

    def plain_holders(self) -> list[Job]:
        """Stand-ins for whoever has locked a file without a claim."""
        self._refusing = {file for file in self._refusing if self._watcher.is_watching(file.name)}
        return [Job(file.name, kind="flock", gpus=(file.uuid,) if file.uuid else ()) for file in self._refusing]

    def attempt(
        self, earlier: Sequence[Job], claims: Sequence[Ticket], won: dict[str, int], meanwhile: Callable[[], object]
    ) -> Grant | Blocked | None:
        """None if things changed meanwhile, and it is worth deciding again at once."""
        plain = self.plain_holders()
        machine = self._observer.declared(claims)
        verdict = admission.decide(self._job, earlier, machine.with_claims(plain))
        if verdict.gpus is None:  # so a waiter behind running jobs seldom troubles the driver
            self._check_for_lost_cards(claims, meanwhile)
            return Blocked(verdict.reason)
        if self._job.gpus:
            machine = self._observer.measured(claims, verdict.open, meanwhile)
            self._require_enough_left(machine)
            verdict = admission.decide(self._job, earlier, machine.with_claims(plain))
        if verdict.gpus is None:
            return Blocked(verdict.reason, unwatchable=True)
        return self._claim(verdict.gpus, machine, won)

    def _check_for_lost_cards(self, claims: Sequence[Ticket], meanwhile: Callable[[], object]) -> None:
        """Or healthy GPUs would be kept for a job that can no longer start."""
        if self._job.count > 1 and time.monotonic() > self._checked_at + _CARD_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._require_enough_left(self._observer.measured(claims, self._job.gpus, meanwhile))

    def _require_enough_left(self, machine: Machine) -> None:
        lost = [gpu for uuid in self._job.gpus if (gpu := machine.gpus.get(uuid)) and gpu.error]
        if lost and len(self._job.gpus) - len(lost) < self._job.count:
            raise UsageError(f"GPU {lost[0].label} is {lost[0].error}, and the request can't be met without it")

    def _claim(self, gpus: tuple[str, ...], machine: Machine, won: dict[str, int]) -> Grant | None:
        job = self._job._replace(gpus=gpus, since=time.time(), uptime=procfs.uptime())
        present = sorted({process.pid for uuid in gpus for process in machine.gpus[uuid].processes})
        ticket = self._ticket._replace(job=job, file=f"{job.id}.json", earlier_pids=tuple(present[:_MOST_EARLIER_PIDS]))
        claim = Posting(self._folders.jobs, ticket)
        held: dict[LockFile, int] = {}
        grant = Grant(self._folders, claim, held)
        try:
            # Of two jobs that claim at the same moment, at least one sees the other here.
            others = [each.job for each in self._board.claims() if each.job.id != job.id]
            if admission.still_fits(self._job, gpus, machine._replace(claims=others)) and self._lock(claim, held, won):
                return grant
        except BaseException:
            grant.release()
            raise
        grant.release()
        return None

    def _lock(self, claim: Posting, held: dict[LockFile, int], won: dict[str, int]) -> bool:
        # Nobody can read a blank claim's share, so it may not share.
        for file in lock_files(claim.ticket.job.gpus, self._job.shared and not claim.blank):
            fd = take(self._folders.state, file, won.pop(file.name, None))
            if fd is None:
                self._refusing.add(file)
                self._watcher.watch(self._folders.state, file.name, file.mode, keep=True)
                return False
            held[file] = fd
        return True
