"""The scheduler: who starts now, on which GPUs, and why the others wait. Pure.

Waiters, batches, the hook, every display and the replay call `decisions`, so they can't come to differ.
"""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from gputop_lock.model import Gpu, Job, Obstacle, Reason
from gputop_lock.scheduling.booked import booked_for
from gputop_lock.scheduling.fit import holding
from gputop_lock.scheduling.guesses import NEVER, expected_length, time_left
from gputop_lock.scheduling.keeping import Choice, Keep, choose, keep_for
from gputop_lock.scheduling.likeness import goes_by_arrival, predecessor
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.order import in_order, standings_in
from gputop_lock.scheduling.placement import Room, room_for, waits_for, why_not
from gputop_lock.scheduling.preemption import least_victims

SETTLING_SECONDS = 5.0  # for a job's memory and load to go after its lock
BOOKED = "booked", "booked_soon"
_LEFT_BY_A_JOB = "outside", "unlisted", "memory", "one_process"
_OUTSIDE = *_LEFT_BY_A_JOB, "withheld", "drained", "for_short"


class Admission(NamedTuple):
    gpus: tuple[str, ...] | None  # None unless the job can start; empty for the whole machine
    reason: Reason = ()
    passes: tuple[str, ...] = ()  # for its claim: see Job.passes
    kept: tuple[str, ...] = ()  # open GPUs that are kept for it
    preempts: tuple[str, ...] = ()  # the ids of the jobs that have to make way for it
    blocked: bool = False  # it can't start until something outside the lock changes
    aside: bool = False  # it keeps nothing for now, so 0.1.0's waiters may pass it too
    lent_for: float | None = None  # for its claim too


def decisions(machine: Machine) -> Iterator[tuple[Job, Admission]]:
    """Each waiter in turn, with its verdict once those before it that can start have done so.

    An obstacle's `place` counts these, from 1.
    """
    standings = standings_in(machine)
    planner = _Planner(machine, standings.__getitem__)
    for job in in_order(machine, standings):
        yield job, planner.decide(job)


def decide(job: Job, machine: Machine) -> Admission:
    """The verdict of a job in the queue, or of one that joins it now."""
    return decide_after(job, joined(job, machine))[0]


def joined(job: Job, machine: Machine) -> Machine:
    """The machine with the job at the end of its queue, unless it is there already. Tickets go before stored jobs."""
    if any(_is(each, job) for each in machine.queue):
        return machine
    earlier = [each.turn for each in machine.queue if job.stored or not each.stored]
    turn = tuple(1 + max((each[part] for each in earlier), default=0) for part in (0, 1))
    joining = job._replace(since=machine.terms.now, uptime=machine.terms.uptime, turn=turn)
    return machine._replace(queue=[*machine.queue[: len(earlier)], joining, *machine.queue[len(earlier) :]])


def decide_after(job: Job, machine: Machine) -> tuple[Admission, list[Job]]:
    """A waiter's verdict, and those who start before it. If it is only behind someone, its reason adds theirs."""
    earlier: list[tuple[Job, Admission]] = []
    for each, verdict in decisions(machine):
        if _is(each, job):
            break
        earlier.append((each, verdict))
    if verdict.reason and verdict.reason[0].kind in ("behind", "share"):
        cause, (other, _) = verdict.reason, earlier[verdict.reason[0].place - 1]
        while len(cause) == 1 and cause[0].kind in ("behind", "share"):
            cause = earlier[cause[0].place - 1][1].reason
        first = verdict.reason[0]._replace(users=(other.user,), detail=other.id, place=0)
        verdict = verdict._replace(
            reason=(first, *(cause[1:] if cause and cause[0].kind in ("behind", "share") else cause))
        )
    return verdict, [each for each, theirs in earlier if theirs.gpus is not None]


def has_room(job: Job, machine: Machine) -> bool:
    """Whether the job could start if nobody else waited. If not, the queue makes no difference to it."""
    machine = machine if job.preemptible else machine.without({each.id for each in machine.claims if each.preemptible})
    return len(room_for(job, machine).open) >= job.count if job.gpus else not machine.claims


def most_starts(machine: Machine) -> int:
    """How many jobs of one shape can matter to a decision."""
    taken = {uuid for job in machine.claims if not (job.shared or job.preemptible) for uuid in job.gpus}
    return max(1, len(machine.gpus.keys() - taken))


