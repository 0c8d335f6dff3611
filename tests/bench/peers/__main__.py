"""Measures gputop-lock beside nvitop, flock and bare Python in one run, on the simulated driver.

    pip install -e '.[bench]' && python -m tests.bench.peers [PART ...]

The load is 8 GPUs with moving readings, 16 running jobs that print a loss every second, and ten minutes of history;
screens are 160x50 and refresh every second. Each line of output is one measure, as JSON.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gputop_lock
from tests.bench import handoff
from tests.bench.peers import commands, driver_calls, load, long_queue, screen
from tests.bench.year import Year
from tests.support import driver
from tests.support.machine import Machine, open_folder

PARTS = ("screen", "calls", "commands", "upkeep", "queue", "handoff", "scale", "soak")


def report(measure, ours, peer=None):
    ratio = {"peer": round(peer, 3), "ratio": round(ours / peer, 2)} if peer else {}
    print(json.dumps({"measure": measure, "ours": round(ours, 3)} | ratio), flush=True)


def under_load(machine, parts, seconds):
    keepers = load.start(machine)
    if "screen" in parts:
        screen.compare(machine, seconds, report)
    if "commands" in parts:
        commands.compare(machine, report)
    if "upkeep" in parts:
        load.upkeep(machine, keepers, seconds, report)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; default all")
    parser.add_argument("--seconds", type=float, default=30, help="how long to watch a cost in CPU")
    parser.add_argument("--year", action="store_true", help="with a busy server's year of records; needs root")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    parts = set(args.parts or PARTS)
    # As after `pip install`, whatever PYTHONDONTWRITEBYTECODE says.
    subprocess.run([sys.executable, "-m", "compileall", "-q", Path(gputop_lock.__file__).parent], check=True)
    folder = open_folder()
    library = driver.build(folder)

    def on_a_new_machine(work):
        machine = Machine(library, None)
        machine.driver.gpus(*["reserved=480 wave=1 temp=60 power=400"] * 8)
        try:
            if args.year:
                Year(machine.folders, time.time())
            work(machine)
        finally:
            machine.close()

    def ticks(machine, part):
        root = Path(__file__).parents[3]
        done = machine.spawn(sys.executable, "-m", "tests.bench.peers.ticks", part, cwd=root, stderr=None)
        for line in done.stdout:
            report(*json.loads(line))
        assert done.wait() == 0

    try:
        if parts & {"screen", "commands", "upkeep"}:
            on_a_new_machine(lambda machine: under_load(machine, parts, args.seconds))
        if "calls" in parts:
            on_a_new_machine(lambda machine: driver_calls.compare(machine, args.seconds, report))
        if "upkeep" in parts:
            on_a_new_machine(lambda machine: load.lone_upkeep(machine, args.seconds, report))
        if "queue" in parts:
            on_a_new_machine(lambda machine: long_queue.keeper_cost(machine, args.seconds, report))
        if "handoff" in parts:
            report("hand-off, ms", *(handoff.measure(library, tool, 10)["median_ms"] for tool in ("gpulock", "flock")))
        for part in sorted(parts & {"scale", "soak"}):
            on_a_new_machine(lambda machine, part=part: ticks(machine, part))
    finally:
        shutil.rmtree(folder)


main()
