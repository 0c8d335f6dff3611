import gc
import math
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.autopilot.training.lines import MAX_LINE
from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.model import Progress
from tests.training import corpus

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
WORDS = [
    *b"loss|loss: |Loss=|val_|step |epoch |iter|nan|inf|1|42|0.5|-3e-2|1e999".split(b"|"),
    *b"/|,| |  |\t|\n|\n|\r|\r\n|\b|\xff|\xe2\x94".split(b"|"),
    *(b"\x1b[1m", b"\x1b", b"50%|", b"[00:01<00:02, 3it/s]", b"step  loss\n", b"grad_norm ", b"x" * MAX_LINE),
    *(b"RuntimeError: ", b"CUDA out of memory", b"CUDA error: ", b"step 3 loss 0.25\n", b"Killed"),
]
OUTPUTS = st.lists(st.sampled_from(WORDS) | st.binary(max_size=4), max_size=80).map(b"".join)


def in_chunks(log, rng, sizes, pauses=0.0):
    watcher, at = LogWatcher(), 0
    while at < len(log):
        size = rng.choice(sizes)
        watcher.feed(log[at : at + size])
        at += size
        if rng.random() < pauses:
            watcher.settle()
    watcher.finish()
    return watcher


@pytest.mark.parametrize("name", list(corpus.labelled())[::3])
def test_any_split_of_a_log_gives_the_same_result(name):
    log = corpus.labelled()[name][1]
    whole, split = corpus.watched(log), in_chunks(log, random.Random(name), [1, 2, 7, 60, 1000])
    assert (split.progress(), split.readings) == (whole.progress(), whole.readings)
    assert split.standing() == whole.standing()


@SEEDED
@given(OUTPUTS, st.integers(0, 1000))
def test_any_split_of_any_output_with_any_pauses_gives_the_same_sound_result(log, seed):
    progress = corpus.watched(log).progress()
    assert in_chunks(log, random.Random(seed), [1, 3, 10, 5000], pauses=0.3).progress() == progress
    assert all(map(math.isfinite, progress.curve))
    assert all(finding.message.isprintable() for finding in progress.findings)


@SEEDED
@given(st.lists(st.floats() | st.floats(0, 3), max_size=200))
def test_any_reported_values_leave_a_finite_curve(values):
    watcher = LogWatcher()
    for step, value in enumerate(values):
        watcher.report(step, value)
    progress, finite = watcher.progress(), list(filter(math.isfinite, values))
    assert progress.loss == (finite[-1] if finite else None)
    assert len(progress.curve) <= 120
    assert all(map(math.isfinite, progress.curve))


def test_each_stream_has_its_own_unfinished_line():
    watcher = LogWatcher()
    for stream, chunk in [(0, b"step 1 loss 0."), (1, b"9 files\n"), (0, b"5\n")]:
        watcher.feed(chunk, stream)
    assert watcher.progress().curve == (0.5,)


def test_a_pause_shows_a_bar_and_counts_it_once():
    watcher = LogWatcher()
    watcher.feed(b"\r 10%|#  | 1/10 [00:01<00:09, 1.0it/s, loss=0.75]")
    assert watcher.progress() == Progress()
    for act in (watcher.settle, watcher.settle, watcher.finish):
        act()
        assert (watcher.progress(), watcher.readings) == (Progress(1, 0.75, 0.75, (0.75,)), 1)


def test_a_pause_shows_the_nan_that_ends_a_frame():
    watcher = LogWatcher()
    watcher.feed(b"\r 9/50 - 60ms/step - loss: nan")
    watcher.settle()
    assert watcher.progress().verdict == "nan"


@pytest.mark.parametrize("line", [b"\rstep 7 loss: 1.25e-05 ", b"step 7 loss: nano-batch mode ", b"step 7 loss: info "])
def test_a_pause_takes_no_half_written_value(line):
    watcher = LogWatcher()
    for byte in line:
        watcher.feed(bytes([byte]))
        watcher.settle()
        assert watcher.progress().loss in (None, 1.25e-05)
        assert watcher.progress().verdict == "healthy"


def test_the_end_of_a_skimmed_flood_is_read():
    watcher = LogWatcher()
    for _ in range(100):
        watcher.skim(b"step 1 loss 5.0\n" * 1000)
    watcher.skim(b"step 2 loss 4.0\nRuntimeError: CUDA out of")
    assert watcher.readings == 0
    watcher.feed(b" memory.\n")
    assert (watcher.progress().loss, watcher.progress().verdict) == (4.0, "oom")


@pytest.mark.parametrize("padding", range(18))
def test_a_skim_neither_joins_lines_nor_reads_the_end_of_one(padding):
    watcher = LogWatcher()
    watcher.feed(b"step 1 loss 2.5\nstep 2 loss 1")
    watcher.skim(b"\n" + b"77 val_loss nan  \n" * 4000 + b"\n" * padding)
    watcher.finish()
    assert watcher.progress() == Progress(1, 2.5, 2.5, (2.5,))


def test_a_small_skim_loses_nothing():
    watcher = LogWatcher()
    watcher.feed(corpus.GOOD_START[:100])
    watcher.skim(corpus.GOOD_START[100:])
    watcher.settle()
    assert watcher.progress() == corpus.watched(corpus.GOOD_START).progress()


@pytest.mark.parametrize(
    ("chunk", "count"),
    [
        (lambda at: b"loss 1" * 10000, 500),
        (lambda at: random.Random(at).randbytes(60000), 100),
        (lambda at: b"step %d loss %f\n" % (at, 1 / (at + 1)), 6000),
        (lambda at: b"step %d loss_%d 0.5\n" % (at, at), 6000),
    ],
    ids=["one line", "binary", "steps", "ever new names"],
)
def test_memory_stays_constant(chunk, count):
    watcher = corpus.watched(corpus.GOOD_START)
    tracemalloc.start()
    try:
        held = []
        for half in range(2):
            for at in range(half * count // 2, (half + 1) * count // 2):
                watcher.feed(chunk(at))
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 40_000
