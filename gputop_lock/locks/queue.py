"""One waiter's way through the queue. There is no mutex: one stopped holder of it would hang everyone."""

import errno
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.base.files import unlock
from gputop_lock.base.folders import FolderError
from gputop_lock.errors import BusyError
from gputop_lock.locks.amendments import amended
from gputop_lock.locks.board import Board
from gputop_lock.locks.held_locks import HeldLocks
from gputop_lock.locks.owned_ticket import STALLED_AFTER_SECONDS, OwnedTicket
from gputop_lock.locks.plain import plain_users, writers_to_yield_to
from gputop_lock.locks.start_attempt import Blocked, Observer, StartAttempt
from gputop_lock.locks.tickets import Ticket, waiting_name
from gputop_lock.locks.watcher import Watcher
from gputop_lock.model import Job, Obstacle, Reason
from gputop_lock.scheduling import admission
from gputop_lock.scheduling.forecast import MOST_ROUNDS, Start, start_of
from gputop_lock.scheduling.likeness import predecessor
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.order import in_order
from gputop_lock.scheduling.turns import Seat, Started, take_seat

TICK_SECONDS = 1.0
HAND_OFF_SECONDS = 0.008  # whoever is not starting leaves the CPU for so long to the job that is
_FIRST_RETRY_SECONDS = 0.025  # memory is freed a little later than locks
_WAKING_SECONDS = 3.0
_REST_SECONDS = 2.5  # between looks, while the kernel is sure to wake the waiter
_RELOCK_SECONDS = 3.0  # after the folder was wiped: time for running jobs to claim their GPUs again
_OVERTIME_SECONDS = STALLED_AFTER_SECONDS + 3
_PREEMPTING_SECONDS = 150.0  # past its patience, a job waits this long for preemptible ones to go
_GIVING_WAY_SECONDS = 0.05
_MOST_WATCHED_WAITERS = 16  # each costs a thread; the tick notices the others
_PASSING_ERRORS = errno.ENOENT, errno.ENOTEMPTY, errno.ENOSPC, errno.EDQUOT  # a wipe, or no room


class Place(NamedTuple):
    number: int
    start: Start | None = None


# Gets why the job waits, and a way to learn its place, which costs a look at every ticket.
Tell = Callable[[Reason, Callable[[], Place]], object]


class CancelledError(BusyError):
    pass


