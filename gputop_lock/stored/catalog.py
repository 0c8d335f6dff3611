"""Finds any job, stored or not, by its id or name."""

import os
import re
import time
from contextlib import suppress
from functools import cached_property

from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.bridge import is_bridge, runs_unclaimed
from gputop_lock.jobs.logs import front_of, logged_ids
from gputop_lock.jobs.lookup import complete_id, find_id, live_tickets, no_such_job
from gputop_lock.locks.board import Board
from gputop_lock.locks.tickets import NEW_ID_SHAPE, Ticket
from gputop_lock.model import Job
from gputop_lock.records.ledger import events_since
from gputop_lock.stored.endings import settled
from gputop_lock.stored.entry import Entry, Stage
from gputop_lock.stored.store import Store

_BRIEF_LAG_SECONDS = 0.5  # by which a mistyped id's refusal comes later


class Catalog:
    """Looks up jobs. What it lists, it lists once: make another to look again."""

    def __init__(self, board: Board) -> None:
        self.board, self.folders = board, board.folders
        self.store: Store | None = None  # a user without a home has none
        with suppress(GpulockError):
            self.store = Store(board.folders)

    def entry(self, job_id: str) -> Entry | None:
        """One of the caller's stored jobs, as it is now."""
        if self.store and (entry := self.store.read(job_id)):
            return settled(self.store, self.board, entry)
        return None

    def entries(self, *stages: Stage) -> list[Entry]:
        store = self.store
        return [settled(store, self.board, each) for each in store.entries(*stages)] if store else []

    @cached_property
    def live(self) -> dict[str, Ticket]:
        """All jobs that wait or run, by id. Those that have no ticket get one without a file."""
        stored = {each.job.id: Ticket(each.job) for each in self.entries("waiting", "started") if each.stage != "ended"}
        tickets = live_tickets(self.board, with_own_stored=False)
        # A colleague's forged twin must not hide one of mine.
        return stored | {
            key: each for key, each in tickets.items() if key not in stored or each.job.uid == os.geteuid()
        }

    def is_waiting(self, job_id: str) -> bool:
        if self.store and (stage := self.store.stage_of(job_id)):
            return stage == "waiting"
        return (ticket := self.live.get(job_id)) is not None and bool(
            ticket.turn or (is_bridge(ticket) and not runs_unclaimed(ticket))
        )

    def own_live(self) -> list[Job]:
        """With the detached jobs that 0.1.0 runs without a ticket."""
        jobs = [each.job for each in self.live.values() if each.job.uid == os.geteuid() and each.job.kind != "plugin"]
        return jobs + [Job(job_id, os.geteuid()) for job_id in self._unticketed]

    @cached_property
    def _unticketed(self) -> list[str]:
        return [job_id for job_id in self.logged - self.live.keys() - self._ended if front_of(job_id)]

    @cached_property
    def logged(self) -> set[str]:
        return set(logged_ids())

    @cached_property
    def _ended(self) -> set[str]:
        return set(self.store.ids("ended") if self.store else ())

    def _ended_named(self, name: str) -> dict[str, float]:
        named = (each for each in self.entries("ended") if each.job.name == name)
        return {each.job.id: each.outcome.at if each.outcome else each.job.since for each in named}

    def _is_stored(self, word: str) -> bool:
        return self.store is not None and self.store.stage_of(word) is not None

    def find(self, word: str, among: str = "job", lag: float = _BRIEF_LAG_SECONDS) -> tuple[str, int | None]:
        """The id and the owner of a job that waits, runs or has ended.

        One that has just let go of its ticket is nowhere until it is recorded. A whole id gets `lag` seconds for that.
        """
        if self._is_stored(word):
            return word, os.geteuid()
        known = {job_id: each.job.uid for job_id, each in self.live.items()}
        known |= dict.fromkeys(self.logged | self._ended, os.geteuid())
        if job_id := find_id(word, known, self.live, self.folders, self._ended_named):
            return job_id, known.get(job_id, os.geteuid())
        deadline, known = time.monotonic() + lag, self._recorded(word, since=0)
        while not known and re.fullmatch(NEW_ID_SHAPE, word) and time.monotonic() < deadline:
            time.sleep(0.05)
            known = self._recorded(word, since=time.time() - 60)
        if (job_id := complete_id(word, known)) is None:
            raise no_such_job(word, among)
        return job_id, known[job_id]

    def _recorded(self, start: str, since: float) -> dict[str, int | None]:
        """The owners of the ended jobs whose ids start so, by id."""
        ended = events_since(self.folders, since, holding=f'"job":"{start.lower()}'.encode(errors="replace"))
        return {event.job: event.uid for event in ended if event.kind != "alert"}

    def find_live(self, word: str) -> Job:
        """A job that waits or runs."""
        if (entry := self.entry(word)) is None:
            job_id = find_id(word, [*self.live, *self._unticketed], self.live, self.folders)
            if job_id is None:
                raise no_such_job(word, "waiting or running job")
            if job_id in self.live:
                return self.live[job_id].job
            if job_id in self._unticketed:
                return Job(job_id, os.geteuid())
            raise UsageError(f"job {job_id} has ended")
        if entry.stage == "ended":
            raise UsageError(f"job {word} has ended ({entry.state})")
        return entry.job
