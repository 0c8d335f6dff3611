"""Submits stored jobs as several users, while dispatchers, waiters and submitters are killed and the machine reboots.

    python -m tests.bench.chaos.stored [--jobs 1000] [--seed 1]

A simulated reboot kills every process at once and empties the state folder but for the records. Whether a job ran, and
how often, is taken from what it wrote itself.
"""

import argparse
import contextlib
import json
import random
import shutil
import signal
import sys
import time
from collections import Counter, defaultdict

import psutil

from gputop_lock.base.procfs import DISPATCHER_NAME, STORED_JOB_NAME
from gputop_lock.jobs.verdict import LAST_KINDS
from tests.bench.chaos.records import JOB, Ask, violations
from tests.stored_queue.steps import jobs, reboot
from tests.support import driver
from tests.support.machine import ML1, Machine, install_for_everyone, open_folder

USERS = ML1, ML1 + 1, ML1 + 2
_AT_ONCE = 3
_ACTS = {
    "dispatcher kills": 8,
    "waiter kills": 12,
    "submitter kills": 25,
    "cancels": 25,
    "updates": 7,
    "reboots": 60,
}  # one in so many
_WORK = f'echo "$1 $GPULOCK_ATTEMPT" >>starts; [ "$GPULOCK_ATTEMPT" -gt "$4" ] || exit 3\n{JOB}'


class StoredChaos:
    def __init__(self, machine, seed):
        self._machine, self._chance = machine, random.Random(seed)
        self._asks, self._submitting, self.done = [], [], Counter()
        self._accepted = {}  # by ask: its user and id
        self._faults = defaultdict(list)
        for name in ("starts", "records"):
            (machine.work / name).touch()
            (machine.work / name).chmod(0o666)

    def run(self, count, acts=_ACTS):
        for number in range(1, count + 1):
            self._submit()
            for act, every in acts.items():
                if number % every == 0:
                    self.done[act] += getattr(self, f"_{act.replace(' ', '_')}")()
            self._collect(_AT_ONCE - 1)
        self._collect(0)
        for waiter in [self._machine.start("wait", "--all", uid=uid) for uid in USERS]:
            waiter.communicate(timeout=60 + count)
        return self._judge()

    def _submit(self):
        chance, uid, number = self._chance, self._chance.choice(USERS), len(self._asks)
        self._asks.append(ask := Ask(chance.choice([1, 1, 1, 2, 4]), False, 1024))
        earlier = [job for owner, job in self._accepted.values() if owner == uid][-10:]
        failures = chance.choice([0] * 8 + [1, 2])
        options = ["--gpus", str(ask.count), "--name", f"ask{number}", "--retries", "1"]
        options += ["--priority", str(chance.randint(-2, 2))] * (chance.random() < 0.2)
        if earlier and chance.random() < 0.15:
            options += chance.choice(["--after", "--after-any"]), chance.choice(earlier)
        work = "bash", "-c", _WORK, "records", str(number), str(chance.randint(1, 12)), "0", str(failures)
        self._submitting.append((number, uid, self._machine.start("run", "--detach", *options, "--", *work, uid=uid)))

    def _collect(self, left):
        while len(self._submitting) > left:
            number, uid, process = self._submitting.pop(0)
            said, errors = process.communicate(timeout=60)
            if said.strip():
                self._accepted[number] = uid, said.strip()
            elif process.returncode > 0:
                self.done["refused"] += 1
                if "background process" not in errors:  # which was killed before it could answer
                    self._faults["refused"].append(f"ask {number}: {errors}")

    def _signal_one(self, processes):
        with contextlib.suppress(psutil.Error, IndexError):
            self._chance.choice(processes).send_signal(self._chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
            return True
        return False

    def _dispatcher_kills(self):
        return self._signal_one(self._machine.processes(DISPATCHER_NAME))

    def _waiter_kills(self):
        """Some of these are the fronts of running jobs."""
        return self._signal_one(self._machine.processes(STORED_JOB_NAME))

    def _submitter_kills(self):
        time.sleep(self._chance.random() * 0.3)
        if alive := [process for *_, process in self._submitting if process.poll() is None]:
            self._chance.choice(alive).kill()
        return bool(alive)

    def _cancels(self):
        if not self._accepted:
            return False
        uid, job = self._chance.choice(list(self._accepted.values())[-20:])
        return self._machine.gpulock("cancel", job, uid=uid).returncode == 0

    def _updates(self):
        """Each makes the dispatcher dismiss waiters."""
        if not self._accepted:
            return False
        uid, job = self._chance.choice(list(self._accepted.values())[-6:])
        changes = self._chance.choice([("--hold", "--unhold"), ("--priority=3", "--priority=0")])
        statuses = [self._machine.gpulock("update", job, change, uid=uid).returncode for change in changes]
        return statuses == [0, 0]

    def _reboots(self):
        reboot(self._machine)
        self._collect(0)
        for uid in USERS:
            if (done := self._machine.gpulock("resume", uid=uid)).returncode:
                self._faults["not resumed"].append(done.stderr)
        return True

    def _judge(self):
        machine, faults = self._machine, self._faults
        lines = (machine.work / "records").read_text().splitlines()
        starts = defaultdict(list)
        for line in (machine.work / "starts").read_text().splitlines():
            starts[int(line.split()[0])].append(line.split()[1])
        finished = Counter(int(line.split()[0]) for line in lines if line.endswith(" done"))
        listed = {int(job["name"][3:]): job for uid in USERS for job in jobs(machine, uid=uid).values()}
        ledger = Counter(event.job for event in machine.events() if event.kind in LAST_KINDS)
        for number in sorted(self._accepted.keys() | listed.keys() | starts.keys()):
            job = listed.get(number)
            for fault in _faults_of(job, starts[number], finished[number], ledger[job and job["id"]]):
                faults[fault].append(f"ask {number} began attempts {starts[number]}, and is listed as {job}")
        for fault, cases in violations(self._asks, lines)[1].items():
            faults[fault] += cases
        if swallowed := machine.swallowed_failures():
            faults["swallowed failure"].append(swallowed)
        states = Counter(job["state"] for job in listed.values())
        counts = {"submitted": len(self._asks), "accepted": len(self._accepted), "stored": len(listed)}
        counts["only in the store"] = sum(not ledger[job["id"]] for job in listed.values())  # killed between the two
        return counts | {"states": dict(states), **self.done, "faults": dict(faults)}


def _faults_of(job, attempts, finished, ledger_lines):
    if job is None:
        return ["vanished"]
    state = job["state"]
    checks = {
        "never ended": state in ("queued", "held", "running"),
        "run twice": finished > 1 or len(attempts) > min(2, len(set(attempts))),
        "done without running": state == "done" and not attempts,
        "skipped, and run": state == "skipped" and bool(attempts),
        "ended twice in the ledger": ledger_lines > 1,
    }
    return [fault for fault, holds in checks.items() if holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args, folder = parser.parse_args(), open_folder()
    everyones = install_for_everyone(folder / "everyone")
    machine = Machine(driver.build(folder / "driver"), lambda: everyones)
    try:
        result = StoredChaos(machine, args.seed).run(args.jobs)
    finally:
        machine.close()
        shutil.rmtree(folder)
    for fault, cases in result["faults"].items():
        print(f"{fault}:", *cases[:8], sep="\n    ", file=sys.stderr)
    print(json.dumps(result | {"faults": {fault: len(cases) for fault, cases in result["faults"].items()}}, indent=2))
    return bool(result["faults"])


if __name__ == "__main__":
    sys.exit(main())
