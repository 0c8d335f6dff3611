import math

import pytest

from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.model import Finding, Progress
from tests.training.corpus import GOOD_START, after_training, labelled, watched

OOM = b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


def steps(values, first=61, unit="step"):
    return "".join(f"{unit} {step} loss {value}\n" for step, value in enumerate(values, first)).encode()


def fed(*chunks, loss_pattern=""):
    watcher = LogWatcher(loss_pattern)
    for chunk in chunks:
        watcher.feed(chunk)
    return watcher


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("nanogpt_nan.log", Finding("nan", "loss is NaN at step 1360")),
        ("plain_tensor_inf.log", Finding("nan", "loss is infinite at step 168")),
        ("nan_anomaly_logsoftmax.log", Finding("nan", "loss is NaN at step 1120, in LogSoftmaxBackward0")),
        ("oom_torch_midrun.log", Finding("oom", "out of memory: tried to allocate 4.23 GiB")),
        ("crash_illegal_access.log", Finding("crash", "CUDA error: an illegal memory access was encountered")),
        ("crash_nccl_allreduce.log", Finding("crash", "NCCL time-out: a collective operation never finished")),
        ("plain_workerkill_pipe.log", Finding("crash", "a DataLoader worker was killed")),
        ("nanogpt_diverging.log", Finding("diverging", "loss is diverging, up from 1.35")),
    ],
)
def test_a_finding_is_live_and_says_what_happened(name, finding):
    assert fed(labelled()[name][1]).progress().findings == (finding,)


def test_a_nan_on_the_first_step_counts():
    assert fed(b"step 1 loss nan\n").progress() == Progress(1, findings=(Finding("nan", "loss is NaN at step 1"),))


def test_a_layer_is_named():
    watcher = fed(GOOD_START, steps(["nan"]), b"NaN detected in layer encoder.layers.3.attn\n")
    assert watcher.progress().findings == (Finding("nan", "loss is NaN at step 61, in encoder.layers.3.attn"),)


def test_the_placeholder_of_a_bar_is_no_nan():
    assert fed(b"\rEpoch 0:   0%|  | 0/9 [00:00<?, ?it/s, loss=nan, v_num=0]\r").progress().verdict == "healthy"


def test_skipped_batches_count_only_when_they_go_on():
    watcher = fed(GOOD_START, steps(["nan, skipping"] * 19))
    assert watcher.progress().verdict == "healthy"
    watcher.feed(steps(["nan, skipping"], 80))
    assert watcher.progress().verdict == "nan"


@pytest.mark.parametrize("line", ["step {} loss 1.5 grad_norm nan\n", "iteration {} | grad norm: nan\n"])
def test_nan_gradients_count_only_past_a_loss_scalers_warm_up(line):
    lines = [line.format(step).encode() for step in range(1, 41)]
    assert fed(*lines[:32]).progress().verdict == "healthy"
    assert fed(*lines).progress().findings == (Finding("nan", "gradients are NaN at step 40"),)


@pytest.mark.parametrize("trouble", [OOM, b"step 60 loss nan\n", b"RuntimeError: CUDA error: unknown error\n"])
def test_a_failure_clears_when_training_goes_on(trouble):
    watcher = fed(GOOD_START, trouble, steps([0.9]))
    assert watcher.progress().verdict != "healthy"
    watcher.feed(steps([0.8] * 6, 62))
    assert watcher.progress().verdict == "healthy"


def test_a_bar_that_is_drawn_again_clears_nothing():
    frames = b"".join(b"\r 50%%|# | 5/10 [00:%02d<00:09, 1.0it/s, loss=0.5]" % second for second in range(30))
    assert watched(frames + b"\n" + OOM + frames).progress().verdict == "oom"


def test_steps_that_were_waiting_in_the_other_pipe_clear_nothing():
    watcher = LogWatcher()
    watcher.feed(OOM, 1)
    watcher.feed(GOOD_START, 0)
    assert watcher.progress().verdict == "oom"
    watcher.settle()
    watcher.feed(steps([0.8] * 6), 0)
    assert watcher.progress().verdict == "healthy"


def test_divergence_clears_when_the_loss_comes_back():
    watcher = fed(GOOD_START, steps(1.1**power for power in range(40)))
    assert watcher.progress().verdict == "diverging"
    watcher.feed(steps([1.0] * 200, 101))
    assert watcher.progress().verdict == "healthy"


