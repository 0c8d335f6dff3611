"""Scores the fraction that `analyze` finds in other people's logs, and their verdicts and last losses.

    python -m tests.bench.log_fractions FOLDER    # of logs and a truth.jsonl

A label's `finish` is `eta`, `total` or `config` where the log holds a total, and `epoch` or `none` where it does not.
"""

import argparse
import json
import math
from pathlib import Path

from tests.training import corpus


def is_among(value, truth, key):
    return any(
        value == wanted
        or (isinstance(value, float) and wanted is not None and math.isclose(value, wanted, rel_tol=1e-4))
        for wanted in (truth[key], *truth.get(f"{key}_also", ()))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    scores = {
        "fraction found": [],
        "fraction invented": [],
        "verdict right": [],
        "false alarm": [],
        "last loss right": [],
    }
    for truth in map(json.loads, (folder / "truth.jsonl").read_text().splitlines()):
        watcher = corpus.watched((folder / truth["file"]).read_bytes())
        progress, standing = watcher.progress(), watcher.standing()
        has_total, found = truth["finish"] in ("eta", "total", "config"), standing.fraction is not None
        scores["fraction found" if has_total else "fraction invented"].append(found)
        scores["verdict right"].append(is_among(progress.verdict, truth, "verdict"))
        scores["last loss right"].append(is_among(progress.loss, truth, "last_loss"))
        if truth["verdict"] == "healthy":
            scores["false alarm"].append(progress.verdict != "healthy")
        faults = ["fraction"] * (found != has_total)
        faults += [name for name in ("verdict", "last loss") if not scores[f"{name} right"][-1]]
        fraction, left = ("-" if each is None else f"{each:.5g}" for each in (standing.fraction, standing.seconds_left))
        label = f"{truth['finish']}, step {truth['last_step']}, total {truth['total_steps']}"
        print(f"{truth['file']:34}{fraction:>10}{left:>11}  {label:40}{'wrong: ' * bool(faults)}{', '.join(faults)}")
    for name, results in scores.items():
        print(f"{name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
