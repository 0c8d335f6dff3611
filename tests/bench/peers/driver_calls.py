"""How often the driver is called by 8 jobs' keepers and three dashboards, and by three nvitops beside them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.bench.peers import load
from tests.bench.peers.screen import OURS, PEER, SETTLE_SECONDS, opened, read

JOBS, VIEWERS = 8, 3


def compare(machine, seconds, report):
    ours, peer = logs = machine.root / "our-calls", machine.root / "peers-calls"
    for log in logs:
        log.touch()
    machine.env["NVML_SIM_CALLS"] = str(ours)
    load.start(machine, JOBS)
    with ExitStack() as stack, ThreadPoolExecutor(2 * VIEWERS) as pool:
        screens = [(OURS, ours), (PEER, peer)] * VIEWERS
        terminals = [stack.enter_context(opened(machine, each, NVML_SIM_CALLS=str(log)))[1] for each, log in screens]

        def calls_after(wait):
            list(pool.map(lambda terminal: read(terminal, wait), terminals))
            return time.monotonic(), [log.read_bytes().count(b"\n") for log in logs]

        (began, before), (ended, after) = calls_after(SETTLE_SECONDS), calls_after(seconds)
    rates = [(last - first) / (ended - began) for first, last in zip(before, after, strict=True)]
    report(f"driver calls a second, with {JOBS} jobs and {VIEWERS} dashboards", *rates)
