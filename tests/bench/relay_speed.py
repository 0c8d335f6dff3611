"""How fast a watched job's output passes through a pipe, beside `cat` in the same run, and the keeper's memory.

python -m tests.bench.relay_speed [--megabytes 1000]
"""

import argparse
import json
import random
import shutil
import subprocess
import time

from tests.support import driver
from tests.support.machine import Machine, open_folder

SAMPLE_BYTES = 10_000_000
SAMPLES = {
    "loss lines": lambda: "".join(f"step {i} | loss {2 / (i + 1):.5f} | lr 3e-4\n" for i in range(400_000)).encode(),
    "binary": lambda: random.Random(1).randbytes(SAMPLE_BYTES),
    "one line": lambda: b"x" * SAMPLE_BYTES,
}


def measure(machine, pipeline, megabytes):
    began = time.monotonic()
    machine.call("bash", "-c", pipeline, stdout=subprocess.DEVNULL)
    return megabytes / (time.monotonic() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes
    folder = open_folder()
    server = Machine(driver.build(folder), None, gpus=1)
    source = f"cat{' sample' * (size * 1_000_000 // SAMPLE_BYTES)}"
    try:
        for name, sample in SAMPLES.items():
            (server.work / "sample").write_bytes(sample()[:SAMPLE_BYTES])
            peer = measure(server, f"{source} | cat | cat", size)
            ours = measure(server, f"gpulock run -c '{source}; grep VmHWM /proc/$PPID/status >peak' | cat", size)
            peak_mib = int((server.work / "peak").read_text().split()[1]) / 1024
            result = {"output": name, "mb_per_s": round(ours), "times_cat": round(ours / peer, 2)}
            print(json.dumps(result | {"keeper_peak_mib": round(peak_mib, 1)}), flush=True)
    finally:
        server.close()
        shutil.rmtree(folder)
