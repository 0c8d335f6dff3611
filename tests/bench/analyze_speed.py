"""How long `gpulock analyze` takes on a long log, beside a Python loop with one pattern in the same run.

python -m tests.bench.analyze_speed [--lines 500000] [--check] [FORMAT ...]
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.training import corpus, long_logs

PEER = r"""
import re, sys
pattern, last = re.compile(r"loss\W{1,4}([-+.\deE]+|nan)"), None
for line in open(sys.argv[1]):
    if found := pattern.search(line):
        last = float(found[1])
"""
# These miss the goal: each epoch's first and last lines are parsed in full, and the peer finds no loss in a table.
long_logs.LINES |= {
    "epochs of 10": lambda step, _, loss: f"Epoch {step // 10} step {step % 10} loss {loss:.4f}\n",
    "CSV": lambda step, _, loss: "step,loss,lr\n" * (step == 1) + f"{step},{loss},0.001\n",
}
CASES = {name: (name, "healthy") for name in long_logs.LINES} | {
    f"plain, {course}": ("plain", course) for course in long_logs.COURSES if course != "healthy"
}


def run(*arguments):
    """Seconds of processor time, and the output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=3, help="of which the best counts")
    parser.add_argument("--check", action="store_true", help="also compare with a parse of every line, which is slow")
    parser.add_argument("cases", nargs="*", metavar="FORMAT", default=CASES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        for case in args.cases:
            name, course = CASES[case]
            path.write_bytes(log := long_logs.written(name, long_logs.COURSES[course](random.Random(0), args.lines)))
            commands = ("-c", PEER, path), ("-m", "gputop_lock", "analyze", "--json", path)
            rounds = [[run(*command) for command in commands] for _ in range(args.runs)]
            (peer, _), (ours, said) = map(min, zip(*rounds, strict=True))
            result = {"log": case, "seconds": round(ours, 2), "times_peer": round(ours / peer, 1)}
            result["verdict"] = json.loads(said)["verdict"]
            if args.check:
                plain = LogWatcher(bulk=False)
                plain.feed(log)
                plain.finish()
                result["agrees"] = long_logs.all_of(plain) == long_logs.all_of(corpus.watched(log))
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
