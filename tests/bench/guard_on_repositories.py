"""Scores the guard on labelled lines from other people's repositories. The lines are classified and never run.

python -m tests.bench.guard_on_repositories LINES.jsonl CHECKOUTS [--words-only]

Each row holds `cmd`, `gpu`, `repo` and `cwd`, and is judged in the folder CHECKOUTS/repo/cwd.
"""

import argparse
import gc
import json
import time
from pathlib import Path

from gputop_lock.guard.classify import classify
from gputop_lock.guard.project import Project


def judge(row, checkouts, reads_files):
    folder = checkouts / row["repo"] / row["cwd"]
    if not folder.is_dir():
        raise SystemExit(f"{folder} is missing")
    gc.collect()  # or one line would pay, out of its time limit, for the garbage of all before it
    began = time.monotonic()
    with Project(str(folder)) as project:
        verdict = classify(row["cmd"], project=project if reads_files else None)
    return verdict, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("--words-only", action="store_true", help="read no file, for comparison")
    args = parser.parse_args()
    gc.set_threshold(60_000)  # as in gpulock
    rows = [json.loads(line) for line in args.lines.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    pairs, slowest = [], 0.0
    for row in rows:
        verdict, seconds = judge(row, args.checkouts, not args.words_only)
        pairs.append((row["gpu"], verdict.gpu))
        slowest = max(slowest, seconds)
        if verdict.gpu != row["gpu"]:
            print(f"  {'missed' if row['gpu'] else 'flagged'}: {row['repo']}: {row['cmd'][:90]} ({verdict.why})")
    hits, false_alarms, misses = map(pairs.count, [(True, True), (False, True), (True, False)])
    print(
        f"{len(rows)} lines from {len({row['repo'] for row in rows})} repositories, {hits + misses} of them GPU jobs:"
        f" precision {hits / max(1, hits + false_alarms):.3f}, recall {hits / max(1, hits + misses):.3f};"
        f" the slowest took {1000 * slowest:.0f} ms"
    )


if __name__ == "__main__":
    main()
