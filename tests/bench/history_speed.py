"""How fast seven days of 8 simulated GPUs open, what a sample costs, and what a host's stream weighs.

Run from the repository's root: python -m tests.bench.history_speed
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
import zlib

from gputop_lock.monitor.remote.wire import Encoder
from gputop_lock.records.archive import Archive, read_archive
from gputop_lock.records.history import HistoryWriter
from gputop_lock.records.samples import sample_of
from gputop_lock.render.history_plot import history_plot
from tests.history.week import DAY, busy, fill
from tests.support import driver
from tests.support.machine import ML1, Machine, open_folder

COLLEAGUES = 9


def median_ms(work):
    def once():
        began = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(7))


def opening(machine, now, who):
    gpus = busy(now).gpus

    def explore(span):
        past = read_archive(machine.folders, span, now, {gpu.uuid: gpu.label for gpu in gpus})
        history_plot(past, gpus[0], now, 160, 48, True)

    for name, span in (("1 h", 3600), ("24 h", DAY), ("7 d", 7 * DAY)):
        print(f"{who}: read {name} and plot one GPU: {median_ms(lambda span=span: explore(span)):.0f} ms")
    command = median_ms(lambda: machine.gpulock("history", "--since", "7d").check_returncode())
    bare = median_ms(lambda: subprocess.run([sys.executable, "-c", ""], check=True))
    print(f"{who}: gpulock history --since 7d, all 32 plots: {command:.0f} ms ({command / bare:.0f}× bare Python)")


def sampling(machine, now):
    snapshots = [busy(now + 2 * number) for number in range(1800)]
    costs = []
    for add in (Archive(machine.folders).add, HistoryWriter(machine.folders.state).append):
        began = time.process_time()
        for snapshot in snapshots:
            add(snapshot)
        costs.append(1000 * (time.process_time() - began) / len(snapshots))
    print(f"a sample costs {costs[0]:.2f} ms of CPU, against {costs[1]:.2f} ms for the shared history")


def streaming(now):
    samples = [sample_of(busy(now + 2 * number)) for number in range(330)]
    encoder, packer, plain, packed = Encoder("0"), zlib.compressobj(), [], []
    for second in range(60):
        line = encoder.line(busy(now + 600 + second)._replace(history=tuple(samples[second // 2 :][:300])))
        plain.append(len(line))
        packed.append(len(packer.compress(line) + packer.flush(zlib.Z_PARTIAL_FLUSH)))
    for name, sizes in (("plain", plain), ("compressed with zlib, as by ssh", packed)):
        print(f"stream, {name}: {sizes[0] / 1000:.0f} kB at first, then {statistics.mean(sizes[1:]):.0f} B/s")


def main():
    library = open_folder()
    machine, now = Machine(driver.build(library), None, gpus=8), time.time()
    try:
        machine.folders.prepare()
        fill(machine.folders, now)
        mine = machine.folders.my_records().path
        opening(machine, now, "1 user")
        if os.geteuid() == 0:  # the worst case: each of them has sampled in every step
            for uid in range(ML1, ML1 + COLLEAGUES):
                os.chown(shutil.copytree(mine, f"{machine.folders.records.path}/{uid}"), uid, uid)
            opening(machine, now, f"{COLLEAGUES + 1} users")
        sampling(machine, now)
        streaming(now)
    finally:
        machine.close()
        shutil.rmtree(library)


if __name__ == "__main__":
    main()
