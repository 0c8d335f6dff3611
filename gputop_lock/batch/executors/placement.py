"""Which of its ready tasks a run asks the queue for. Pure.

A run has at most one waiting ticket, which is all that the scheduler considers of a user's like jobs.
"""

from collections.abc import Mapping, Sequence

from gputop_lock.batch.executors.interface import Choice, Pool
from gputop_lock.batch.tasks import Needs
from gputop_lock.model import Job
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.machine import Machine


def shortlist(wanted: Sequence[Needs], default_mib: int) -> list[Needs]:
    """Of needs that differ only in memory, the first and the smallest: if any of them fits, one of these does."""
    first: dict[tuple[object, ...], Needs] = {}
    smallest: dict[tuple[object, ...], tuple[int, Needs]] = {}
    for needs in wanted:
        shape, mib = (needs.gpus, needs.share, needs.time), default_mib if needs.mem_mib is None else needs.mem_mib
        first.setdefault(shape, needs)
        if shape not in smallest or mib < smallest[shape][0]:
            smallest[shape] = mib, needs
    return list(dict.fromkeys([*first.values(), *(needs for _, needs in smallest.values())]))


def place(candidates: Mapping[Needs, Job], pool: Pool, machine: Machine) -> Choice:
    """`candidates` are the jobs that the ready tasks would be, the most pressing first."""
    ticket, standing = pool.waiting or (None, None)
    others = [job for job in machine.queue if job.id != ticket]
    held_up = []
    if standing and standing in candidates:
        waiter = next((job for job in machine.queue if job.id == ticket), candidates[standing])
        verdict = decide(waiter, machine)
        if verdict.gpus is not None or verdict.preempts or any(job.id == ticket for job in machine.claims):
            return Choice(standing)
        held_up.append((standing, verdict.reason))
    for needs, job in candidates.items():
        verdict = decide(job, machine._replace(queue=others))
        if verdict.gpus is not None or verdict.preempts:
            return Choice(needs)
        held_up.append((needs, verdict.reason))
    # While only its own batches are in the way, a run stays out of the queue, so that whoever comes next goes first.
    if pool.jobs and not (standing or others) and all(job.id in pool.jobs for job in machine.claims):
        return Choice(None)
    # The narrowest, or GPUs would be kept idle for a wide task while a narrow one could use them.
    return Choice(*min(held_up, key=lambda each: candidates[each[0]].count))
