"""What thousands of one user's stored jobs cost, beside an empty queue in the same run.

    python -m tests.bench.stored_queue [--jobs 5000]

Eight simulated GPUs are held by eight jobs. Each stored job is submitted by a `gpulock run --detach` of its own.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import gputop_lock
from gputop_lock.base.procfs import DISPATCHER_NAME, STORED_JOB_NAME
from tests.bench.peers import screen
from tests.bench.peers.load import cpu_seconds
from tests.support import driver
from tests.support.machine import Machine, open_folder

_SAMPLE = 21  # submissions or commands, of which the median counts


def milliseconds(machine, *arguments):
    began = time.perf_counter()
    done = machine.gpulock(*arguments)
    assert done.returncode == 0, done.stderr
    return 1000 * (time.perf_counter() - began)


def dashboard_cpu(machine, seconds):
    with screen.opened(machine, screen.OURS) as (process, terminal, _):
        screen.read(terminal, screen.SETTLE_SECONDS)
        before = cpu_seconds(process)
        screen.read(terminal, seconds)
        return 100 * (cpu_seconds(process) - before) / seconds


def viewing(machine, seconds):
    costs = {
        f"{' '.join(words)}, ms": statistics.median(milliseconds(machine, *words) for _ in range(_SAMPLE))
        for words in (("status",), ("status", "--json"), ("band",), ("jobs",))
    }
    return costs | {"dashboard, % of a core": dashboard_cpu(machine, seconds)}


def upkeep(machine, seconds):
    processes = [each for name in (DISPATCHER_NAME, STORED_JOB_NAME) for each in machine.processes(name)]
    before = sum(sum(each.cpu_times()[:4]) for each in processes)
    time.sleep(seconds)
    return {
        "processes": len(processes),
        "resident MiB": sum(each.memory_info().rss for each in processes) / 2**20,
        "% of a core": 100 * (sum(sum(each.cpu_times()[:4]) for each in processes) - before) / seconds,
    }


def measure(machine, count, seconds):
    for _ in range(8):
        machine.hold().running()
    empty = viewing(machine, seconds)
    line = "run", "--detach", "--", "python", "train.py", "--seed"
    (machine.work / "train.py").touch()
    times = [milliseconds(machine, *line, str(seed)) for seed in range(count)]
    first, last = statistics.median(times[:_SAMPLE]), statistics.median(times[-_SAMPLE:])
    yield {"measure": "a submission, ms", "first": first, "last": last, "ratio": last / first}
    yield upkeep(machine, 2 * seconds)
    for name, cost in viewing(machine, seconds).items():
        yield {"measure": name, "empty": empty[name], "full": cost, "ratio": cost / empty[name]}
    yield {"measure": "cancel --waiting, ms", "full": milliseconds(machine, "cancel", "--waiting")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=20, help="how long to watch a cost in CPU")
    args, folder = parser.parse_args(), open_folder()
    subprocess.run([sys.executable, "-m", "compileall", "-q", Path(gputop_lock.__file__).parent], check=True)
    machine = Machine(driver.build(folder), None, gpus=8)
    try:
        for row in measure(machine, args.jobs, args.seconds):
            print(json.dumps({key: round(each, 2) if type(each) is float else each for key, each in row.items()}))
    finally:
        machine.close()
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