class WaitOverError(BusyError):
    """The job's patience has run out. Whoever catches it puts the reason into words."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Waiter:
    def __init__(self, board: Board, ticket: Ticket, observer: Observer, *, already_there: bool = False) -> None:
        """With `already_there`, for a process that is on its GPUs, it passes those who can't have them anyway."""
        self._board, self._folders, self._observer = board, board.folders, observer
        self._ticket, self._job, self._already_there = ticket, ticket.job, already_there
        self._watcher = Watcher()
        self._writers: set[int] | None = set() if already_there else None
        self._unlisted_at: dict[int, float] = {}
        self._hold_until = self._rest_until = self._preempting_for = 0.0
        self._joined = self._leads = self.has_waited = False
        self._goes_next = True

    def wait(self, limit: float | None, tell: Tell) -> HeldLocks:
        """Blocks until the job has its GPUs. Raises WaitOverError after `limit` seconds."""
        deadline = time.monotonic() + (float("inf") if limit is None else limit)
        try:
            while True:
                try:
                    return self._await_grant(deadline, tell)
                except (OSError, FolderError) as error:
                    self._sit_out(error.cause if isinstance(error, FolderError) else error, deadline, tell)
        finally:
            self._watcher.close()
            if self._joined:
                self._own.withdraw()

    def _sit_out(self, error: OSError, deadline: float, tell: Tell) -> None:
        """Keeps the job's place through a wipe or a full disk. Any other trouble with the folder is raised."""
        if error.errno not in _PASSING_ERRORS:
            raise FolderError(error) from None
        wiped = error.errno in (errno.ENOENT, errno.ENOTEMPTY)
        reason = (Obstacle("wiped") if wiped else Obstacle("folder", detail=error.strerror or ""),)
        if time.monotonic() > deadline + _OVERTIME_SECONDS * wiped:
            raise WaitOverError(reason) from None
        if not wiped:
            tell(reason, self._place)
        time.sleep(0.05 if wiped else TICK_SECONDS / 4)

    def _join(self) -> None:
        self._folders.prepare()
        queue = [
            Seat(each.turn, each.job.uid or 0, each.job.gpus, each.round_users, each.job.stalled)
            for each in self._board.waiting()
            if each.turn
        ]
        running = [Started(each.arrival_ns, each.job.gpus) for each in self._board.claims()] if queue else []
        seat = take_seat(os.geteuid(), self._job.gpus, time.time_ns(), queue, running)
        self._turn, self._file = seat.turn, waiting_name(seat.turn, self._job.id)
        self._job = self._job._replace(turn=seat.turn)
        ticket = self._ticket._replace(job=self._job, file=self._file, turn=seat.turn)
        self._own, self._joined = (
            OwnedTicket(self._folders.waiting, ticket._replace(round_users=seat.round_users)),
            True,
        )
        claim = ticket._replace(arrival_ns=seat.turn.arrival_ns)
        self._starter = StartAttempt(self._board, claim, self._observer, self._watcher, self._already_there)

    def _await_grant(self, deadline: float, tell: Tell) -> HeldLocks:
        if not self._joined:
            self._join()
        outcome: HeldLocks | Blocked = Blocked(())
        woken, retry = True, _FIRST_RETRY_SECONDS
        while True:
            self._stay_in_line()
            woken = self._follow_amendment() or woken
            if looked := woken or not isinstance(outcome, Blocked) or not self._still_blocked(outcome):
                outcome = self._attempt()
            if isinstance(outcome, HeldLocks):
                if self._own.cancelled:  # while it was waiting for the driver
                    outcome.release()
                    raise CancelledError("cancelled")
                return outcome
            self._mark_if_blocked(outcome)
            left = deadline - time.monotonic()
            if left > 0:
                if looked and not (outcome.behind or outcome.unwatchable):
                    if woken and self.has_waited and self._watcher.wait(_GIVING_WAY_SECONDS):
                        continue
                    self._look_ahead()
                self.has_waited = self._starter.has_waited = True
                tell(outcome.reason, self._place)
            else:
                self._give_up_unless_about_to_start(outcome, overdue=-left)
                left = 0.1
            retry = _FIRST_RETRY_SECONDS if woken else min(2 * retry, TICK_SECONDS)
            woken = self._watcher.wait(min(left, retry if outcome.unwatchable else TICK_SECONDS))
            if woken and (outcome.behind or outcome.follows or not self._goes_next):
                time.sleep(HAND_OFF_SECONDS)

    def _stay_in_line(self) -> None:
        if self._own.cancelled:
            raise CancelledError("cancelled")
        if self._own.vanished:
            self._hold_until = time.monotonic() + _RELOCK_SECONDS
            self._folders.prepare()
        self._own.restore()
        self._own.touch()

    def _follow_amendment(self) -> bool:
        if (job := amended(self._folders, self._job)) is self._job:
            return False
        self._job, self._leads = job, False
        self._own.ticket = self._own.ticket._replace(job=job)  # in case the folder is wiped
        self._starter.revise(job)
        return True

    def _look_ahead(self) -> None:
        """Reads the queue and the records while there is time, so that the job's own start finds little that is new."""
        rivals = [each for each in self._board.leading(1, but=self._file) if _overlap(self._job, each.job)]
        machine = self._machine(self._board.claims(), rivals) if rivals else None
        # A holder's user may have fallen behind by the time of the next hand-off.
        unsure = {job.uid for job in machine.claims} - {self._job.uid} if machine else set()
        self._goes_next = (
            not machine or next(job for job in in_order(machine) if job.uid not in unsure).turn == self._job.turn
        )

    def _mark_if_blocked(self, outcome: Blocked) -> None:
        """Shows on the ticket whether the job is blocked. Then no GPU is kept for it, and 0.1.0 passes it."""
        aside = outcome.aside or self._job.preemptible or bool(outcome.behind and outcome.behind.job.blocked)
        if (aside, outcome.defers) != (self._own.blocked, self._own.deferring):
            self._own.blocked, self._own.deferring = aside, outcome.defers
            self._own.touch()

    def _still_blocked(self, blocked: Blocked) -> bool:
        """Whether the obstacle stands, as far as that is known without a look at the whole machine."""
        if blocked.behind:
            return (now := self._board.waiter(blocked.behind.file)) is not None and now.job == blocked.behind.job
        return time.monotonic() < self._rest_until

    def _machine(self, claims: Sequence[Ticket], waiters: Sequence[Ticket]) -> Machine:
        started = {each.job.id for each in claims}
        others = [each.job for each in waiters if each.job.id not in started and each.file != self._file]
        me = self._job._replace(blocked=False, stalled=self._job.delay is not None)
        queue = sorted([me, *others], key=lambda job: job.turn)
        return self._observer.declared(claims)._replace(queue=queue)

    def _everyone(self) -> list[Ticket]:
        return [*self._board.waiting(), *map(Ticket, self._board.stored()[0])]

    def _place(self) -> Place:
        if self._already_there or not self._joined:
            return Place(1)
        waiters, claims = self._everyone(), self._board.live_claims()
        machine = self._machine(claims, waiters)
        order = sorted(in_order(machine, projected=True), key=lambda job: job.delay is not None)  # as `status` has it
        number = 1 + [job.turn for job in order].index(self._job.turn)
        if number > MOST_ROUNDS:
            return Place(number)
        if not all(map(machine.holders, machine.gpus.values())):  # processes outside the lock may have the others
            machine = self._observer.measured(machine, claims, (), self._own.touch)
        start = start_of(self._job, machine)
        return Place(number, start if start and start.at > machine.terms.now + 1 else None)

    def _give_up_unless_about_to_start(self, blocked: Blocked, overdue: float) -> None:
        """Raises WaitOverError, but not for the moment in line of jobs that arrive together on a free machine."""
        if self._job.delay:
            raise WaitOverError(blocked.reason)
        if blocked.preempts:
            self._preempting_for = overdue
        if blocked.preempts and overdue < _PREEMPTING_SECONDS:
            return
        if overdue > self._preempting_for + _OVERTIME_SECONDS or self._writers or time.monotonic() < self._hold_until:
            raise WaitOverError(blocked.reason)
        waiters = [] if self._already_there else self._everyone()
        claims = self._board.live_claims()
        if any(self._is_changing_hands(claim) for claim in claims):
            return
        claims += self._board.unclaimed(claims, self._observer.uuids)
        claims += plain_users(self._board, self._observer.uuids, claims, waiters)[0] or self._starter.plain_holders()
        machine = self._observer.measured(self._machine(claims, waiters), claims, (), self._own.touch)
        verdict = admission.decide(self._job, machine)
        if verdict.gpus is None and not (verdict.preempts and overdue < _PREEMPTING_SECONDS):
            raise WaitOverError(blocked.reason if blocked.aside and not blocked.behind else verdict.reason)

    def _is_changing_hands(self, claim: Ticket) -> bool:
        """Whether the process that called `acquire` has ended, and its standby has yet to see if anything is left."""
        if claim.job.kind != "python" or claim.job.contained or not _overlap(self._job, claim.job):
            return False
        return procfs.has_ended(claim.job.pid or 1) and not claim.job.lingering

    def _attempt(self) -> HeldLocks | Blocked:
        self._rest_until = 0.0
        if self._job.delay:
            return Blocked((self._job.delay,), aside=True)
        if time.monotonic() < self._hold_until:
            return Blocked((Obstacle("wiped"),))
        while True:
            won = self._watcher.collect()
            try:
                if outcome := self._pass_those_ahead(won):
                    return outcome
            finally:
                for fd in won.values():
                    unlock(fd)
            self._own.touch()

    def _pass_those_ahead(self, won: dict[str, int]) -> HeldLocks | Blocked | None:
        if first := self._predecessor():
            self._watcher.watch(self._folders.waiting, first.file)
            return Blocked((Obstacle("behind", users=(first.job.user,), detail=first.job.id),), first)

        claims = self._board.claims()
        outcome = self._yield_to_writers(claims) or self._starter.attempt(claims, won, self._own.touch)
        if isinstance(outcome, Blocked):
            self._watch(outcome.rivals, claims)
            watched = (self._watcher.is_watching(each.file) for each in claims if _overlap(self._job, each.job))
            if not outcome.unwatchable and all(watched):
                self._rest_until = time.monotonic() + _REST_SECONDS
        return outcome

    def _predecessor(self) -> Ticket | None:
        """Finds its user's earlier like job. Once there is none, the scheduler sees to a stopped one's return."""
        if self._leads or self._already_there:
            return None
        seen: dict[int, Ticket] = {}
        jobs = (seen.setdefault(id(each.job), each).job for each in self._board.before(self._turn, self._file))
        if not self._job.time_limit:  # the policy may bar another's limit, and give this job a shorter one
            jobs = (job for job in jobs if not (job.blocked and job.time_limit))
        first = predecessor(self._job, jobs)
        self._leads = first is None
        return None if first is None else seen[id(first)]

    def _yield_to_writers(self, claims: Sequence[Ticket]) -> Blocked | None:
        """Waits for the plain flocks found at the first look. Later ones are the next waiter's, so neither starves."""
        if self._writers is None and claims:
            self._writers = writers_to_yield_to(self._board, claims)
        elif self._writers:
            # A writer that has just been woken is off the kernel's list before it has had the CPU to take the lock.
            now, listed = time.monotonic(), writers_to_yield_to(self._board, claims)
            self._unlisted_at = {pid: self._unlisted_at.get(pid, now) for pid in self._writers - listed}
            self._writers -= {
                pid for pid, at in self._unlisted_at.items() if now - at > _WAKING_SECONDS or not procfs.process(pid)
            }
        if self._writers:
            return Blocked((Obstacle("writer", pid=min(self._writers)),), unwatchable=True)
        return None

    def _watch(self, waiters: Sequence[Ticket], claims: Sequence[Ticket]) -> None:
        rivals = [each for each in waiters if each.file and not each.job.stalled and _overlap(self._job, each.job)]
        for ticket in rivals[:_MOST_WATCHED_WAITERS]:
            self._watcher.watch(self._folders.waiting, ticket.file)
        for ticket in claims:
            if ticket.job.kind != "plugin" and (self._writers or self._own.blocked or _overlap(self._job, ticket.job)):
                self._watcher.watch(self._folders.jobs, ticket.file)


def _overlap(one: Job, other: Job) -> bool:
    return not one.gpus or not other.gpus or not set(one.gpus).isdisjoint(other.gpus)
