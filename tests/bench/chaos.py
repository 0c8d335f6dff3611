"""Pushes mixed jobs of several users through simulated GPUs while killing and stopping processes at random.

    python -m tests.bench.chaos [--grants 2000] [--seed 1] [--break-admission]      (as root, to act as other users)

The verdict rests on the jobs' own records: each writes when it began and on which GPUs, then that it is still alive.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import psutil

from tests.support import driver
from tests.support.machine import ML1, Machine, install_for_everyone, open_folder

CAP_MIB = 81559 * 75 // 100
STUCK_SECONDS = 60
JOB = """
record() { echo "$1 $EPOCHREALTIME ${CUDA_VISIBLE_DEVICES}" >>"$0"; }
record "$1"; for _ in $(seq "$2"); do sleep 0.1; record "$1"; done
"""
# Takes away what the check is there to watch over: the rule of who fits where, and the GPUs' own locks.
BROKEN = """
import gputop_lock.scheduling.admission as admission, gputop_lock.locks.start_attempt as entry
admission.obstacle = lambda *_: None
entry.lock_files = lambda *_: []
"""


class Ask(NamedTuple):
    count: int
    shared: bool
    need_mib: int


def violations(asks, records):
    """`records` are lines of a job's number, a time at which it was alive, and its devices."""
    lives, faults = {}, Counter()
    for number, at, devices in map(str.split, records):
        began, _, _ = lives.get(int(number), (float(at), 0, 0))
        lives[int(number)] = began, float(at), devices.split(",")
    changes = defaultdict(list)
    for number, (began, ended, devices) in lives.items():
        faults["wrong number of GPUs"] += len(set(devices)) != asks[number].count
        for device in devices:
            changes[device] += [(began, 0, number), (ended, 1, number)]
    for timeline in changes.values():
        here = set()
        for _, leaving, number in sorted(timeline):
            here.symmetric_difference_update([number])
            if not leaving and len(here) > 1:
                faults["double grants"] += not all(asks[each].shared for each in here)
                faults["caps exceeded"] += sum(asks[each].need_mib for each in here) > CAP_MIB
    return len(lives), +faults


def run_chaos(machine, grants, seed, users=4, in_flight=24, mischief=0.25, break_admission=False):
    """`mischief` is how many kills and stops there are for each job."""
    chance = random.Random(seed)
    gpus = len(machine.status()["gpus"])
    records = machine.work / "records"
    records.touch()
    records.chmod(0o666)
    environment = {}
    if break_admission:
        (machine.work / "sitecustomize.py").write_text(BROKEN)
        (machine.work / "sitecustomize.py").chmod(0o644)
        environment = {"PYTHONPATH": f"{machine.work}:{machine.staged()}"}
    asks, fronts, stopped, done = [], [], [], Counter()
    started, offset, last_start = set(), 0, time.monotonic()

    def submit():
        shared = chance.random() < 0.5
        ask = Ask(chance.choice([1] * 8 + [2, 2, 3, gpus]), shared, chance.choice([4000, 15_000, 25_000, 40_000]))
        options = ["--gpus", str(ask.count), "--mem", str(ask.need_mib), *["--share"] * shared]
        options += ["--time", "5m"] * (chance.random() < 0.3)
        command = "bash", "-c", JOB, records, str(len(asks)), str(chance.randint(1, 6))
        asks.append(ask)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": errors}
        fronts.append(
            machine.start("run", *options, "--", *command, uid=ML1 + chance.randrange(users), env=environment, **quiet)
        )

    def misbehave():
        front = psutil.Process(chance.choice(fronts).pid)
        victim = chance.choice([front, *front.children(recursive=True)[:2]])
        act = chance.choice(["kill", "kill", "kill group", "stop", "stop"])
        if act == "stop":
            victim.suspend()
            stopped.append((time.monotonic() + chance.choice([0.05, 0.3, 0.3, 1, 7]), victim))
        else:
            os.killpg(front.pid, signal.SIGKILL) if act == "kill group" else victim.kill()
        done["stops" if act == "stop" else "kills"] += 1

    with (machine.work / "errors").open("a") as errors:
        while len(started) < grants or fronts:
            done["failures of gpulock"] += sum(front.poll() in (2, 75, 125) for front in fronts)
            fronts[:] = [front for front in fronts if front.returncode is None]
            if len(started) < grants and len(fronts) < in_flight and (mischief or len(asks) < grants):
                submit()
                if chance.random() < mischief:
                    with contextlib.suppress(psutil.Error, ProcessLookupError):
                        misbehave()
            else:
                time.sleep(0.01)
            for entry in [each for each in stopped if each[0] < time.monotonic()]:
                stopped.remove(entry)
                with contextlib.suppress(psutil.Error):
                    entry[1].resume()
            new = records.read_bytes()[offset:].rpartition(b"\n")[0]
            offset += len(new)
            if fresh := {line.split()[0] for line in new.splitlines() if line} - started:
                started, last_start = started | fresh, time.monotonic()
            if time.monotonic() - last_start > STUCK_SECONDS:
                done["stuck queue"] += 1
                break
    for _, process in stopped:
        with contextlib.suppress(psutil.Error):
            process.resume()
    if machine.gpulock("run", "--gpus", "all", "--wait", str(STUCK_SECONDS), "--", "true").returncode:
        done["stuck queue"] += 1
    granted, faults = violations(asks, records.read_text().splitlines())
    faults += Counter({key: done[key] for key in ("stuck queue", "failures of gpulock")})
    return {
        "submitted": len(asks),
        "grants": granted,
        "kills": done["kills"],
        "stops": done["stops"],
        "faults": dict(faults),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grants", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--break-admission", action="store_true", help="show that the check can fail")
    args = parser.parse_args()
    folder = open_folder()
    everyones = install_for_everyone(folder / "everyone")
    server = Machine(driver.build(folder / "driver"), lambda: everyones, gpus=8)
    try:
        result = run_chaos(server, args.grants, args.seed, break_admission=args.break_admission)
        odd = [
            line for line in (server.work / "errors").read_text().splitlines() if "failed" in line or "Error" in line
        ]
    finally:
        server.close()
        shutil.rmtree(folder)
    print(json.dumps(result | {"messages": odd[:10]}))
    raise SystemExit(bool(result["faults"] or odd))
