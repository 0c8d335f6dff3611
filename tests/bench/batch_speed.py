"""Times `gpulock batch` on simulated GPUs. Exits with 1 if a ratio misses its target.

python -m tests.bench.batch_speed
"""

import json
import subprocess
import sys
import tempfile
import time
from statistics import median

from tests.support import driver
from tests.support.machine import Machine

GPUS, TASKS, ROUNDS = 8, 64, 3
MOST_OVER_IDEAL, MOST_FOR_TEN_TIMES = 1.15, 12


def seconds(machine, *argv):
    began = time.perf_counter()
    done = machine.call(*argv, stdout=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def write(machine, name, tasks):
    (machine.work / name).write_text("".join(f"{json.dumps(task)}\n" for task in tasks))
    return name


def busy_gpus(machine):
    """Beside xargs, which starts the same commands with no lock, log or journal."""
    manifest = write(machine, "sleep.jsonl", ({"id": n, "cmd": "sleep 1"} for n in range(TASKS)))
    peer = f"seq {TASKS} | xargs -P {GPUS} -I _ bash -c 'sleep 1'"
    commands = ("gpulock", "batch", manifest, "--fresh"), ("sh", "-c", peer)
    rounds = [[seconds(machine, *command) / (TASKS / GPUS) for command in commands] for _ in range(ROUNDS)]
    ours, xargs = map(median, zip(*rounds, strict=True))
    print(f"{TASKS} one-second tasks on {GPUS} simulated GPUs: {ours:.3f} times the ideal (xargs -P: {xargs:.3f})")
    return ours <= MOST_OVER_IDEAL


def varied(number):
    """Three sizes of memory, and chains of ten."""
    task = {"id": f"t{number}", "cmd": f"python embed.py {number}", "mem": f"{8 << number % 3}g"}
    return task | {"env": {"SEED": str(number)}, "after": [f"t{number - 1}"] if number % 10 else []}


def dry_runs(machine):
    manifests = [write(machine, f"{count}.jsonl", map(varied, range(count))) for count in (10_000, 100_000)]
    command = "gpulock", "batch", "--dry-run", "--output", "report.json"
    rounds = [[seconds(machine, *command, manifest) for manifest in manifests] for _ in range(ROUNDS)]
    small, large = map(median, zip(*rounds, strict=True))
    print(f"dry run: 10,000 tasks {small:.2f} s, 100,000 tasks {large:.2f} s, {large / small:.1f} times as long")
    return large / small <= MOST_FOR_TEN_TIMES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(driver.build(folder), staged=None, gpus=GPUS)
        try:
            print(f"medians of {ROUNDS} rounds, each from the command's start to its exit")
            met = [busy_gpus(machine), dry_runs(machine)]
        finally:
            machine.close()
    sys.exit(not all(met))
