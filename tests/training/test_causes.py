"""What a failed job's last output adds to its cause."""

import sys

import pytest

from gputop_lock.autopilot.training.watcher import LogWatcher
from tests.training.test_progress import STEPS, read


@pytest.mark.parametrize(
    "line",
    [
        "python3: can't open file '/home/ana/ptt.py': [Errno 2] No such file or directory",
        "python: No module named trian",
        "bash: line 1: pyhton: command not found",
        "sh: 1: pyhton: not found",
        "run.sh: line 3: ./train: Permission denied",
        "run.sh: line 9: LR: unbound variable",
        "run.sh: line 12: syntax error: unexpected end of file",
        "train.py: error: unrecognized arguments: --epoch 3",
        "train.py fit: error: the following arguments are required: data",
        "Error: No such option: --lr",
        "make: *** No rule to make target 'trian'.  Stop.",
    ],
)
def test_a_complaint_explains_a_failure_and_proves_none(line):
    watcher = read(f"usage: train.py\n{line}\nmake: *** [Makefile:2: train] Error 2\n\n")
    assert (watcher.complaint(), watcher.progress().verdict) == (line, "healthy")


@pytest.mark.parametrize("text", ["my notes\n", "test error: 0.31\n", "sh: 1: module: not found\nloading\n"])
def test_other_output_is_not_recorded(text):
    assert read(text).complaint() == ""


def test_a_complaint_that_training_outlived_is_no_cause():
    watcher = LogWatcher()
    watcher.feed(b"run.sh: line 2: module: command not found\n", 2)
    watcher.feed(STEPS.encode(), 1)
    watcher.finish()
    assert watcher.complaint() == ""


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("t.py: error: unrecognized arguments: --hf-token abc", "t.py: error: unrecognized arguments: --hf-token ***"),
        ("t.py: error: argument -k/--api-key: invalid int value: 'abc'", "t.py: error: argument -k/--api-key: ***"),
        ("Error: Invalid value for '--token': 'abc' is too short", "Error: Invalid value for '--token': ***"),
        ("/bin/bash: line 1: HF_TOKEN=abc: command not found", "bash: line 1: HF_TOKEN=*** command not found"),
        ("OSError: no answer from https://ana:abc@example.org", "OSError: no answer from https://ana:***@example.org"),
        ("KeyError: 'labels'", "KeyError: 'labels'"),
    ],
)
def test_a_cause_holds_no_secret(line, shown):
    watcher = read(f"{line}\n")
    assert [*(each.message for each in watcher.progress().findings), watcher.complaint()][0] == shown


def test_jobs_says_why_each_job_failed(one_gpu):
    one_gpu.gpulock("run", "--", sys.executable, "ptt.py")
    one_gpu.gpulock("wait", one_gpu.gpulock("run", "--detach", "-c", "pyhton t.py").stdout.strip())
    one_gpu.gpulock("run", "-c", "absent; true")
    listed = one_gpu.gpulock("jobs", "--json").stdout
    assert "exit status 2: python" in listed and "can't open file" in listed
    assert "exit status 127: bash: line 1: pyhton: command not found" in listed
    assert "absent: command" not in listed