def test_a_blow_up_counts_once_it_has_lasted_two_dozen_steps():
    watcher = fed(GOOD_START, steps([50] * 12))
    assert watcher.progress().verdict == "healthy"
    watcher.feed(steps([50] * 12, 73))
    assert watcher.progress().verdict == "diverging"


@pytest.mark.parametrize(
    "line",
    [
        "Loss after mini-batch 7: 0.25",
        "Average loss at step  7 :  0.25",
        "Epoch 7: Training Loss is : 0.25",
        "step 7, loss on training batch is 0.25.",
        "step 7 loss on the test set: 9.5, loss on the training set: 0.25",
        "Epoch #7 Loss ... 0.25",
        "Round 7, Average loss 0.25",
        "Episode 7 loss: 0.25",
        "step 7 ce=0.25 ppl=1.3",
        "iter 7 | L_total 0.25",
    ],
)
def test_other_wordings_of_a_step_and_its_loss(line):
    assert fed(line.encode() + b"\n").progress() == Progress(7, 0.25, 0.25, (0.25,))


def test_a_dozen_epochs_can_diverge():
    values = [2.3, 1.5, 1.0, 0.8, 0.7, 0.72, 0.9, 1.2, 1.6, 2.2, 2.9, 3.8]
    assert fed(steps(values, 1, "epoch")).progress().verdict == "diverging"


def test_any_exception_is_a_crash_only_once_it_has_ended_the_output():
    log = after_training("Traceback (most recent call last):\nKeyError: 'x\x07'")
    assert fed(log).progress().verdict == "healthy"
    assert watched(log).progress().findings == (Finding("crash", "KeyError: 'x\ufffd'"),)
    assert watched(log + b"done\n").progress().verdict == "healthy"


def test_an_exception_on_stderr_that_training_outlived_is_no_crash():
    watcher = LogWatcher()
    watcher.feed(b"KeyError: 'x'\n", 1)
    watcher.feed(GOOD_START, 0)
    watcher.finish()
    assert watcher.progress().verdict == "healthy"


def test_a_loss_of_reinforcement_learning_may_grow():
    def table(update):
        rows = {"total_timesteps": 2048 * update, "loss": round(1.1**update, 2), "value_loss": 5}
        return "".join(f"|    {name:20} | {value:<10} |\n" for name, value in rows.items()).encode()

    progress = fed(*map(table, range(1, 61))).progress()
    assert (progress.step, progress.loss, progress.findings) == (122880, 304.48, ())


def test_the_total_is_found_behind_dozens_of_terms():
    terms = ", ".join(f"d{layer}.loss_cls: 0.1" for layer in range(40))
    assert fed(f"iter 5 {terms}, loss: 4.0\n".encode()).progress().loss == 4.0


@pytest.mark.parametrize(
    ("pattern", "step"), [(r"J=(\S+)", None), (r"^T(?P<step>\d+) J=(?P<loss>\S+)", 8), (r"T(?P<step>\d+) J=(\S+)", 8)]
)
def test_a_pattern_of_ones_own(pattern, step):
    watcher = fed(b"T7 J=0.5\nT8 J=2.5E-1,\nT9 J=oops\n", loss_pattern=pattern)
    assert watcher.progress() == Progress(step, 0.25, 0.5, (0.5, 0.25))
    watcher.feed(b"T10 J=NaN\n")
    assert watcher.progress().verdict == "nan"


def test_reports_outrank_the_output_and_get_the_same_checks():
    watcher = fed(GOOD_START)
    watcher.report(step=1, loss=7)
    watcher.report(step=2)
    assert watcher.progress() == Progress(2, 7.0, 7.0, (7.0,))
    for step in range(3, 60):
        watcher.report(step, 7 * 1.2**step)
    assert watcher.progress().verdict == "diverging"
    watcher.report(60, math.inf)
    assert watcher.progress().findings == (Finding("nan", "loss is infinite at step 60"),)


def test_the_curve_is_thinned_evenly():
    curve = fed(steps(range(1000, 0, -1), 1)).progress().curve
    assert curve[:-1] == pytest.approx([992.5 - 16 * at for at in range(62)])
