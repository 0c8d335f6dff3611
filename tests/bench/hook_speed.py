"""Times the hook beside bare Python, in turns, on the simulated driver.

python -m tests.bench.hook_speed [LINES.jsonl CHECKOUTS]

The arguments are those of guard_on_repositories. With them, each of those lines is timed too.
"""

import compileall
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gputop_lock
from tests.guard.agent import payload
from tests.support import driver
from tests.support.machine import Machine

ROUNDS, ROUNDS_PER_PUBLIC_LINE = 21, 3
BARE_PYTHON, HOOK = (sys.executable, "-c", "pass"), ("gpulock", "hook")
LINES = (
    "ls",
    "git status && ls -la src",
    "npm test",
    "python cpu.py",
    "python gpu.py",
    "python fifo.py",
    "python huge.py",
)


def milliseconds(machine, command, stdin):
    began = time.monotonic()
    done = machine.call(*command, input=stdin)
    assert done.returncode == 0, done.stderr
    return 1000 * (time.monotonic() - began)


def medians(machine, line, folder, rounds):
    """The hook's time and bare Python's."""
    stdin = payload(line, cwd=str(folder))
    times = [[milliseconds(machine, each, stdin) for each in (HOOK, BARE_PYTHON)] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def write_files(folder):
    (folder / "cpu.py").write_text("import numpy\n" + "print(numpy.zeros(3))\n" * 200)
    (folder / "gpu.py").write_text("import torch\n" + "print(torch.zeros(3))\n" * 200 + "torch.zeros(3).cuda()\n")
    (folder / "huge.py").write_text("x = 1\n" * 10_000_000)
    os.mkfifo(folder / "fifo.py")


def time_public_lines(machine, lines, checkouts):
    rows = map(json.loads, lines.read_text(encoding="utf-8-sig").splitlines())
    pairs = [medians(machine, row["cmd"], checkouts / row["repo"] / row["cwd"], ROUNDS_PER_PUBLIC_LINE) for row in rows]
    hook = sorted(each for each, _ in pairs)
    print(
        f"{len(hook)} public lines: median {statistics.median(hook):.0f} ms, 95% within"
        f" {hook[len(hook) * 95 // 100]:.0f} ms, slowest {hook[-1]:.0f} ms;"
        f" bare Python {statistics.median(bare for _, bare in pairs):.0f} ms"
    )


def main():
    compileall.compile_dir(Path(gputop_lock.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(driver.build(Path(scratch, "driver")), None)
        try:
            assert machine.is_free()
            write_files(machine.work)
            for line in LINES:
                hook, bare = medians(machine, line, machine.work, ROUNDS)
                print(f"{line}: {hook:.0f} ms, bare Python {bare:.0f} ms, ratio {hook / bare:.2f}", flush=True)
            if sys.argv[1:]:
                time_public_lines(machine, *(Path(each).resolve() for each in sys.argv[1:3]))
        finally:
            machine.close()


if __name__ == "__main__":
    main()