def may_pass(verdict: Admission) -> bool:
    """Whether what blocks the job may be only what an ended job has left: its memory, or the last second's load."""
    return any(each.kind in _LEFT_BY_A_JOB for each in verdict.reason)


def _is(one: Job, other: Job) -> bool:
    return one.id == other.id and one.uid == other.uid  # anyone can forge the id


def _ticket_of(job: Job) -> Hashable:
    return job.uid, job.id, job.turn


def still_fits(job: Job, chosen: tuple[str, ...], machine: Machine) -> bool:
    """Whether a claim may stand beside those that have been made since the decision."""
    if not chosen:
        return not machine.claims
    most = machine.terms.policy.max_gpus_per_user
    if most and not job.preemptible:
        own = _held_by(job.uid, machine) | booked_for(job.uid, machine)
        if len(own.union(chosen)) > max(most, len(own)):
            return False
    return len(room_for(job._replace(gpus=chosen), machine).open) == len(chosen)


def _is_regular(waiter: Job) -> bool:
    return not (waiter.preemptible or waiter.stalled or waiter.kind == "flock")


def _is_wider(one: Job, other: Job) -> bool:
    return one.count > other.count and not set(one.gpus).isdisjoint(other.gpus)


def _held_by(uid: int | None, machine: Machine) -> set[str]:
    return {uuid for job in machine.claims if job.uid == uid and not job.preemptible for uuid in job.gpus}


