"""Made-up servers. Run in place of ssh, this streams the one that is named, as `gpulock stream` would."""

import sys
import time

from gputop_lock import __version__
from gputop_lock.monitor.remote.wire import Encoder
from tests.dashboard.machines import busy_machine, gpu

# How many GPUs, of which model and size, and how many of them have jobs.
SERVERS = {
    "node1": (8, "NVIDIA H100 80GB HBM3", 81920, 8),
    "node2": (8, "NVIDIA H100 80GB HBM3", 81920, 5),
    "node3": (4, "NVIDIA A100-SXM4-80GB", 81920, 1),
    "node4": None,
    "node5": (8, "NVIDIA H200", 144384, 7),
    "desk": (2, "NVIDIA GeForce RTX 4090", 24576, 0),
}


def varied(job, at):
    curve = tuple(loss * (1 + at / 3) for loss in job.progress.curve[: 60 // (1 + at)])
    return job._replace(progress=job.progress._replace(curve=curve, loss=curve[-1] if curve else None))


def server(count, model, total, busy):
    whole = busy_machine(count + 1)
    gpus = tuple(
        card._replace(name=model, total_mib=total, free_mib=total - card.used_mib)
        for card in (*whole.gpus[:busy], *map(gpu, range(busy, count)))
    )
    running = tuple(varied(job, at) for at, job in enumerate(whole.running) if any(map(job.covers, gpus[:busy])))
    waiting, alerts = whole.waiting * (busy == count), whole.alerts[:1] * (busy == 5)
    if alerts:
        gpus = (gpus[0]._replace(util=22, power_w=190.0, temp_c=44), *gpus[1:])
    whole = whole._replace(free_at=whole.at + 5400 * (busy == count))
    return whole._replace(gpus=gpus, running=running, waiting=waiting, kept={}, alerts=alerts, simulated=True)


if __name__ == "__main__":
    name = sys.argv[sys.argv.index("--") + 1]
    if SERVERS[name] is None:
        print(f"ssh: connect to host {name} port 22: No route to host", file=sys.stderr)
        sys.exit(255)
    encoder, snapshot = Encoder(__version__), server(*SERVERS[name])
    while True:
        sys.stdout.buffer.write(encoder.line(snapshot))
        sys.stdout.flush()
        time.sleep(1)
