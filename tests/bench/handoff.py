"""How long a GPU stands empty between one job's end and the next one's start, beside plain flock in the same run.

    python -m tests.bench.handoff [--waiters 10 500] [--users 4] [--ledger-lines 200000] [--rounds 5]

The first ten hand-offs are measured, while the queue is still about that long, and the order of each user's jobs is
checked.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
from functools import cache
from itertools import pairwise

from tests.support import driver, need, wait_for
from tests.support.machine import ML1, Machine, install_for_everyone, open_folder

JOB = 'start=$EPOCHREALTIME; [ "$1" = 0 ] && read -r _ <go; sleep "$2"; echo "$1 $start $EPOCHREALTIME" >>runs'
LINE = {"job": "k3f2ab", "cmd": "python train.py --lr 0.001", "session": "%3", "exit_status": 0, "waited": 0.0}
MEASURED = 10


def measure(library, tool, waiters, staged=None, users=1, ledger_lines=0):
    machine = Machine(library, staged, gpus=1)
    uids = [None] if users == 1 else list(range(ML1, ML1 + users))
    for uid in uids:
        for day in range(10 * bool(ledger_lines)):
            machine.record(uid or os.geteuid(), 0.01, day * 86400, ledger_lines // users // 10, **LINE)
    (machine.work / "runs").touch()
    (machine.work / "runs").chmod(0o666)
    os.mkfifo(machine.work / "go")
    (machine.work / "go").chmod(0o666)
    machine.folders.prepare()
    prefix = ["gpulock", "run", "--"] if tool == "gpulock" else [need("flock"), machine.dir / "lock"]

    def in_line(process):
        if tool == "gpulock":
            return len(os.listdir(machine.dir / "waiting")) + len(machine.board().claims()) > len(jobs) - 1
        with open("/proc/locks") as locks:
            return f" {process.pid} " in locks.read()

    try:
        jobs = []
        for number in range(waiters + 1):
            seconds = "0.3" if number <= MEASURED * users else "0"
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "uid": uids[number % users]}
            jobs.append(machine.spawn(*prefix, "bash", "-c", JOB, "job", str(number), seconds, **quiet))
            wait_for(lambda: in_line(jobs[-1]))
        (machine.work / "go").write_text("\n")
        for job in jobs:
            job.wait()
        lines = (machine.work / "runs").read_text().splitlines()
    finally:
        machine.close()
    runs = sorted((float(start), float(end), int(number)) for number, start, end in map(str.split, lines))
    by_user = [[run for run in runs if run[2] % users == user] for user in range(users)]
    gaps = [1000 * (later[0] - earlier[1]) for earlier, later in pairwise(runs)]
    return {
        "tool": tool,
        "waiters": waiters,
        "users": users,
        "ledger_lines": ledger_lines,
        "median_ms": round(statistics.median(gaps[:MEASURED]), 1),
        "overlaps": sum(gap < 0 for gap in gaps),
        "out_of_order": sum(later[2] < earlier[2] for own in by_user for earlier, later in pairwise(own)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiters", type=int, nargs="+", default=[10, 500])
    parser.add_argument("--users", type=int, default=1, help="more than one needs root")
    parser.add_argument("--ledger-lines", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    folder = open_folder()
    try:
        library = driver.build(folder)
        staged = cache(lambda: install_for_everyone(folder))
        for count in args.waiters:
            for _ in range(args.rounds):  # in turn, since the machine's speed drifts
                peer = measure(library, "flock", MEASURED)["median_ms"]
                ours = measure(library, "gpulock", count, staged, args.users, args.ledger_lines)
                print(
                    json.dumps(ours | {"flock_ms": peer, "times_flock": round(ours["median_ms"] / peer, 1)}), flush=True
                )
    finally:
        shutil.rmtree(folder)
