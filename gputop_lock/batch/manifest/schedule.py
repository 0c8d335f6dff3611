"""Where each task of a manifest stands, and which may run next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gputop_lock.base.fields import Fields
from gputop_lock.base.text import clean
from gputop_lock.batch.engine.work import Count
from gputop_lock.batch.journal import is_open, outcome_in
from gputop_lock.batch.manifest.reader import Entry
from gputop_lock.batch.manifest.ready import ReadyTasks
from gputop_lock.batch.tasks import Batch, Needs, Outcome, Task


@dataclass(slots=True)
class Row:
    entry: Entry
    # "skipped" was done by an earlier run; "ready" includes one that waits for others that can run.
    state: Literal["ready", "blocked", "done", "failed", "skipped"] = "ready"
    reason: str = ""
    waits_for: int = 0
    depth: int = 0  # the longest chain of unfinished tasks before it
    attempts: int = 0
    outcome: Outcome | None = None


class Schedule:
    noun = "task"

    def __init__(
        self,
        entries: Sequence[Entry],
        recorded: Mapping[str, Fields],
        obstacle: Callable[[Needs], str],
        missing: Callable[[Entry], str],
        retries: int,
    ) -> None:
        """Each entry must come after those that it waits for."""
        self.rows: dict[str, Row] = {}
        self._missing, self._retries = missing, retries
        self._ready = ReadyTasks()
        self._followers: defaultdict[str, list[Row]] = defaultdict(list)
        self._left_running: list[Task] = []
        self._over = self._failed = 0
        for entry in entries:
            self.rows[entry.task.id] = row = Row(entry)
            self._admit(row, recorded.get(entry.task.id), obstacle)

    def _admit(self, row: Row, record: Fields | None, obstacle: Callable[[Needs], str]) -> None:
        task = row.entry.task
        if (earlier := outcome_in(record, task)) and earlier.state == "done":
            row.outcome = earlier
            return self._close(row, "skipped", earlier.cause)
        before = [self.rows[name] for name in row.entry.after if self.rows[name].state != "skipped"]
        if blocked := next((each for each in before if each.state == "blocked"), None):
            return self._close(row, "blocked", f"blocked dependency: {blocked.entry.task.id}")
        if why := obstacle(task.needs):
            return self._close(row, "blocked", why)
        for each in before:
            self._followers[each.entry.task.id].append(row)
            row.waits_for, row.depth = row.waits_for + 1, max(row.depth, each.depth + 1)
        if before:  # they may make what it needs
            missing = self._missing(row.entry)
            row.reason = missing and f"{missing}, unless a task before it makes that"
        elif is_open(record):
            self._left_running.append(task)
        else:
            self._release(row)
        return None

    def _release(self, row: Row) -> None:
        row.reason = self._missing(row.entry)
        if row.reason:
            self._close(row, "blocked", row.reason)
        else:
            self._ready.add(row.entry.task)

    def _close(self, row: Row, state: Literal["blocked", "done", "failed", "skipped"], reason: str = "") -> None:
        row.state, row.reason = state, reason
        self._over += 1
        doomed = [row] if state in ("blocked", "failed") else []
        while doomed:
            cause = doomed.pop()
            for follower in self._followers.pop(cause.entry.task.id, ()):
                if follower.state == "ready":
                    follower.state, follower.reason = "blocked", f"{cause.state} dependency: {cause.entry.task.id}"
                    self._over += 1
                    doomed.append(follower)

    def left_running(self) -> Iterable[Task]:
        return self._left_running

    def wanted(self) -> Sequence[Needs]:
        return self._ready.wanted()

    def take(self, needs: Needs) -> Task | None:
        return self._ready.take(needs)

    def put_back(self, task: Task) -> None:
        self._ready.add(task, first=True)

    def preempted(self, task: Task) -> None:
        self.put_back(task)

    def finished(self, task: Task, outcome: Outcome) -> str:
        row = self.rows[task.id]
        row.outcome, row.attempts = outcome, row.attempts + 1
        if outcome.state == "done":
            self._close(row, "done", outcome.cause)
            for follower in self._followers.pop(task.id, ()):
                follower.waits_for -= 1
                if follower.state == "ready" and not follower.waits_for:
                    self._release(follower)
            return outcome.cause and f"{task.id} exited with 0, but: {outcome.cause} (log: {clean(task.log)})"
        if row.attempts <= self._retries:
            self._ready.add(task)
            return f"{task.id} failed and will be tried again: {outcome.cause}"
        self._failed += 1
        self._close(row, "failed", outcome.cause)
        return f"{task.id} failed: {outcome.cause} (log: {clean(task.log)})"

    def hopeless(self) -> Iterable[str]:
        return ()

    def count(self) -> Count:
        return Count(len(self.rows), self._over, self._failed)

    def plan(self, batch_size: int) -> list[Batch]:
        """The batches if every one is filled. A real run makes smaller ones where more GPUs are free."""
        groups: defaultdict[tuple[int, Needs], list[str]] = defaultdict(list)
        for name, row in self.rows.items():
            if row.state == "ready":
                groups[row.depth, row.entry.task.needs.untimed].append(name)
        return [
            Batch(needs, names[start : start + batch_size])
            for (_, needs), names in sorted(groups.items(), key=lambda group: group[0][0])
            for start in range(0, len(names), batch_size)
        ]
