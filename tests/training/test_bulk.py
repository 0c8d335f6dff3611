"""Stretches of like lines are taken in bulk, to the same result as a parse of every line."""

import math
import random
import re

import pytest

from gputop_lock.autopilot.training import watcher as watcher_module
from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.training import corpus, curves, long_logs

OOM = b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
INTERRUPTIONS = (
    OOM,
    b'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nKeyError: 3\n',
    b"step 3 loss nan\n",
    b"saving a checkpoint\n",
    b"Starting training, max_steps=900\n",
    b"Epoch 2/7\n",
    b"epoch  step  loss\n",
    b"val step 4/9 val_loss 0.5\n",
    b"eta: 0:10:00\n",
)
# In each of these, a digit decides what the line means.
TRAPS = (
    "step {n} loss{d} {v}\n",
    "step {n} l{d}: {v}\n",
    "time per step {d}.0{d} iter {n} loss {v}\n",
    "{n}/400 loss {v}\n",
    "{d}/5 {n}/900 loss {v}\n",
    "step {n} epoch 1.{d}{d} loss {v}\n",
    "step {d} loss {v}\n",
    "step {n} loss {v}e+30{d}\n",
    "iteration {n} | number of nan iterations: {d}\n",
    "step {n} loss {v} nan loss detected: {d}\n",
    "loss {v} max_steps={d}\n",
    "{n} {n} {v}\n",
    "Epoch {d}: step {n} loss {v}\n",
    "step {n} loss {v}\nstep {n} loss {v}\nstep {n} aux_loss {v}\n",
    "iter = {n}\n\tloss = {v}\n",
    "batch {n}\nstep {d}\nloss {v}\n",
    "step {n} grad_norm {v}\nvalidation step {d}\n",
    "steps: {d}\nloss {v}\n",
    "epoch={d}\ntrain loss={v}\n",
    "step {n} loss 0.0 grad_norm nan\n",
    "step {n} loss {v} grad_norm nan\n",
)


def losses(rng, count):
    values = rng.choice([*curves.HEALTHY.values(), *curves.DIVERGING.values()])(rng, count)
    if rng.random() < 0.4:
        start, length = rng.randrange(len(values)), rng.choice([1, 1, 30, count])
        values[start : start + length] = [rng.choice([math.nan, math.inf, 400.0])] * len(values[start : start + length])
    return values


def some_lines(rng):
    values, kind = losses(rng, rng.choice([60, 300, 500])), rng.random()
    if kind < 0.35:
        return long_logs.lines_of(rng.choice(list(long_logs.LINES)), values)
    if kind < 0.65:
        trap, rate = rng.choice(TRAPS), rng.choice([0.01, 0.5])
        digits = (rng.randrange(10) if rng.random() < rate else usual for usual in [rng.randrange(3)] * len(values))
        rows = enumerate(zip(digits, values, strict=True))
        return [trap.format(n=step, d=digit, v=f"{value:.4f}").encode() for step, (digit, value) in rows]
    form = rng.choice(list(corpus.FORMATS.values()))
    fields = ({"n": at, "e": 1 + at // 200, "v": f"{value:.4f}", "w": value / 2} for at, value in enumerate(values, 1))
    lines = [re.sub("<([nevw])>", lambda name, each=each: str(each[name[1]]), form["line"]) for each in fields]
    return [line.encode() for line in (form.get("head", ""), *lines)]


def some_log(rng):
    lines = some_lines(rng)
    if rng.random() < 0.3:
        lines = [left + right for left, right in zip(lines, some_lines(rng), strict=False)]
    if rng.random() < 0.3:
        lines += rng.choice([lines, some_lines(rng)])
    for _ in range(rng.choice([0, 1, 4])):
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(INTERRUPTIONS))
    return b"".join(lines)


def assert_agreement(log, size):
    bulk, plain = LogWatcher(), LogWatcher(bulk=False)
    for at in range(0, len(log), size):
        bulk.feed(log[at : at + size])
        plain.feed(log[at : at + size])
        assert long_logs.all_of(bulk) == long_logs.all_of(plain)
    bulk.finish()
    plain.finish()
    assert long_logs.all_of(bulk) == long_logs.all_of(plain)


@pytest.mark.parametrize("seed", range(120))
def test_any_log_reads_the_same(seed):
    rng = random.Random(seed)
    assert_agreement(some_log(rng), rng.choice([4000, 10_000, 1 << 20]))


@pytest.mark.parametrize("name", long_logs.LINES)
def test_most_lines_of_a_long_log_are_not_parsed(name, monkeypatch):
    parsed, read_fields = [], watcher_module.read_fields
    monkeypatch.setattr(watcher_module, "read_fields", lambda line: parsed.append(line) or read_fields(line))
    lines = long_logs.lines_of(name, long_logs.noisy(random.Random(0), 20_000))
    watcher = LogWatcher()
    for start in range(0, len(lines), 5000):
        parsed.clear()
        watcher.feed(b"".join(lines[start : start + 5000]))
    assert 0 < len(parsed) < 1500


@pytest.mark.parametrize(
    ("line", "verdict"), [(b"step 2500 loss nan\n", "nan"), (OOM, "oom"), (b"step 2500 loss 9000.0\n", "healthy")]
)
def test_one_odd_line_in_a_long_stretch_is_seen(line, verdict):
    lines = long_logs.lines_of("plain", [1.0] * 5000)
    assert corpus.watched(b"".join([*lines[:2499], line, *lines[2500:2503]])).progress().verdict == verdict
    whole = corpus.watched(b"".join([*lines[:2499], line, *lines[2500:]])).progress()
    assert (whole.verdict, max(whole.curve) > 100) == ("healthy", b"9000" in line)
