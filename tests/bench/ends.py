"""How far a running job's expected end is from its true one, once a fifth of the run has passed.

    python -m tests.bench.ends PYTHON [--trainers NAME...] [--epochs 6] [--seconds 36] [--waiting]

PYTHON has torch, lightning, transformers, accelerate and keras. Errors are shares of the job's whole length.
With --waiting each step sleeps, as on a GPU, in place of computing, so that the machine's other load matters less.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from pathlib import Path

from tests.bench.trainers import TRAINERS
from tests.support import driver
from tests.support.machine import Machine, open_folder

SCRIPT = Path(__file__).with_name("trainers.py")
LOOK_SECONDS = 0.25


def watch(machine, command):
    """When the job began and ended, and the (time, expected end) of each look at its claim."""
    looks = []
    with open(machine.work / "log", "w") as log:
        job = machine.start("run", "--", *command, stdout=log, stderr=log, env={"OMP_NUM_THREADS": "1"})
    while job.poll() is None:
        looks += [(time.time(), claim.job.progress.ends_at) for claim in machine.board().live_claims()]
        time.sleep(LOOK_SECONDS)
    assert job.returncode == 0, (machine.work / "log").read_text()[-2000:]
    return looks[0][0], looks[-1][0], looks


def score(began, ended, looks):
    length = ended - began
    judged = [end for at, end in looks if at >= began + length / 5]
    errors = [abs(end - ended) / length for end in judged if end is not None]
    first = next((at for at, end in looks if end is not None), None)
    return {
        "seconds": round(length, 1),
        "first_end_after": first and round((first - began) / length, 2),
        "looks_with_an_end": round(len(errors) / len(judged), 2),
        "looks_within_a_tenth": round(sum(error <= 0.1 for error in errors) / len(judged), 2),
        "median_error": round(statistics.median(errors), 3) if errors else None,
        "worst_error": round(max(errors), 3) if errors else None,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--epochs", default="6")
    parser.add_argument("--seconds", default="36")
    parser.add_argument("--waiting", action="store_true")
    args = parser.parse_args()
    options = ["--epochs", args.epochs, "--seconds", args.seconds, *["--waiting"] * args.waiting]
    folder = open_folder()
    server = Machine(driver.build(folder), None, gpus=1)
    try:
        for name in args.trainers:
            result = score(*watch(server, [args.python, SCRIPT, name, *options]))
            print(json.dumps({"trainer": name} | result | {"load": round(os.getloadavg()[0], 1)}), flush=True)
    finally:
        server.close()
        shutil.rmtree(folder)
