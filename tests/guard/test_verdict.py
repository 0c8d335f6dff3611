import gc
import json
import time
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.guard import tables
from gputop_lock.guard.classify import classify, classify_parsed, has_telling_word
from gputop_lock.guard.rewrite import Setting, rewrite

SETS = {
    path.stem: list(map(json.loads, path.read_text().splitlines())) for path in Path(__file__).parent.glob("*.jsonl")
}


@pytest.mark.parametrize(
    ("name", "floor"), [("commands", 1.0), ("common_commands", 0.98), ("rare_commands", 0.95), ("blind_commands", 0.99)]
)
def test_precision_and_recall(name, floor):
    pairs = [(row["gpu"], classify(row["command"]).gpu) for row in SETS[name]]
    hits = pairs.count((True, True))
    assert hits / (hits + pairs.count((False, True))) >= floor
    assert hits / (hits + pairs.count((True, False))) >= floor


@pytest.mark.parametrize("name", SETS)
def test_needs_and_devices(name):
    for row in SETS[name]:
        verdict = classify(row["command"])
        found = (verdict.need_mib, [int(device) if device.isdigit() else device for device in verdict.devices] or None)
        assert found == (row["need_mib"], row["devices"]), row["command"]


def test_the_word_test_hides_no_job():
    lines = [row["command"] for rows in SETS.values() for row in rows]
    lines += [f"{name} x" for name in tables.GPU_PROGRAMS]
    lines += [f"{name} {verb}" for name, verbs in tables.GPU_VERBS.items() for verb in verbs]
    lines += [f"python -m {name}" for name in tables.GPU_PACKAGES]
    lines += [f"python {word}.py" for word in tables.JOB_WORDS | tables.GPU_WORDS]
    listed = (
        tables.GPU_ONLY_OPTIONS,
        tables.GPU_SWITCHES,
        tables.GPU_LAYER_OPTIONS,
        tables.ID_OPTIONS,
        tables.COUNT_OPTIONS,
    )
    keys = frozenset().union(*listed, tables.PARALLEL_OPTIONS, tables.MODEL_OPTIONS)
    lines += [f"python eval.py --{key.replace('_', '-')} 2" for key in keys]
    lines += ['tor"ch"run x', "tor\\\nchrun x", "python fine_tune.py"]
    assert [line for line in lines if not has_telling_word(line) and classify_parsed(line, (), (), "/lock").gpu] == []


@pytest.mark.parametrize("line", ["ls -la", "git status", "pytest -q tests", "npm run lint", "python manage.py check"])
def test_everyday_lines_need_no_parser(line):
    assert not has_telling_word(line)


@pytest.mark.parametrize(
    ("line", "gpu", "need"),
    [
        ("./x # gpu", True, None),
        ("./x #GPU: 1.5 GiB\r\n", True, 1536),
        ("./x # gpu - needs the big card", True, None),
        ("./x # gpu 99999999999999g", True, None),
        ("./x # gpu 0 is busy", False, None),
        ("./x # gpu memory is full", False, None),
        ("./x '# gpu'", False, None),
        ("# gpu\n./x", False, None),
        ("./x # gpu 2g\necho done", True, 2048),
        ("./x <<EOF # gpu 2g\ndata\nEOF", True, 2048),
        ("python train.py # nogpu\necho done", False, None),
        ("python train.py # nogpu\ntorchrun main.py", True, None),
        ("python train.py\ntorchrun main.py # nogpu", False, None),
    ],
)
def test_markers(line, gpu, need):
    verdict = classify(line)
    assert (verdict.gpu, verdict.need_mib) == (gpu, need)


