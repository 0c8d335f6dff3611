"""The GPUs that are kept for a waiter, and who may have them meanwhile. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.model import Job
from gputop_lock.scheduling.guesses import NEVER, expected_length, guess, time_left
from gputop_lock.scheduling.likeness import goes_by_arrival
from gputop_lock.scheduling.machine import Machine
from gputop_lock.scheduling.placement import hindrance, soonest, waits_for


class Keep(NamedTuple):
    waiter: Job  # with only the GPUs that are not kept for an earlier one
    ready: dict[str, float]  # those that it counts on, with the seconds until each is there
    spare: int  # how many of them it can do without
    lends_for: float  # seconds within which a borrower has to end
    on_guesses: bool  # else only on limits

    def lends_to(self, job: Job, machine: Machine) -> bool:
        limit = machine.terms.policy.limit_of(job) or NEVER
        if job.strict and limit > job.backfill:
            return False
        return (expected_length(job, machine.terms) if self.on_guesses else limit) <= self.lends_for

    def is_spoilt_by(self, job: Job, uuid: str, machine: Machine) -> bool:
        """Whether the waiter could not have this GPU in time with the job still on it."""
        if uuid not in self.ready or not (job.shared and self.waiter.shared and self.on_guesses):
            return uuid in self.ready
        gpu, wait = machine.gpus[uuid], self.ready[uuid]
        staying = [each for each in machine.holders(gpu) if not wait or time_left(each, machine.terms) > wait]
        return hindrance(self.waiter, gpu.without_readings() if wait else gpu, [*staying, job], machine) is not None


class Choice(NamedTuple):
    gpus: list[str]  # as many as the job wants, or else all that it may have
    passes: tuple[str, ...] = ()  # the ids of the waiters whom it would delay by running longer than expected
    refused_by: Keep | None = None
    lent_for: float | None = None


def keep_for(waiter: Job, machine: Machine) -> Keep | None:
    """Decides which GPUs are kept for a waiter. None if it would not start even if every job ended."""
    waits = waits_for(waiter, machine, lambda job: time_left(job, machine.terms))
    if (due := soonest(waits, waiter.count)) == NEVER:
        return None
    if waiter.strict or goes_by_arrival(waiter):
        # Everything is kept, and short jobs borrow only while a job that was there before the waiter blocks it.
        older = waits_for(waiter, machine, lambda job: NEVER if job.uptime < waiter.uptime else 0.0)
        usable = {uuid: wait for uuid, wait in waits.items() if wait < NEVER}
        return Keep(waiter, usable, 0, waiter.backfill if soonest(older, waiter.count) else 0.0, False)
    if any(waiter.id in job.passes for job in machine.claims):
        but_for_them = waits_for(waiter, machine, lambda job: 0.0 if waiter.id in job.passes else NEVER)
        owed = {uuid: waits[uuid] for uuid, wait in but_for_them.items() if not wait}
        if len(owed) >= waiter.count:  # a guess was wrong, and there will be no second one
            return Keep(waiter, owed, len(owed) - waiter.count, min(due, waiter.backfill), False)
    ready = {uuid: wait for uuid, wait in waits.items() if wait <= due}
    # A job that took a spare GPU promised nothing, so its end makes no other GPU spare.
    unknown = [job for job in machine.claims if waiter.id in job.passes and not guess(job, machine.terms).basis]
    sure = ready.keys() - {uuid for job in unknown for uuid in job.gpus}
    return Keep(waiter, ready, len(sure) - waiter.count, due, True)


def choose(job: Job, open_gpus: Sequence[str], keeps: Sequence[Keep], machine: Machine) -> Choice:
    """Takes the best of the open GPUs that the keeps allow, and those that no waiter counts on first."""
    if not keeps:
        return Choice(list(open_gpus[: job.count]))
    spoilt = {uuid: keep for uuid in open_gpus for keep in keeps if keep.is_spoilt_by(job, uuid, machine)}
    spare = {keep.waiter.id: keep.spare for keep in keeps}
    chosen: list[str] = []
    borrowed, refused_by = set(), None
    for uuid in sorted(open_gpus, key=spoilt.__contains__):
        if len(chosen) == job.count:
            break
        if (keep := spoilt.get(uuid)) is None:
            chosen.append(uuid)
        elif keep.lends_to(job, machine):
            chosen.append(uuid)
            borrowed.add(keep.waiter.id)
        elif spare[keep.waiter.id] > 0:
            chosen.append(uuid)
            spare[keep.waiter.id] -= 1
        else:
            refused_by = refused_by or keep
    # That a GPU is not needed rests on guesses too.
    trusting = {keep.waiter.id for keep in keeps if keep.on_guesses and not set(keep.waiter.gpus).isdisjoint(chosen)}
    lent_for = min((keep.lends_for for keep in keeps if keep.waiter.id in borrowed), default=None)
    return Choice(chosen, tuple(sorted(borrowed | trusting)), refused_by, lent_for)
