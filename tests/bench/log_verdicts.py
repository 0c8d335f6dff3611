"""Scores the log reader and measures its speed.

    python -m tests.bench.log_verdicts           # the tests' own logs, made-up curves, and speed
    python -m tests.bench.log_verdicts FOLDER    # other people's logs, and a truth.jsonl

A line of truth.jsonl has `file`, `verdict` and `last_loss`; `verdict_also` and `last_loss_also` list other right
answers. Its `finish`, if any, is `eta`, `total` or `config` where the log holds a total, and `epoch` or `none` where it
does not. A false alarm "on the way" is one after any line of a log that ends healthy, even if the run did recover.
"""

import argparse
import json
import math
import random
import time
import zlib
from collections import defaultdict
from pathlib import Path

from gputop_lock.autopilot.training.trend import Trend
from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.training import corpus, curves

CHUNK = 65536
SEEDS = range(10_000, 11_000)  # none that the tests use, or that the rules were tuned on


def score(title, logs):
    right = exact = alarms = healthy = 0
    for name, (truth, log) in logs.items():
        got = corpus.outcome(corpus.watched(log))
        wrong = {key: (value, truth[key]) for key, value in got.items() if key in truth and value != truth[key]}
        right += "expect" not in wrong
        exact += not wrong
        if truth["expect"] == "healthy":
            healthy += 1
            if raised := corpus.verdicts_on_the_way(log) - {"healthy"}:
                alarms += 1
                wrong["on the way"] = raised
        if wrong:
            print(f"  {name}: (got, wanted) {wrong}")
    print(f"{title}: {right}/{len(logs)} verdicts, {exact} with exact figures, {alarms}/{healthy} false alarms")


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


def score_public(folder):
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


def score_curves():
    print(f"Made-up curves of each shape: the share of {len(SEEDS)} that ever raises `diverging`")
    print(f"{'200 steps':>56}{'40 epochs':>11}")
    for expect, shapes in (("healthy", curves.HEALTHY | curves.SMOOTHED), ("diverging", curves.DIVERGING)):
        for name, shape in shapes.items():
            shares = [
                sum(curves.ever_diverges(Trend(), shape(random.Random(seed), count), sparse) for seed in SEEDS)
                / len(SEEDS)
                for count, sparse in ((200, False), (40, True))
            ]
            print(f"  {expect:10}{name:33}" + "".join(f"{share:11.1%}" for share in shares))


def rate(consume, data):
    """MB/s of processor time, the best of three."""
    chunks = [data[at : at + CHUNK] for at in range(0, len(data), CHUNK)]
    spent = []
    for _ in range(3):
        started = time.process_time()
        for chunk in chunks:
            consume(chunk)
        spent.append(time.process_time() - started)
    return len(data) / 1e6 / min(spent)


def measure(logs):
    rng, size = random.Random(0), 16 << 20
    words = "the of compiled request served in object from cache file bytes sent to worker INFO ready ok".split()  # noqa: SIM905
    outputs = {
        "yes": b"y\n" * (size // 2),
        "numbers": b"".join(b"%d %f\n" % (at, rng.random()) for at in range(size // 16)),
        "prose": b"".join(" ".join(rng.choices(words, k=14)).encode() + b"\n" for _ in range(size // 80)),
        "binary": rng.randbytes(size),
        "one line": b"x" * size,
        "training logs": b"\n".join(log for _, log in logs.values()),
    }
    print(f"{'MB/s':16}{'feed':>8}{'skim':>8}{'crc32':>8}")
    for name, data in outputs.items():
        rates = (rate(consume, data) for consume in (LogWatcher().feed, LogWatcher().skim, zlib.crc32))
        print(f"  {name:14}" + "".join(f"{each:8.0f}" for each in rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    if folder := parser.parse_args().folder:
        score_public(folder)
        return
    logs = corpus.labelled()
    score("Labelled logs", logs)
    cases = [(name, scenario) for name in corpus.FORMATS for scenario in corpus.SCENARIOS]
    score("Other formats", {case: corpus.imitated(*case) for case in cases})
    score("Other messages", {text: ({"expect": kind}, corpus.after_training(text)) for kind, text in corpus.MESSAGES})
    score_curves()
    measure(logs)


if __name__ == "__main__":
    main()
