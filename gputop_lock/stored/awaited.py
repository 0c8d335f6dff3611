"""Follows the jobs that others come after."""

import time

from gputop_lock.jobs.logs import logged_ids, saved_status
from gputop_lock.jobs.lookup import live_tickets
from gputop_lock.records.ledger import RECORD_LAG_SECONDS
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.endings import LOST, has_front, recorded_end
from gputop_lock.stored.entry import Outcome, outcome_of


class Awaited:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._board = catalog, catalog.board
        self._ends: dict[str, Outcome] = {}
        self._missed_since: dict[str, float] = {}
        self._live: set[str] | None = None

    def look_again(self) -> None:
        self._live = None

    def end_of(self, job_id: str) -> Outcome | None:
        """None while the job, of any user, waits or runs."""
        if job_id not in self._ends and (end := self._find(job_id)):
            self._ends[job_id] = end
        return self._ends.get(job_id)

    def _find(self, job_id: str) -> Outcome | None:
        if entry := self._catalog.entry(job_id):
            return entry.outcome if entry.stage == "ended" else None
        if self._live is None:
            self._live = set(live_tickets(self._board, with_own_stored=False))
        if job_id in self._live:
            self._missed_since.pop(job_id, None)
            return None
        if event := recorded_end(self._board, job_id, None):
            return outcome_of(event)
        # Only its log tells of one that 0.1.0 has nested, or that runs on another host with this home.
        if (status := saved_status(job_id)) is not None:
            return Outcome("failed" if status else "done", time.time(), status)
        if job_id in logged_ids() and has_front(job_id):
            self._missed_since.pop(job_id, None)
            return None
        missed_for = time.monotonic() - self._missed_since.setdefault(job_id, time.monotonic())
        return Outcome("lost", time.time(), None, LOST) if missed_for > RECORD_LAG_SECONDS else None
