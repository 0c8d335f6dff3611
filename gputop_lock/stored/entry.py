"""A stored job as a value, and what follows from its facts. Pure."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from gputop_lock.locks.amendments import ON_HOLD
from gputop_lock.model import Event, Job, JobState, Obstacle

Stage = Literal["waiting", "started", "ended"]
_MOST_IDS_NAMED = 3


class Conditions(NamedTuple):
    """What has to be so before a job is ready to join the queue."""

    at: float | None = None
    after: tuple[str, ...] = ()  # these jobs have succeeded
    after_any: tuple[str, ...] = ()  # these have ended
    held: bool = False

    @property
    def awaited(self) -> tuple[str, ...]:
        return (*self.after, *self.after_any)


class Outcome(NamedTuple):
    state: JobState
    at: float
    exit_status: int | None = None
    cause: str = ""


class Entry(NamedTuple):
    job: Job  # as colleagues see it, with its owner's changes; `since` is its submission
    stage: Stage = "waiting"
    conditions: Conditions = Conditions()
    wait: float | None = None  # seconds for which it may wait once it is ready
    queued_at: float = 0.0  # when it was submitted, taken off hold, or queued for another attempt
    attempts: int = 0
    failures: int = 0
    started_at: float | None = None  # its last attempt
    gpus: tuple[str, ...] = ()  # that attempt's labels
    inside: str = ""  # the job that it is nested in
    commit: str = ""
    setup: str = ""  # the same for jobs whose environments give gpulock the same settings and libraries
    changed: tuple[str, ...] = ()  # scripts that changed while it waited
    dismissals: int = 0  # how often the dispatcher has told its waiter to leave the queue
    outcome: Outcome | None = None

    @property
    def state(self) -> JobState:
        if self.stage == "waiting":
            return "held" if self.conditions.held else "queued"
        return self.outcome.state if self.outcome else "running" if self.stage == "started" else "lost"


def with_facts(entry: Entry, facts: dict[str, Any]) -> Entry:
    """The entry after one more line of its file. Keys that a later release has added are passed over."""
    job = entry.job._replace(**{key: facts[key] for key in ("time_limit", "priority") if key in facts})
    conditions = entry.conditions._replace(**_known(Conditions._fields, facts))
    plain = _known(set(Entry._fields) - {"job", "stage", "conditions", "outcome"}, facts)
    outcome = entry.outcome or (Outcome(**_known(Outcome._fields, facts["outcome"])) if "outcome" in facts else None)
    return entry._replace(job=job, conditions=conditions, outcome=outcome, **plain)


def _known(keys: tuple[str, ...] | set[str], facts: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in facts.items() if key in keys}


def outcome_of(event: Event) -> Outcome:
    """From the record of a job's last attempt."""
    state: JobState = "done" if event.kind == "ran" else "cancelled" if event.kind == "cancelled" else "failed"
    return Outcome(state, event.at, event.exit_status, event.cause)


class Readiness(NamedTuple):
    since: float  # when it became ready
    delay: Obstacle | None = None  # why it is not
    doomed: str = ""  # why it never will be


def readiness(
    conditions: Conditions, queued_at: float, now: float, end_of: Callable[[str], Outcome | None]
) -> Readiness:
    """The one test of `--after`, `--after-any`, `--at` and `--hold`. `end_of` gives None for a job that goes on."""
    ends = {job_id: end_of(job_id) for job_id in conditions.awaited}
    since = max([queued_at, conditions.at or 0.0, *(end.at for end in ends.values() if end)])
    for job_id in conditions.after:
        if (end := ends[job_id]) and end.state != "done":
            how = "failed" if end.state == "failed" else f"was {end.state}"
            return Readiness(since, Obstacle("after", detail=job_id), f"{job_id}, which it came after, {how}")
    if conditions.held:
        return Readiness(since, ON_HOLD)
    if pending := [job_id for job_id in conditions.after if ends[job_id] is None]:
        return Readiness(since, Obstacle("after", detail=_listed(pending)))
    if pending := [job_id for job_id in conditions.after_any if ends[job_id] is None]:
        return Readiness(since, Obstacle("after_any", detail=_listed(pending)))
    if conditions.at and conditions.at > now:
        return Readiness(since, Obstacle("not_before", seconds=conditions.at))
    return Readiness(min(since, now))


def _listed(ids: list[str]) -> str:
    more = len(ids) - _MOST_IDS_NAMED
    return "each of " * (len(ids) > 1) + ", ".join(ids[:_MOST_IDS_NAMED]) + f" and {more} more" * (more > 0)
