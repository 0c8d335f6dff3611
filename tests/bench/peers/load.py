"""The benchmark's running jobs, and what gpulock's own processes cost beside them."""

import re
import statistics
import subprocess
import time

import psutil

from tests.support import wait_for

JOBS, WAITERS = 16, 4
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
JOB = """echo "gpu=$CUDA_VISIBLE_DEVICES mem=$0 util=45" >$NVML_SIM/procs/$$
exec perl -e '$| = 1; for ($i = 1;; $i++) { printf "step %d loss %.4f\\n", $i, 0.5 + 20 / (10 + $i); sleep 1 }'"""


def start(machine, count=JOBS):
    """Returns the keepers."""
    for number in range(count):
        command = "sh", "-c", JOB, str(9000 + 700 * number)
        machine.start("run", "--share", "--mem", "20g", "--name", f"train-{number}", "--", *command, **QUIET)
        wait_for(lambda number=number: len(machine.board().claims()) > number)
    running = wait_for(lambda: (jobs := machine.status()["running"]) and all(job["loss"] for job in jobs) and jobs)
    _fill_history(machine.dir / "history.jsonl", f"train-{count - 1}")
    return [psutil.Process(job["pid"]).parent() for job in running]


def _fill_history(path, last_job):
    """Repeats a sample that has all the jobs in it over the past ten minutes."""
    line = wait_for(lambda: path.exists() and re.search(rf'.*"name":"{last_job}".*\n', path.read_text()))[0]
    now = int(time.time() * 1000)
    path.write_text("".join(re.sub(r"\d+", str(at), line, count=1) for at in range(now - 600_000, now, 2000)))


def cpu_seconds(process):
    """By the process's own CPU clock, which is exact where /proc counts in hundredths."""
    return time.clock_gettime(~process.pid << 3 | 2)


def percentages(processes, seconds):
    time.sleep(5)
    before = [cpu_seconds(process) for process in processes]
    time.sleep(seconds)
    return [100 * (cpu_seconds(each) - start) / seconds for each, start in zip(processes, before, strict=True)]


def lone_upkeep(machine, seconds, report):
    report("keeper of the only job, % of a core", *percentages(start(machine, 1), seconds))


def upkeep(machine, keepers, seconds, report):
    waiters = [psutil.Process(machine.hold().queued().process.pid) for _ in range(WAITERS)]
    shares = percentages((*keepers, *waiters), seconds)
    report("keeper, mean % of a core", statistics.mean(shares[:JOBS]))
    report("busiest keeper, % of a core", max(shares[:JOBS]))
    report("first waiter, % of a core", shares[JOBS])
    report("later waiters, mean % of a core", statistics.mean(shares[JOBS + 1 :]))
