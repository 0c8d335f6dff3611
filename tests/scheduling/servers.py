"""Made-up servers for the pure scheduler, and a simulation of one whose waiters wake in any order."""

import random
from collections import defaultdict

from gputop_lock.model import Gpu, Job
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.machine import Terms, gather
from gputop_lock.scheduling.past import Past, Run, command_key
from gputop_lock.scheduling.policy import Policy

ME, COLLEAGUE, THIRD, SERVICE = 1001, 1002, 1003, 120
POOL = ("a", "b", "c", "d")
TOTAL, BACKFILL = 80_000, 600
NOW, HOUR, DAY = 1e9, 3600, 86400


def job(name="j", age=0, **fields):
    defaults = {"uid": ME, "gpus": POOL, "need_mib": 1024, "cap_percent": 75, "backfill": BACKFILL}
    made = Job(name, **defaults | {"since": NOW - age, "uptime": NOW - age} | fields)
    return made._replace(user=f"u{made.uid}")


def holder(gpus, **fields):
    return job(fields.pop("name", f"on-{gpus}"), gpus=tuple(gpus), count=len(gpus), **{"uid": COLLEAGUE} | fields)


def ran(seconds, ago=0, cmd="", width=1):
    return Run(NOW - ago, seconds, width, command=command_key(cmd, "", width) if cmd else "")


def machine(claims=(), queue=(), runs=None, policy=Policy(), drains=None, bookings=(), now=NOW, **readings):  # noqa: B008
    """`runs` are each user's ended jobs. Each further keyword is a GPU with its processes and utilisation."""
    pasts = defaultdict(lambda: Past(policy.half_life))
    for uid, ended in (runs or {}).items():
        for run in ended:
            pasts[uid].add(run)
    gpus = []
    for index, uuid in enumerate(POOL):
        processes, util = readings.get(uuid, ((), 0))
        used = sum(process.used_mib or 0 for process in processes)
        gpus.append(Gpu(index, uuid, "", used, TOTAL, TOTAL - used, util, processes=tuple(processes)))
    queue = [each._replace(turn=(0, at)) for at, each in enumerate(queue)]
    return gather(gpus, list(claims), queue, 1024, Terms(now, now, policy, pasts.__getitem__, drains or {}, bookings))


class Simulation:
    def __init__(self, seed, policy=Policy()):  # noqa: B008
        self.random, self.now, self.policy = random.Random(seed), NOW, policy
        self.waiting, self.running, self.pasts = [], [], defaultdict(Past)
        self.seconds, self.started, self.ended = {}, {}, {}

    def machine(self):
        state = machine(self.running, self.waiting, policy=self.policy, now=self.now)
        return state._replace(terms=state.terms._replace(past_of=self.pasts.__getitem__))

    def submit(self, uid, seconds, **fields):
        self.now += 0.001
        self.waiting.append(new := job(f"j{len(self.seconds)}", uid=uid, since=self.now, uptime=self.now, **fields))
        self.seconds[new.id] = seconds
        return new

    def submit_any(self, uid, lengths=(20, 200, 500, 2000)):
        pool = POOL if self.random.random() < 0.7 else tuple(self.random.sample(POOL, self.random.randint(1, 3)))
        seconds = self.random.choice(lengths)
        return self.submit(
            uid,
            seconds,
            gpus=pool,
            count=min(len(pool), self.random.choice([1, 1, 1, 2, 4])),
            shared=self.random.random() < 0.4,
            need_mib=self.random.choice([1024, 20_000, 35_000, 70_000]),
            time_limit=self.random.choice([None, seconds]),
            cmd=self.random.choice(["", "train", "eval"]),
        )

    def admit(self):
        """Each waiter decides for itself, as real ones do."""
        while True:
            state = self.machine()
            verdicts = ((each, decide(each, state)) for each in self.random.sample(self.waiting, len(self.waiting)))
            waiter, verdict = next((each for each in verdicts if each[1].gpus is not None), (None, None))
            if waiter is None:
                assert self.running or not self.waiting, "the queue is stuck"
                return
            self.waiting.remove(waiter)
            self.running.append(state.as_holder(waiter, verdict.gpus, verdict.passes))
            self.started[waiter.id] = self.now
            self.check()

    def check(self):
        for uuid in POOL:
            here = [claim for claim in self.running if uuid in claim.gpus]
            assert len(here) < 2 or all(claim.shared for claim in here)
            assert len(here) < 2 or sum(claim.need_mib for claim in here) <= 0.75 * TOTAL
        for uid in {claim.uid for claim in self.running}:
            held = {uuid for claim in self.running if claim.uid == uid for uuid in claim.gpus}
            assert len(held) <= (self.policy.max_gpus_per_user or len(POOL))

    def end_of(self, claim):
        return self.started[claim.id] + self.seconds[claim.id]

    def end_next(self):
        self.running.remove(ended := min(self.running, key=self.end_of))
        self.now = self.ended[ended.id] = max(self.now, self.end_of(ended))
        command = command_key(ended.cmd, "", ended.count) if ended.cmd else ""
        self.pasts[ended.uid].add(
            Run(self.now, self.seconds[ended.id], ended.count, ended.waited, ended.portion, command)
        )
        return ended
