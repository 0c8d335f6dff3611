"""What a preemptible job's keeper costs while many wait, and none may have its GPU.

Seven GPUs are held for an hour. The first waiter wants all eight, and the others' limits are too long to borrow the
eighth. Each limit is shorter than the one before, so every waiter has a shape, and a verdict, of its own.
"""

import time

import psutil

from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import waiting_name
from gputop_lock.scheduling.turns import Turn
from tests.bench.peers.load import cpu_seconds
from tests.support.driver import uuid

WAITERS, SETTLE_SECONDS = 300, 10


def waiter(folders, count, time_limit):
    """Its ticket is real, but this process holds it."""
    ticket = JobSpec(Command((), "python train.py")).ticket()
    job = ticket.job._replace(gpus=tuple(map(uuid, range(8))), count=count, time_limit=time_limit)
    return OwnedTicket(folders.waiting, ticket._replace(job=job, file=waiting_name(Turn(0, time.time_ns()), job.id)))


def keeper_cost(machine, seconds, report):
    """The regular job's keeper is measured too, since either of them may be the one that writes the history."""
    jobs = machine.hold("--gpus", "7", "--time", "1h").running(), machine.hold("--preemptible").running()
    keepers, folders = [psutil.Process(job.pid).parent() for job in jobs], machine.folders
    waiters = [waiter(folders, 1 if place else 8, 86400 - 60 * place) for place in range(WAITERS)]

    def cpu_after(wait):
        for _ in range(round(wait)):
            time.sleep(1)
            for each in waiters:
                each.touch()
        return time.monotonic(), [*map(cpu_seconds, keepers)]

    (began, before), (ended, after) = cpu_after(SETTLE_SECONDS), cpu_after(seconds)
    status = machine.status()
    assert (len(status["running"]), len(status["waiting"])) == (2, WAITERS)
    for kind, first, last in zip(("regular", "preemptible"), before, after, strict=True):
        report(f"{kind} job's keeper, {WAITERS} unlike waiters, % of a core", 100 * (last - first) / (ended - began))
    for each in waiters:
        each.withdraw()
