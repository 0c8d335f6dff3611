"""The logs that the tests and the benchmark read."""

import json
import random
import re
import tarfile
from functools import cache
from pathlib import Path

from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.support import tomllib
from tests.training import curves

HERE = Path(__file__).parent
FORMATS = tomllib.loads((HERE / "formats.toml").read_text())
MESSAGES = [
    (kind, text) for kind, texts in tomllib.loads((HERE / "messages.toml").read_text()).items() for text in texts
]
SCENARIOS = ("healthy", "diverging", "nan")
GOOD_START = "".join(f"step {step} loss {2 - step / 60:.4f}\n" for step in range(1, 61)).encode()


@cache
def labelled():
    """(truth, bytes) by file name."""
    with tarfile.open(HERE / "logs.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    truths = map(json.loads, files["truth.jsonl"].splitlines())
    return {truth["file"]: (truth, files[truth["file"]]) for truth in truths}


def imitated(name, scenario):
    """(truth, bytes) of a made-up run in one of FORMATS."""
    form, rng = FORMATS[name], random.Random(name)
    values = curves.growing(rng, 150, 1) if scenario == "diverging" else curves.falling(rng, 150)
    printed = ["nan" if scenario == "nan" and at >= 100 else f"{value:.4f}" for at, value in enumerate(values)]
    text = form.get("head", "")
    for step, value in enumerate(printed, 1):
        line = form["line"].replace("<v>", value).replace("<w>", f"{float(value) / 2:.4f}")
        if step % 10 == 5:
            line += form.get("aside", "").replace("<v>", f"{1.05**step:.4f}")
        text += line.replace("<n>", str(step)).replace("<e>", str(1 + step // 50))
    finite = [float(value) for value in printed if value != "nan"]
    last_step = len(values) if form.get("step", True) else None
    truth = {"expect": scenario, "first_loss": finite[0], "last_loss": finite[-1], "last_step": last_step}
    return truth, (text + form.get("tail", "")).encode()


def watched(log, loss_pattern=""):
    watcher = LogWatcher(loss_pattern)
    watcher.feed(log)
    watcher.finish()
    return watcher


def outcome(watcher):
    """In the keys of truth.jsonl."""
    progress = watcher.progress()
    return {
        "expect": watcher.progress().verdict,
        "first_loss": progress.first_loss,
        "last_loss": progress.loss,
        "last_step": progress.step,
    }


def verdicts_on_the_way(log):
    """Every verdict given while the log arrives, with a pause before each line's end."""
    watcher, seen = LogWatcher(), set()
    for piece in re.split(rb"(?=[\r\n])", log):
        watcher.feed(piece)
        watcher.settle()
        seen.add(watcher.progress().verdict)
    watcher.finish()
    return seen | {watcher.progress().verdict}


def after_training(text):
    return GOOD_START + text.encode() + b"\n"
