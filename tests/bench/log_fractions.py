"""Scores the fraction that `analyze` finds in other people's logs, and their verdicts and last losses.

    python -m tests.bench.log_fractions FOLDER    # of logs and a truth.jsonl

A label's `finish` is `eta`, `total` or `config` where the log holds a total, and `epoch` or `none` where it does not.
Without `finish`, the fraction is not scored. A false alarm is one in the verdict, or after any line on the way to it.
"""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path

from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.training import corpus


def is_among(value, truth, key):
    return any(
        value == wanted
        or (isinstance(value, float) and wanted is not None and math.isclose(value, wanted, rel_tol=1e-4))
        for wanted in (truth[key], *truth.get(f"{key}_also", ()))
    )


def verdicts_by_line(log):
    watcher, seen = LogWatcher(), set()
    for line in log.splitlines(keepends=True):
        watcher.feed(line)
        seen.add(watcher.progress().verdict)
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    scores = defaultdict(list)
    for truth in map(json.loads, (folder / "truth.jsonl").read_text().splitlines()):
        log = (folder / truth["file"]).read_bytes()
        watcher = corpus.watched(log)
        progress, found = watcher.progress(), watcher.standing().fraction is not None
        results = {
            "verdict right": is_among(progress.verdict, truth, "verdict"),
            "last loss right": is_among(progress.loss, truth, "last_loss"),
        }
        if truth["last_loss"] is not None:
            results["last loss right, where there is one"] = results["last loss right"]
        if truth["verdict"] == "healthy":
            results["no false alarm"] = progress.verdict == "healthy"
            results["no false alarm on the way"] = verdicts_by_line(log) <= {"healthy"}
        if truth.get("finish") in ("eta", "total", "config"):
            results["fraction found"] = found
        elif "finish" in truth:
            results["no fraction invented"] = not found
        for name, result in results.items():
            scores[name].append(result)
        if faults := [name for name, result in results.items() if not result]:
            got, wanted = (progress.verdict, progress.loss), (truth["verdict"], truth["last_loss"])
            print(f"{truth['file']}: {got}, labelled {wanted}; fails: {'; '.join(faults)}")
    for name, results in scores.items():
        print(f"{name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
