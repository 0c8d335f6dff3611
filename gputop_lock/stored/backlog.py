"""What the dispatcher knows of the stored jobs that have not ended, and which of them are ready."""

import time
from collections.abc import Hashable, Iterable

from gputop_lock.locks.board import Board
from gputop_lock.model import Job, Obstacle
from gputop_lock.scheduling.likeness import shape_of
from gputop_lock.stored.awaited import Awaited
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.choice import in_own_order
from gputop_lock.stored.endings import end_waiting, settled
from gputop_lock.stored.entry import Conditions, Entry, Outcome, readiness
from gputop_lock.stored.store import Store

_NO_GPU = Obstacle("no_gpu")
_TROUBLE_SECONDS = 2.0, 60.0  # until the next try, at first and at most


class Backlog:
    def __init__(self, store: Store, board: Board) -> None:
        self._store, self._board, self._awaited = store, board, Awaited(Catalog(board))
        self.waiting: dict[str, Entry] = {}
        self.started: dict[str, Entry] = {}
        self.ordered: list[Job] = []  # the waiting ones, each with its delay
        self.ready_since: dict[str, float] = {}
        self.overdue: list[str] = []  # ready for longer than their --wait
        self._troubles: dict[Hashable, tuple[Obstacle, float, float]] = {}  # by kind: why, until when, for how long
        self._listed: tuple[int, int] | None = None
        self._elsewhere: set[str] = set()  # awaited jobs that go on, and are not stored here
        self._stale_at = 0.0

    def refresh(self, ids: Iterable[str]) -> None:
        for job_id in ids:
            before = self.waiting.pop(job_id, None), self.started.pop(job_id, None)
            if (entry := self._store.read(job_id)) is None:  # perhaps only for now, as on NFS
                self._listed = None
            elif entry.stage == "waiting" and entry.outcome:
                end_waiting(self._store, entry, entry.outcome.state, entry.outcome.cause)
            elif entry.stage != "ended":
                (self.waiting if entry.stage == "waiting" else self.started)[job_id] = entry
            if before != (self.waiting.get(job_id), self.started.get(job_id)):
                self._stale_at = 0.0

    def look_for_changes(self) -> None:
        """Finds what nobody has told it of: jobs of a killed command, lost jobs, and the ends of other people's."""
        listed = self._store.changed_at("waiting"), self._store.changed_at("started")
        if listed != self._listed:
            # A folder's time is too coarse to tell two changes apart that follow each other closely.
            self._listed = listed if time.time_ns() - max(listed) > 10**9 else None
            self.refresh(
                self.waiting.keys() ^ self._store.ids("waiting") | self.started.keys() ^ self._store.ids("started")
            )
        ended = [job_id for job_id, each in self.started.items() if settled(self._store, self._board, each) is not each]
        self.refresh(ended)
        self._awaited.look_again()
        if any(map(self._awaited.end_of, self._elsewhere)):
            self._stale_at = 0.0

    def note_trouble(self, job_id: str, message: str) -> None:
        """Rests the job and its like for a while, since each would fail in the same way."""
        if entry := self.waiting.get(job_id):
            kind, (first, most) = _kind_of(entry), _TROUBLE_SECONDS
            seconds = min(most, 2 * self._troubles[kind][2]) if kind in self._troubles else first
            self._troubles[kind] = Obstacle("trouble", detail=message), time.time() + seconds, seconds
            self._stale_at = 0.0

    def note_success(self, job_id: str) -> None:
        if entry := self.waiting.get(job_id) or self.started.get(job_id):
            self._troubles.pop(_kind_of(entry), None)

    def seconds_until_stale(self) -> float:
        return self._stale_at - time.time()

    def reorder(self) -> bool:
        """Judges every job's readiness if anything has changed, and then returns True."""
        if (now := time.time()) < self._stale_at:
            return False
        troubles = {kind: each for kind, each in self._troubles.items() if each[1] > now}
        self._stale_at = min([float("inf"), *(until for _, until, _ in troubles.values())])
        self.ready_since, self.overdue, self._elsewhere, jobs = {}, [], set(), []
        # In the order of submission, so that a whole chain is skipped in one pass.
        for entry in sorted(self.waiting.values(), key=lambda entry: entry.job.since):
            job, since, delay = entry.job, entry.queued_at, None
            if entry.conditions != _UNCONDITIONAL:
                since, delay, doomed = readiness(entry.conditions, since, now, self._end_of)
                if doomed and end_waiting(self._store, entry, "skipped", doomed, durably=False):
                    del self.waiting[job.id]
                    continue
            if delay is None and troubles and _kind_of(entry) in troubles:
                delay = troubles[_kind_of(entry)][0]
            if delay is None:
                self._note_ready(entry, since, now)
                delay = None if job.count else _NO_GPU
            elif delay.kind == "not_before":
                self._stale_at = min(self._stale_at, delay.seconds)
            jobs.append(job._replace(delay=delay) if delay else job)
        self.ordered = in_own_order(jobs)
        return True

    def _note_ready(self, entry: Entry, since: float, now: float) -> None:
        self.ready_since[entry.job.id] = since
        if entry.wait is not None and not entry.attempts and entry.job.count:
            if since + entry.wait <= now:
                self.overdue.append(entry.job.id)
            else:
                self._stale_at = min(self._stale_at, since + entry.wait)

    def _end_of(self, job_id: str) -> Outcome | None:
        if job_id in self.waiting or job_id in self.started:
            return None
        if (end := self._awaited.end_of(job_id)) is None:
            self._elsewhere.add(job_id)
        return end


def _kind_of(entry: Entry) -> Hashable:
    return shape_of(entry.job), entry.setup


_UNCONDITIONAL = Conditions()
