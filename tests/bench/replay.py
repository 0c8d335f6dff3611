"""Replays a trace through the scheduler that real waiters run, and prints each job's start in seconds.

    python -m tests.bench.replay TRACE.csv --gpus N

The trace has the columns user, submit_s, gpus, duration_s and forecast_s. A duration reaches the scheduler only when
its job has ended, as a line of the ledger would. A forecast, if there is one, stands for the job's own progress, from a
minute after its start.
"""

import argparse
import csv
import math
from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

from gputop_lock.config import Settings
from gputop_lock.model import Gpu, Job, Progress
from gputop_lock.scheduling.admission import decisions, most_starts
from gputop_lock.scheduling.machine import Terms, gather
from gputop_lock.scheduling.past import Past, Run
from gputop_lock.scheduling.request import Request, resolve

EPOCH = 1e9
FORECAST_AFTER = 60
LONGEST_PAUSE = 3600  # real waiters look again every few seconds, which would take too long here


class Row(NamedTuple):
    user: str
    submit_s: float
    gpus: int
    duration_s: float
    forecast_s: float | None = None


def read_trace(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [
            Row(
                row["user"],
                float(row["submit_s"]),
                int(row["gpus"]),
                float(row["duration_s"]),
                float(row["forecast_s"]) if row.get("forecast_s") else None,
            )
            for row in csv.DictReader(file)
        ]


class Replay:
    def __init__(self, rows, gpu_count, longest_pause=LONGEST_PAUSE):
        self.longest_pause = longest_pause
        self.rows, self.now, self.starts = rows, 0.0, {}
        self.cards = [Gpu(index, f"GPU-{index}", "", 0, 80_000, 80_000, 0) for index in range(gpu_count)]
        self.uids = {user: uid for uid, user in enumerate(sorted({row.user for row in rows}), 1000)}
        self.pasts = defaultdict(Past)
        self.waiting = defaultdict(deque)  # by user and size
        self.running = {}  # claims, by the row's number
        self.loans = {}  # the seconds for which a job has borrowed kept GPUs

    def run(self, after_submitting=None):
        coming = deque(sorted(range(len(self.rows)), key=lambda number: self.rows[number].submit_s))
        changed_at = 0.0
        while coming or self.running:
            event = min([*map(self._end_of, self.running), self.rows[coming[0]].submit_s if coming else math.inf])
            look = self.now + min(self.longest_pause, max(FORECAST_AFTER, self.now - changed_at))
            self.now = min(event, look if self._has_idle_gpus_and_waiters() else math.inf)
            changed_at = self.now if self.now == event else changed_at
            for number in [number for number in self.running if self._end_of(number) <= self.now]:
                self._end(number)
            while coming and self.rows[coming[0]].submit_s <= self.now:
                self._submit(number := coming.popleft())
                if after_submitting:
                    after_submitting(self, number)
            while self._has_idle_gpus_and_waiters() and self._start_next():
                pass
        return [self.starts[number] for number in range(len(self.rows))]

    def machine(self, depth=None):
        """As a waiter would gather it: it too reads only the first tickets of each shape."""
        claims = [self._with_progress(number, claim) for number, claim in self.running.items()]
        machine = gather(
            self.cards, claims, (), 1024, Terms(EPOCH + self.now, self.now, past_of=self.pasts.__getitem__)
        )
        depth = depth or most_starts(machine)
        leading = (job for jobs in self.waiting.values() for job in islice(jobs, depth))
        return machine._replace(queue=sorted(leading, key=lambda job: job.turn))

    def _has_idle_gpus_and_waiters(self):
        return self.waiting and sum(claim.count for claim in self.running.values()) < len(self.cards)

    def _end_of(self, number):
        return self.starts[number] + self.rows[number].duration_s

    def _with_progress(self, number, claim):
        forecast = self.rows[number].forecast_s
        if forecast and self.now - claim.uptime >= FORECAST_AFTER:
            return claim._replace(progress=Progress(ends_at=claim.since + forecast))
        return claim

    def _submit(self, number):
        row = self.rows[number]
        job = Job(str(number), self.uids[row.user], row.user, since=EPOCH + self.now, uptime=self.now, turn=(0, number))
        asked = resolve(Request(row.gpus), self.cards, Settings(), None)
        self.waiting[row.user, row.gpus].append(asked.of(job, Settings()))

    def _start_next(self):
        machine = self.machine()
        for job, verdict in decisions(machine):
            if verdict.gpus is not None:
                self.waiting[job.user, job.count].remove(job)
                if not self.waiting[job.user, job.count]:
                    del self.waiting[job.user, job.count]
                self.starts[int(job.id)] = self.now
                if verdict.lent_for is not None:
                    self.loans[int(job.id)] = verdict.lent_for
                self.running[int(job.id)] = machine.as_holder(job, verdict.gpus, verdict.passes)
                return True
        return False

    def _end(self, number):
        claim = self.running.pop(number)
        self.pasts[claim.uid].add(Run(EPOCH + self.now, self.now - claim.uptime, claim.count, claim.waited))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace")
    parser.add_argument("--gpus", type=int, required=True)
    args = parser.parse_args()
    print(*Replay(read_trace(args.trace), args.gpus).run(), sep="\n")
