"""Which of its ready tasks a run asks the queue for. Pure.

A run has at most one waiting ticket, so it takes no more turns than a single job would.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from gputop_lock.batch.executors.interface import Choice, Crew
from gputop_lock.batch.tasks import Needs
from gputop_lock.model import Job, Snapshot
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.machine import machine_of


def shortlist(wanted: Sequence[Needs], default_mib: int) -> list[Needs]:
    """Of needs that differ only in memory, the first and the smallest: if any of them fits, one of these does."""
    first: dict[tuple[object, object], Needs] = {}
    smallest: dict[tuple[object, object], tuple[int, Needs]] = {}
    for needs in wanted:
        shape, mib = (needs.gpus, needs.share), default_mib if needs.mem_mib is None else needs.mem_mib
        first.setdefault(shape, needs)
        if shape not in smallest or mib < smallest[shape][0]:
            smallest[shape] = mib, needs
    return list(dict.fromkeys([*first.values(), *(needs for _, needs in smallest.values())]))


def place(candidates: Mapping[Needs, Job], crew: Crew, snapshot: Snapshot, busy_mib: int) -> Choice:
    """`candidates` are the jobs that the ready tasks would be, the most pressing first."""
    machine = machine_of(snapshot, busy_mib)
    ticket, standing = crew.waiting or (None, None)
    others = [job for job in machine.queue if job.id != ticket]
    held_up = []
    if standing and standing in candidates:
        ahead = list(takewhile(lambda job: job.id != ticket, machine.queue))
        verdict = decide(candidates[standing], ahead, machine)
        if verdict.gpus is not None or any(job.id == ticket for job in snapshot.running):
            return Choice(standing)
        held_up.append((standing, verdict.reason))
    for needs, job in candidates.items():
        verdict = decide(job, others, machine)
        if verdict.gpus is not None:
            return Choice(needs)
        held_up.append((needs, verdict.reason))
    # While only its own batches are in the way, a run stays out of the queue, so that whoever comes next goes first.
    if crew.jobs and not (standing or others) and all(job.id in crew.jobs for job in snapshot.running):
        return Choice(None)
    # The narrowest, or GPUs would be kept idle for a wide task while a narrow one could use them.
    return Choice(*min(held_up, key=lambda each: candidates[each[0]].count))
