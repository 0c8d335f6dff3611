"""A made-up year of a busy server, written as its users' own records."""

import json
import os
import random
from collections import Counter, defaultdict

from gputop_lock.records import ledger, sample_days, usage_folder
from gputop_lock.records.runs import encode_runs, runs_of
from tests.support.driver import uuid
from tests.support.machine import ML1

DAY = 86400
SLOTS = DAY // usage_folder.SLOT_SECONDS
GPUS, USERS, RECORDERS_A_DAY = 8, 20, 6
_SWEEP_SHARE = 0.25  # of the jobs, each with a command that no other has


class Year:
    """The last `old_users` run only 0.1.0: they have 90 days of ledger, and no roll-ups or samples."""

    def __init__(self, folders, now, jobs=150_000, days=365, old_users=2, seed=1):
        self._random, self._now, self._start = random.Random(seed), now, now - days * DAY
        self._uids = range(ML1, ML1 + USERS)
        self._new = self._uids[: USERS - old_users]
        self._folders = {}
        self.counts, self.gpu_seconds = Counter(), Counter()  # of what is kept
        folders.prepare()
        for uid in self._uids:
            self._folders[uid] = folders.records.make(str(uid), 0o1755)
        self._write_ledgers(jobs, days)
        for day in range(int(self._start // DAY), int(now // DAY) + 1):
            self._write_samples(day)
        for uid, folder in self._folders.items():
            for above, _, names in os.walk(folder.path):
                for path in (above, *(f"{above}/{name}" for name in names)):
                    os.chown(path, uid, uid)
                    self.counts["bytes"] += os.stat(path).st_size

    def _jobs(self, count, days):
        """Most are short, a few take a day or more, and one in twenty has two GPUs."""
        chance = self._random
        mean = days * DAY * GPUS / count * 0.75
        weights = [1 / (rank + 2) for rank in range(USERS)]
        for first in range(0, GPUS, 2):
            free = [self._start, self._start]
            while min(free) < self._now:
                sides = (0, 1) if chance.random() < 0.05 else (free.index(min(free)),)
                began = max(free[side] for side in sides) + chance.expovariate(12 / mean)
                seconds = min(4 * DAY, mean * chance.lognormvariate(-0.98, 1.4))
                for side in sides:
                    free[side] = began + seconds
                if began + seconds < self._now:
                    yield chance.choices(self._uids, weights)[0], began, seconds, [str(first + side) for side in sides]

    def _write_ledgers(self, count, days):
        chance, files = self._random, defaultdict(list)
        for uid, began, seconds, gpus in self._jobs(count, days):
            at = began + seconds
            if uid not in self._new and at < self._now - 90 * DAY:
                continue
            setting = (
                f"--lr {chance.random():.8f}" if chance.random() < _SWEEP_SHARE else f"--seed {chance.randrange(5)}"
            )
            line = {
                "gpulock": 1,
                "at": round(at, 3),
                "kind": chance.choices(("ran", "failed", "cancelled", "preempted"), (75, 15, 8, 2))[0],
                "job": f"{chance.getrandbits(24):06x}",
                "cmd": f"python train.py --config configs/project{int(at // (30 * DAY)) % 12}.yaml {setting}",
                "gpus": gpus,
                "exit_status": 0,
                "seconds": round(seconds, 3),
                "waited": round(min(began - self._start, chance.lognormvariate(4, 2)), 3),
                "peak_mib": chance.randrange(2000, 80000),
                "mean_util": round(chance.uniform(30, 100), 3),
                "idle_seconds": round(seconds * chance.random() / 5, 3),
                "cwd": f"/home/user{uid}/projects/language-models",
            }
            alert = {
                "gpulock": 1,
                "at": line["at"],
                "kind": "alert",
                "cause": "GPU 3 is held, but idle",
                "severity": 50,
            }
            lines = [line, *[alert] * (chance.random() < 0.5)]
            files[uid, f"events-{usage_folder.day_name(at)}-0000.jsonl"] += lines
            self.counts.update(jobs=1, alerts=len(lines) - 1)
            self.gpu_seconds[uid] += seconds * len(gpus)
        for (uid, name), lines in files.items():
            content = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
            if lines[-1]["at"] > self._now - 91 * DAY:
                self._folders[uid].replace(name, content)
            if uid in self._new and name[7:15] < usage_folder.day_name(self._now):
                rolled_up = encode_runs(runs_of(ledger.ends_in(content, uid)))
                usage = usage_folder.made_in(self._folders[uid])
                usage_folder.write(usage, ledger.roll_up_name(name, len(content)), rolled_up)

    def _write_samples(self, day):
        """One recorder never stops, and others overlap it for hours. Each GPU's load flickers from slot to slot."""
        chance = self._random
        lived = _slots(max(0, self._start - day * DAY), min(DAY, self._now - day * DAY))
        truth = {}
        for index in range(GPUS):
            busy = chance.getrandbits(SLOTS) | chance.getrandbits(SLOTS)
            key = uuid(index), str(index)
            truth |= {(*key, "busy"): busy, (*key, "idle"): ~busy}
            if chance.random() < 0.2:
                truth[(*key, chance.choice(self._uids))] = _slots(*sorted(chance.uniform(0, DAY) for _ in "ab"))
        others = chance.sample(self._new[1:], RECORDERS_A_DAY - 1)
        for uid in (self._new[0], *others):
            taken = lived & (_slots(*sorted(chance.uniform(0, DAY) for _ in "ab")) if uid in others else -1)
            content = sample_days.encode_day({key: bits & taken for key, bits in truth.items()})
            usage_folder.write(usage_folder.made_in(self._folders[uid]), sample_days.file_of(day), content)
            self.counts["samples"] += taken.bit_count()


def _slots(since, until):
    return (1 << int(until // usage_folder.SLOT_SECONDS)) - (1 << int(since // usage_folder.SLOT_SECONDS))
