"""When waiters are expected to start, from playing the scheduler forward. Pure.

A job whose end nobody can know holds its GPUs for ever here, because a wrong time is worse than none.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from gputop_lock.model import Basis, Job
from gputop_lock.scheduling.admission import decisions, joined, most_starts
from gputop_lock.scheduling.guesses import NEVER, known_end, steady_length
from gputop_lock.scheduling.likeness import shape_of
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.past import Past, Run

MOST_ROUNDS = 64  # of ends and starts; waiters further back get no time
_SUREST_FIRST: tuple[Basis | None, ...] = None, "progress", "history", "user", "partial", "limit"


class Start(NamedTuple):
    job: Job
    at: float
    gpus: tuple[str, ...]
    basis: Basis | None  # the weakest of the ends that it waits for; None if it waits for none
    after: tuple[str, ...] = ()  # the ids of the jobs that have its GPUs before it


def starts(machine: Machine) -> Iterator[Start]:
    """Forecasts the waiters' starts, soonest first. It assumes that nobody else submits anything."""
    return _Forecast(machine).play() if machine.queue else iter(())


def start_of(job: Job, machine: Machine) -> Start | None:
    """Forecasts the start of a job in the queue, or of one that would join it now."""
    return next(
        (each for each in starts(joined(job, machine)) if (each.job.id, each.job.uid) == (job.id, job.uid)), None
    )


class _Forecast:
    def __init__(self, machine: Machine) -> None:
        self._past_of, self._pasts = machine.terms.past_of, dict[int | None, Past]()
        self._machine = machine._replace(terms=machine.terms._replace(past_of=self._past))
        self._ends = {job.id: self._end_of(job) for job in machine.claims}
        self._before: dict[str, tuple[Basis | None, tuple[str, ...]]] = {}  # by UUID: how it came free, after whom
        self._just_freed: set[str] = set()  # the UUIDs whose jobs have ended at the present moment
        self._rests_on: dict[str, Basis | None] = {}  # by the id of a job that has started here
        self._waiting: dict[Hashable, deque[Job]] = {}
        for job in machine.queue:
            if not job.stalled:
                self._waiting.setdefault(shape_of(job), deque()).append(job)

    def play(self) -> Iterator[Start]:
        for _ in range(MOST_ROUNDS):
            depth = most_starts(self._machine)
            leading = (job for jobs in self._waiting.values() for job in islice(jobs, depth))
            queue, some_start = sorted(leading, key=lambda job: job.turn), False
            for job, verdict in decisions(self._machine._replace(queue=queue)):
                if verdict.preempts:
                    self._end(verdict.preempts)
                    some_start = True
                    break
                if verdict.gpus is not None:
                    yield self._start(job, verdict.gpus, verdict.passes)
                    if job.precedes_unlisted:  # any later time would leave those out
                        return
                    some_start = some_start or job.shared  # more of its like may fit than there are GPUs
            if not any(self._waiting.values()) or not (some_start or self._advance()):
                return

    def _past(self, uid: int | None) -> Past:
        return self._pasts.get(uid) or self._past_of(uid)

    def _end_of(self, holder: Job) -> tuple[float, Basis | None]:
        terms = self._machine.terms
        known, steady = known_end(holder, terms), steady_length(holder, terms)
        if steady and steady > terms.age(holder) and (known is None or known[1] == "limit"):
            return min(known or (NEVER, None), (terms.now - terms.age(holder) + steady, "user"), key=lambda end: end[0])
        return known or (NEVER, None)

    def _start(self, job: Job, gpus: tuple[str, ...], passes: tuple[str, ...]) -> Start:
        self._waiting[shape_of(job)].remove(job)
        rivals = (each for each in self._machine.claims if not set(each.gpus).isdisjoint(job.gpus))
        is_partial = any(self._ends[each.id][1] in (None, "limit") for each in rivals if each.id in self._ends)
        self._machine = self._machine.with_started(job, gpus, passes)
        self._ends[job.id] = self._end_of(self._machine.claims[-1])
        # If its own GPUs were free earlier, it has waited for another's end, as at its user's limit.
        awaited = [*(gpus or ("",)), *(sorted(self._just_freed) if self._just_freed.isdisjoint(gpus) else ())]
        before = [self._before[uuid] for uuid in awaited if uuid in self._before]
        before += [("partial", ())] * (is_partial and any(each for each, _ in before))
        basis = self._rests_on[job.id] = max((each for each, _ in before), key=_SUREST_FIRST.index, default=None)
        after = tuple(dict.fromkeys(job_id for _, ids in before for job_id in ids))
        return Start(job, self._machine.terms.now, gpus, basis, after)

    def _advance(self) -> bool:
        """Goes on to the next end of a job, or edge of a booking. False if there is none."""
        terms = self._machine.terms
        edges = [at for each in terms.bookings for at in (each.at, each.until) if at > terms.now]
        if (at := max(terms.now, min([NEVER, *edges, *(end for end, _ in self._ends.values())]))) == NEVER:
            return False
        self._machine = self._machine._replace(terms=terms._replace(now=at, uptime=terms.uptime + at - terms.now))
        self._just_freed.clear()
        self._end(tuple(job_id for job_id, (end, _) in self._ends.items() if end <= at))
        return True

    def _end(self, ids: tuple[str, ...]) -> None:
        terms = self._machine.terms
        for job in (job for job in self._machine.claims if job.id in ids):
            end, basis = self._ends.pop(job.id, (NEVER, None))
            basis = max(basis if end <= terms.now else None, self._rests_on.get(job.id), key=_SUREST_FIRST.index)
            for uuid in job.gpus or (*self._machine.gpus, ""):
                self._just_freed.add(uuid)
                earlier, jobs = self._before.get(uuid, (None, ()))
                self._before[uuid] = max(basis, earlier, key=_SUREST_FIRST.index), (*jobs, job.id)
            if job.uid not in self._pasts:
                self._pasts[job.uid] = self._past_of(job.uid).copy()
            self._pasts[job.uid].add(Run(terms.now, terms.age(job), job.count, 0.0, job.portion, is_typical=False))
        self._machine = self._machine.without(ids)