class _Planner:
    """Goes down the queue once."""

    def __init__(self, machine: Machine, standing: Callable[[int | None], float]) -> None:
        self._machine = machine  # with the claims of those who start
        self._preemptible = {job.id for job in machine.claims if job.preemptible}
        self._leaving = {job.id for job in machine.claims if job.preemptible and job.yielding}
        self._last_regular: tuple[Machine | None, Machine] = None, machine  # a machine, and its `_regular`
        self._standing = standing
        self._starting: list[tuple[Job, tuple[str, ...]]] = []
        self._kept_for: list[Job] = []
        self._keeps: list[Keep] | None = []
        self._places: dict[Hashable, int] = {}
        self._count = 0
        self._left: dict[int | None, dict[Job, Admission]] = {}  # by user: those who wait, and precede no other
        self._in_line: list[Job] = []  # the same, where 0.1.0 does not pass them
        self._at_limit: dict[int | None, Job] = {}
        self._whole: Job | None = None  # waits for the whole machine

    def decide(self, job: Job) -> Admission:
        self._count += 1
        self._places[_ticket_of(job)] = self._count
        if job.stalled:
            return Admission(None, (job.delay or Obstacle("plugin" if job.kind == "plugin" else "stopped"),))
        own = self._left.setdefault(job.uid, {})
        if first := predecessor(job, own):
            return Admission(None, (self._behind(first, job),), aside=own[first].aside)
        verdict = self._verdict(job)
        if verdict.gpus is None and not verdict.preempts:
            verdict = verdict._replace(aside=verdict.aside or verdict.blocked or job.preemptible)
            if not (verdict.blocked and verdict.reason[0].kind in ("max_time", "for_short")):
                own[job] = verdict  # else a like job that gives no limit gets the policy's, and may be allowed
            if job.legacy or not verdict.aside:
                self._in_line.append(job)
        return verdict

    def _verdict(self, job: Job) -> Admission:
        machine = self._machine
        if machine.terms.bookings:
            if in_its_slot := self._in_own_slot(job):
                return in_its_slot
            job = self._around_own_slot(job)
        if not goes_by_arrival(job) and (held_back := self._by_policy(job)):
            return held_back
        if job.blocked and not (machine.measured or job.preemptible):  # only a reading can tell whether it still is
            room = room_for(job, machine)
            is_booked_out = len(room.open) < job.count and any(why.kind in BOOKED for _, why in room.closed)
            reason = why_not(job, room) if is_booked_out else (Obstacle("blocked"),)
            return self._blocked(job, room) or Admission(None, reason, aside=True)
        if self._whole and not job.preemptible:
            return Admission(None, (self._behind(self._whole, job),))
        if not job.gpus:
            return self._for_the_whole_machine(job)
        if job.legacy and (first := self._in_the_way_of_0_1_0(job)):
            return Admission(None, (self._behind(first, job),))
        return self._start(job) or self._wait(job)

    def _in_own_slot(self, job: Job) -> Admission | None:
        own = booked_for(job.uid, self._machine)
        there = job._replace(gpus=tuple(uuid for uuid in job.gpus if uuid in own))
        objection = self._machine.terms.policy.objection(job, self._machine.gpus.values())
        return self._start(there) if len(there.gpus) >= job.count and not objection else None

    def _around_own_slot(self, job: Job) -> Job:
        """Confines a job that is wider than its user's slot to those cards, and as many more as the policy allows."""
        machine, most = self._machine, self._machine.terms.policy.max_gpus_per_user
        booked = booked_for(job.uid, machine)
        inside, own = booked.intersection(job.gpus), _held_by(job.uid, machine) | booked
        if not (most and inside) or job.preemptible or goes_by_arrival(job) or len(own) + job.count <= most:
            return job
        waits = waits_for(job, self._regular(), lambda holder: time_left(holder, machine.terms))
        more = sorted((uuid for uuid in waits if uuid not in booked), key=waits.__getitem__)[: max(0, most - len(own))]
        gpus = tuple(uuid for uuid in job.gpus if uuid in inside or uuid in more)
        return job._replace(gpus=gpus) if len(inside) < job.count <= len(gpus) else job

    def _by_policy(self, job: Job) -> Admission | None:
        machine, policy = self._machine, self._machine.terms.policy
        if objection := policy.objection(job, machine.gpus.values()):
            return Admission(None, (objection,), blocked=True)
        if job.preemptible or not policy.max_gpus_per_user:
            return None
        if first := self._at_limit.get(job.uid):  # or the user's narrow jobs could keep a wide one out for ever
            return Admission(None, (self._behind(first, job),), aside=True)
        booked = booked_for(job.uid, machine)
        own = _held_by(job.uid, machine) | booked
        added = min(job.count, len(set(job.gpus) - booked)) if booked else job.count
        # Were a later job to put it over the limit, a wide waiter would lose the GPUs that are kept for it.
        wide = next((each for each in self._kept_for if each.uid == job.uid and _is_wider(each, job)), None)
        if len(own) + added + (wide.count if wide else 0) <= policy.max_gpus_per_user:
            return None
        beside_own = job._replace(gpus=tuple(uuid for uuid in job.gpus if uuid in own))
        if job.shared and beside_own.gpus and (started := self._start(beside_own)):
            return started
        if wide and len(own) + added <= policy.max_gpus_per_user:
            return Admission(None, (self._behind(wide, job),), aside=True)
        self._at_limit[job.uid] = job
        return Admission(None, (Obstacle("user_limit", number=policy.max_gpus_per_user),), aside=True)

    def _for_the_whole_machine(self, job: Job) -> Admission:
        machine = self._machine
        if self._in_line and not job.preemptible:
            return Admission(None, (self._behind(self._in_line[0], job),))
        if machine.all_lost:
            return Admission(None, (Obstacle("all_lost"),))
        # Regular jobs yield to a plain flock, so it preempts on their behalf.
        preempts = not job.preemptible and (job.kind != "flock" or any(map(_is_regular, machine.queue)))
        if machine.claims and (not preempts or machine.without(self._preemptible).claims):
            self._whole = self._whole if job.preemptible else job
            return Admission(None, (holding(machine.claims),))
        return self._started(job, Choice([]), [claim.id for claim in machine.claims])

    def _in_the_way_of_0_1_0(self, job: Job) -> Job | None:
        """Such a waiter leaves to the earlier ones every GPU that they could use."""
        rivals = [each for each in self._in_line if not set(each.gpus).isdisjoint(job.gpus)]
        left = set(job.gpus).difference(*(each.gpus for each in rivals))
        return rivals[0] if rivals and len(left) < job.count else None

    def _start(self, job: Job) -> Admission | None:
        """Lets the job start, or else has as few preemptible jobs make way for it as will do."""
        if len((choice := self._choice(job, ())).gpus) == job.count:
            return self._started(job, choice, ())
        if job.preemptible or not self._preemptible or len(self._choice(job, self._preemptible).gpus) < job.count:
            return None
        evicted = least_victims(
            [claim for claim in self._machine.claims if claim.id in self._preemptible],
            self._leaving,
            lambda ids: len(self._choice(job, ids).gpus) == job.count,
        )
        return self._started(job, self._choice(job, evicted), evicted)

    def _choice(self, job: Job, evicted: Collection[str]) -> Choice:
        machine = self._regular() if evicted is self._preemptible else self._machine.without(evicted)
        open_gpus = room_for(job, machine).open
        if job.preemptible or len(open_gpus) < job.count:
            return Choice(open_gpus[: job.count])
        return choose(job, open_gpus, self._current_keeps(), self._regular())

    def _started(self, job: Job, choice: Choice, victims: Collection[str]) -> Admission:
        gpus = tuple(uuid for uuid in job.gpus if uuid in choice.gpus)
        users = tuple(dict.fromkeys(claim.user for claim in self._machine.claims if claim.id in victims))
        self._machine, self._keeps = self._machine.with_started(job, gpus, choice.passes), None
        self._starting.append((job, gpus))
        self._leaving.update(victims)
        if victims:
            return Admission(None, (Obstacle("preempting", users=users, number=len(victims)),), preempts=(*victims,))
        return Admission(gpus, passes=choice.passes, lent_for=choice.lent_for)

    def _regular(self) -> Machine:
        """The machine as regular jobs can count on it."""
        if self._last_regular[0] is not self._machine:
            self._last_regular = self._machine, self._machine.without(self._preemptible)
        return self._last_regular[1]

    def _current_keeps(self) -> list[Keep]:
        if self._keeps is None:
            self._keeps = list(filter(None, (self._keep(waiter) for waiter in self._kept_for)))
        return self._keeps

    def _keep(self, waiter: Job) -> Keep | None:
        """A job's memory and load outlast its lock for a moment, and a colleague may see other cards than we do.

        So GPUs are kept until the waiter itself says that it is blocked.
        """
        machine = self._regular()
        if (keep := keep_for(waiter, machine)) or waiter.blocked or waiter.legacy:
            return keep
        bare = {uuid: gpu.without_readings() for uuid, gpu in machine.gpus.items() if not gpu.closed}
        return keep_for(waiter, machine._replace(gpus={uuid: Gpu(-1, uuid) for uuid in waiter.gpus} | bare))

    def _blocked(self, job: Job, room: Room) -> Admission | None:
        """The verdict of a job that would not start even if every other ended."""
        outside = [each for each in room.closed if each[1].kind in _OUTSIDE]
        if not job.gpus or len(room.open) + len(room.closed) - len(outside) >= job.count or self._keep(job):
            return None
        return Admission(None, why_not(job, Room([], outside)), blocked=True)

    def _wait(self, job: Job) -> Admission:
        room = room_for(job, self._machine if job.preemptible else self._regular())
        if blocked := self._blocked(job, room):
            return blocked
        if job.preemptible:
            return Admission(None, why_not(job, room))

        taken = {uuid: waiter for waiter in self._kept_for for uuid in waiter.gpus}
        own = job._replace(gpus=tuple(uuid for uuid in job.gpus if uuid not in taken))
        kept: tuple[str, ...] = ()
        if len(own.gpus) >= job.count and not job.stored and (keep := self._keep(own)):
            self._current_keeps().append(keep)
            self._kept_for.append(own)
            kept = tuple(uuid for uuid in room.open if uuid in keep.ready)
        elif first := next((taken[uuid] for uuid in job.gpus if uuid in taken), None):
            return Admission(None, self._passed_over(job, first, room))
        if first := next((each for each, gpus in self._starting if not set(gpus).isdisjoint(job.gpus)), None):
            return Admission(None, (self._behind(first, job),), kept=kept)
        others = [taken[uuid] for uuid in room.open if uuid in taken]
        more = (Obstacle("kept", number=len(others), place=self._places[_ticket_of(others[0])]),) if others else ()
        open_gpus = [uuid for uuid in room.open if uuid not in taken]
        aside = not (more or own in self._kept_for)  # as behind a booking
        return Admission(None, why_not(job, room._replace(open=open_gpus), more), kept=kept, aside=aside)

    def _passed_over(self, job: Job, first: Job, room: Room) -> Reason:
        """The reason of a job whose GPUs are kept for `first`."""
        keeps = self._current_keeps() if len(room.open) >= job.count else []
        keep = choose(job, room.open, keeps, self._regular()).refused_by
        behind = self._behind(keep.waiter if keep else first, job)
        if keep and keep.on_guesses and 60 <= keep.lends_for < expected_length(job, self._machine.terms) < NEVER:
            return behind, Obstacle("too_long", seconds=60 * (keep.lends_for // 60))
        return (behind,)

    def _behind(self, first: Job, job: Job) -> Obstacle:
        """Says so where their users' recent use has decided it."""
        passed = job.uid != first.uid and self._standing(first.uid) < self._standing(job.uid)
        place = self._places[_ticket_of(first)]
        return Obstacle("share" if passed and not goes_by_arrival(first) else "behind", place=place)
