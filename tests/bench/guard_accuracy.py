"""Scores the guard on labelled shell lines, which are classified and never run.

python tests/bench/guard_accuracy.py [FILE.jsonl ...]
"""

import json
import sys
from pathlib import Path

from gputop_lock.guard.classify import classify


def score(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    hits = flagged = wanted = details = 0
    for row in rows:
        verdict = classify(row["command"])
        flagged += verdict.gpu
        wanted += row["gpu"]
        hits += verdict.gpu and row["gpu"]
        stated = (row["need_mib"], [str(device) for device in row["devices"] or ()])
        details_right = (verdict.need_mib, list(verdict.devices)) == stated
        details += details_right
        if verdict.gpu != row["gpu"] or not details_right:
            print(f"  wrong: {row['command']!r} -> {verdict.gpu}, {verdict.why}, {verdict.need_mib}, {verdict.devices}")
    print(
        f"{path.name}: {len(rows)} lines, precision {hits / flagged:.3f}, recall {hits / wanted:.3f},"
        f" need and devices right on {details}"
    )


if __name__ == "__main__":
    for each in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(Path(__file__).parents[1].glob("guard/*.jsonl")):
        score(each)
