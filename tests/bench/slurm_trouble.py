"""Runs a sweep through a minute's outage, or a batch under a submit limit, on the tests' Slurm. Needs root.

python -m tests.bench.slurm_trouble outage|limit
"""

import shutil
import sys
import time
from collections import Counter

from tests.batch.cluster import Cluster
from tests.batch.runs import NOTED, Runs, noted
from tests.support.machine import Machine

OUTAGE_SECONDS, TRIALS, TASKS = 60, 20, 40


def outage(runs, cluster):
    runs.spec(f"""
        command = '''{NOTED}; sleep 3; echo result {{x}}'''
        trials = {TRIALS}
        parameters.x = {{ low = 1, high = 100 }}
        metric.pattern = '\\d+'
    """)
    runner = runs.start("--slurm")
    runs.await_starts(6)
    cluster.stop_controller()
    time.sleep(OUTAGE_SECONDS)
    cluster.start_controller()
    back = time.monotonic()
    states = Counter(trial["state"] for trial in runs.end(runner)["trials"])
    print(f"{TRIALS} trials: {dict(states)}, {time.monotonic() - back:.0f} s after the controller's return")


def limit(runs, _cluster):
    began = time.monotonic()
    report = runs.manifest(*(noted(f"t{n}", cmd=f"{NOTED}; sleep 5") for n in range(TASKS))).run("--slurm")
    states = Counter(task["state"] for task in report["tasks"])
    print(f"{TASKS} tasks: {dict(states)}, in {time.monotonic() - began:.0f} s")


def count_submissions(machine):
    """Puts a script in front of srun, and gives the file in which it notes each call that is no mere check."""
    calls, script = machine.work / "submissions", machine.work / "srun"
    script.write_text(f'#!/bin/sh\n[ "$1" = --test-only ] || echo >>{calls}\nexec {shutil.which("srun")} "$@"\n')
    script.chmod(0o755)
    machine.env["PATH"] = f"{machine.work}:{machine.env['PATH']}"
    return calls


if __name__ == "__main__":
    case, limits = {"outage": (outage, ""), "limit": (limit, "MaxSubmitJobs=4")}[sys.argv[1]]
    machine = Machine(library=None, staged=None)
    cluster = Cluster(machine, limits)
    try:
        calls, runs = count_submissions(machine), Runs(machine, cluster.inside)
        print(cluster.call("srun", "--version").strip())
        calls.unlink()
        case(runs, cluster)
        submitted = calls.read_text().count("\n")
        print(f"{submitted} submissions, {len(runs.starts)} starts, {len(cluster.jobs('PENDING,RUNNING'))} jobs left")
    finally:
        cluster.close()
        machine.close()