def test_patterns_yield_to_markers_and_invalid_ones_are_ignored():
    extra, skip = ["(", r"\brender\b"], ["[", "--smoke"]
    assert classify("./render scene", extra, skip).gpu
    assert not classify("./paint scene", extra, skip).gpu
    assert not classify("./render --smoke", extra, skip).gpu
    assert not classify("python train.py --smoke", extra, skip).gpu
    assert classify("python train.py --smoke # gpu", extra, skip).gpu
    assert not classify("./render # nogpu", extra, skip).gpu
    assert not classify("gpulock run -- ./render", extra, skip).gpu


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("flock /srv/locks/lock python train.py", False),
        ('flock -w 5 "$GPULOCK_DIR/lock" -c "python train.py"', False),
        ("( flock 9; python train.py ) 9>/srv/locks/lock", False),
        ("flock /srv/other/lock python train.py", True),
        ("flock /srv/locks/notes python train.py", True),
        ("flock /srv/other/lock python /srv/locks/train.py", True),
        ('exec 9>"${GPULOCK_DIR}/lock"; flock 9; python train.py', False),
        ("exec 9>/srv/locks/lock; flock 9; flock -u 9; python train.py", True),
        ("( flock 9; true ) 9>/srv/locks/lock; python train.py", True),
        ("gpulock run -- ./a && ./b # gpu", True),
        ("./a && gpulock run -- ./b # gpu", False),
        ("gpulock status && python train.py", True),
        ("gpulock run -- true && python train.py", True),
    ],
)
def test_what_is_under_the_lock_already(line, gpu):
    assert classify(line, lock_folder="/srv/locks").gpu is gpu


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("CUDA_VISIBLE_DEVICES=; python train.py", True),
        ("CUDA_VISIBLE_DEVICES=; export CUDA_VISIBLE_DEVICES; python train.py", False),
        ("if a; then export CUDA_VISIBLE_DEVICES=; fi; python train.py", True),
        ("if a; then export CUDA_VISIBLE_DEVICES=; python train.py; fi", False),
        ("if a; then export CUDA_VISIBLE_DEVICES=; else python train.py; fi", True),
        ('[ "$CPU" ] && export CUDA_VISIBLE_DEVICES=-1; python train.py', True),
        ("cd a && export CUDA_VISIBLE_DEVICES=-1 && python train.py", False),
        ("CUDA_VISIBLE_DEVICES= sudo python train.py", True),
        ("CUDA_VISIBLE_DEVICES= sudo -E python train.py", False),
        ("S=train.py; python $S", True),
        ("device=cpu; python train.py --device $device", False),
        ("device=cpu; read device; python train.py --device $device", True),
        ("for d in cpu cuda; do python a.py --device $d; done", True),
        ("for f in train.py infer.py; do wc -l $f; done", False),
        ('retry() { "$@" || "$@"; }; retry python train.py', True),
        ('say() { echo "$@"; }; say python train.py', False),
        ("find . -exec echo {} \\; -exec python train.py {} \\;", True),
        ("python train.py --version 2", True),
        ("python train.py data.device=cpu", True),
        ("python a.py --gpu 0 --backend gloo", True),
        ("bash setup_and_train.sh", True),
        ("python train_from_jsonl.py", True),
        ("python download_and_split_train.py", False),
    ],
)
def test_only_what_is_certain_clears_a_job(line, gpu):
    assert classify(line).gpu is gpu


def test_the_reason_shows_no_secret_and_no_control_character():
    why = classify("pytest 'gpu\x1b[2J --token=hunter2'").why
    assert "pytest" in why
    assert "hunter2" not in why
    assert "\x1b" not in why


HUGE = {
    "one word": "echo " + "a" * 10**6,
    "commands": "true; " * 200_000 + "true",
    "arguments": "ls " + "a " * 500_000,
    "heredoc": "cat <<E\n" + "a $b " * 200_000 + "\nE",
    "pipeline": "a|" * 500_000 + "a",
    "nesting": "$(" * 100_000 + "a" + ")" * 100_000,
    "variables": "A='" + "a " * 400 + "'; " + ("x " + "$A " * 190 + "; ") * 2000,
    "wrappers": "nice " * 5000 + "true",
}


@pytest.mark.parametrize("shape", HUGE)
def test_a_job_beside_a_huge_command_is_found(shape):
    gc.disable()  # one collection of the test runner's heap can use up the guard's CPU budget
    try:
        assert classify("torchrun main.py\n" + HUGE[shape]).gpu
    finally:
        gc.enable()


@pytest.mark.parametrize("line", ["torchrun main.py\n{}a", "{}a\ntorchrun main.py"])
def test_a_slow_machine_still_reads_the_ends_of_a_line_of_many_commands(line, monkeypatch):
    monkeypatch.setattr(time, "thread_time", count(step=0.0002).__next__)
    classified = classify(line.format("a|" * 5000))
    assert (classified.gpu, classified.complete) == (True, False)


PIECES = [*"'\"`$(){};&|\n\\#<>= é\ud800\0", "<<E\n", "\nE\n", "python train.py", "bash -c ", "tmux new ", "eval "]
PIECES += ["f() { ", "f ", "$@", "A=", "$A", "for A in ", "do ", "tmux send ", "\\; ", "flock 9"]
PIECES += ["sudo ", "docker run --gpus ", "--device cuda:", "CUDA_VISIBLE_DEVICES=", "time ", "# gpu", "²", "0", "-m "]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gets_an_answer(line):
    verdict = classify(line)
    assert verdict.why.isprintable()
    if verdict.gpu and (wrapped := rewrite(line, verdict, Setting(["gpulock", "run"]))):
        assert "gpulock run" in wrapped.line
