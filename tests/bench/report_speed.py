"""What a year's report of a busy server takes, and whether a year of records slows anything else.

Run as root, to be twenty users, from the repository's root: python -m tests.bench.report_speed
"""

import json
import os
import shutil
import statistics
import sys
import time

from gputop_lock.model import Event
from gputop_lock.records import ledger
from gputop_lock.records.sample_log import SampleLog
from tests.bench.year import DAY, GPUS, RECORDERS_A_DAY, USERS, Year
from tests.history.week import busy
from tests.remote.servers import Client, Server
from tests.support import driver
from tests.support.machine import ML1, Machine, install_for_everyone, open_folder

# A small parent, since a child's peak memory starts at that of the process which forked it.
_MEASURED = """
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def measured(machine, *command):
    """Seconds, CPU seconds and peak MiB."""
    done = machine.call(sys.executable, "-c", _MEASURED, *command)
    assert done.returncode == 0, done.stderr
    return list(map(float, done.stdout.split()))


def reports(machine, year):
    summed = json.loads(machine.gpulock("report", "--since", "366d", "--json").stdout)
    assert abs(summed["gpu_hours"] - sum(year.gpu_seconds.values()) / 3600) < 0.1, "the sum is wrong"
    print(f"{len(summed['jobs']):,} distinct commands, {summed['gpu_hours'] / GPUS / 365 / 24:.0%} of the time held")
    bare = statistics.median(measured(machine, sys.executable, "-c", "")[0] for _ in range(5))
    for options in ("366d", "366d --json", "366d --csv", "30d", "7d"):
        rounds = [measured(machine, "gpulock", "report", "--since", *options.split()) for _ in range(5)]
        seconds, cpu, mib = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"report --since {options}: {seconds:.2f} s ({seconds / bare:.0f}× bare Python),",
            f"{cpu:.2f} s of CPU, {mib:.0f} MiB",
        )


def through_ssh(servers, now):
    """Each server has a year of its own. They share this machine's cores, which real ones would not."""
    here = Machine(None, None)
    client = Client(here.root)
    here.env["PATH"] = f"{client.bin}:{here.env['PATH']}"
    daemons = [Server(name, machine, client) for name, machine in zip("ab", servers, strict=True)]
    cases = {
        "on the server": (servers[0], "--since", "366d"),
        "the far end of --host": (servers[0], "--wire", str(now - 366 * DAY), str(now)),
        "--host a": (here, "--since", "366d", "--host", "a"),
        "--host a,b": (here, "--since", "366d", "--host", "a,b"),
    }
    try:
        rounds = [[measured(at, "gpulock", "report", *words) for at, *words in cases.values()] for _ in range(5)]
    finally:
        for each in (*daemons, here):
            each.close()
    for name, figures in zip(cases, zip(*rounds, strict=True), strict=True):
        seconds, cpu, mib = map(statistics.median, zip(*figures, strict=True))
        print(f"the year, {name}: {seconds:.2f} s, {cpu:.2f} s of CPU at this end, {mib:.0f} MiB")


def others(with_year, without):
    """As the busiest user, in turn on a machine with all that the year adds, and on one with only the 90-day ledger."""
    for command in (("status", "--json"), ("run", "--", "true")):

        def milliseconds(machine, command=command):
            began = time.monotonic()
            machine.gpulock(*command, uid=ML1).check_returncode()
            return 1000 * (time.monotonic() - began)

        rounds = [[milliseconds(each) for each in (with_year, without)] for _ in range(31)]
        year, ledger_only = map(statistics.median, zip(*rounds, strict=True))
        print(f"{' '.join(command)}: {year:.0f} ms with a year of records, {ledger_only:.0f} ms with 90 days")


def keeping(machine, now):
    """What a keeper spends on the report's records, in the busiest user's folder."""
    folders, log, snapshots = machine.folders, SampleLog(machine.folders), [busy(now + 10 * n) for n in range(2000)]
    os.seteuid(ML1)
    try:
        began = time.process_time()
        for snapshot in snapshots:
            log.add(snapshot)
        each = (time.process_time() - began) / len(snapshots)
        print(f"logging a sample: {1000 * each:.2f} ms of CPU every 10 s, or {each / 10:.4%} of a core")
        began = time.process_time()
        ledger.record(folders, Event(now + DAY, "ran"))
        print(
            f"a day's first record, which rolls up the day before: {1000 * (time.process_time() - began):.0f} ms of CPU"
        )
    finally:
        os.seteuid(0)


def main():
    library, staged, now = open_folder(), install_for_everyone(open_folder()), time.time()
    built = driver.build(library)
    machines = [Machine(built, lambda: staged, gpus=GPUS) for _ in range(3)]
    try:
        year = Year(machines[0].folders, now)
        counts = year.counts
        print(f"{GPUS} GPUs, {USERS} users, {counts['jobs']:,} jobs, {counts['alerts']:,} alerts,", end=" ")
        print(f"{counts['samples']:,} samples by {RECORDERS_A_DAY} users a day; {counts['bytes'] >> 20} MiB of records")
        reports(machines[0], year)
        Year(machines[2].folders, now, seed=2)
        through_ssh(machines[::2], now)
        machines[1].call("cp", "-a", machines[0].dir, machines[1].dir).check_returncode()
        # All but the last roll-up, which says that none is due.
        for usage in machines[1].dir.glob("records/*/usage"):
            for path in {*usage.iterdir()} - {*sorted(usage.glob("runs-*"))[-1:]}:
                path.unlink()
        others(*machines[:2])
        keeping(machines[0], now)
    finally:
        for machine in machines:
            machine.close()
        for folder in (library, staged):
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
