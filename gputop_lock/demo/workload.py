"""What every demo job runs. It tells the simulated GPUs that it is there, and prints what a training would."""

import math
import os
import random
import sys
import time

from gputop_lock.demo.scenario import PART_VARIABLE, PARTS, Part

PRESENT = "present"


def main() -> None:
    name, _, head_start = os.environ[PART_VARIABLE].partition(" ")
    part, age = PARTS[name], float(head_start or 0)
    began = time.time() - age
    _start_workers(part.workers)
    marker = f"{PRESENT}/{os.getpid()} {name} {began}"
    with open(marker, "x"):
        pass
    try:
        _work(part, began)
    finally:
        os.remove(marker)
    if part.ending == "oom":
        sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.50 GiB")
    sys.exit(part.ending == "nan")


def _start_workers(count: int) -> None:
    """Forks children that do nothing, and end with this process."""
    lifeline, held = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(held)
            os.read(lifeline, 1)
            os._exit(0)


def _work(part: Part, began: float) -> None:
    reported = 0.0
    while (age := time.time() - began) < part.seconds:
        while part.steps_per_second and reported <= age:
            step = 1 + int(reported * part.steps_per_second)
            print(f"step {step} loss {_loss(part, reported):.4f}", flush=True)
            reported += 1
        time.sleep(1 if part.steps_per_second else min(5, part.seconds - age))


def _loss(part: Part, age: float) -> float:
    if part.ending == "nan" and age > part.seconds - 12:
        return math.nan
    return 0.55 + 2.1 * math.exp(-4 * age / part.seconds) + random.gauss(0, 0.012)
