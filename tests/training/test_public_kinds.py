"""Kinds of output that other people's logs showed."""

import pytest

from tests.training import corpus

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
OOM = f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
BANNER = "Starting training from iteration 0\n"
THREE_STEPS = "iter 19 loss 2.5\niter 39 loss 2.4\niter 59 loss 2.3\n"
FAREWELLS = (
    "tracker.py:216: UserWarning: There appear to be 6 leaked semaphore objects\n  warnings.warn(\n",
    f"Exception ignored in: <function Pool.__del__>\n{TRACEBACK}AttributeError: gone\n",
)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        *((f"{THREE_STEPS}{TRACEBACK}OSError: disk full\n{farewell}", "crash") for farewell in FAREWELLS),
        *((THREE_STEPS + farewell, "healthy") for farewell in FAREWELLS),
        (BANNER + OOM + BANNER + THREE_STEPS, "healthy"),
        ("iter 500 loss 2\n" + OOM + THREE_STEPS, "healthy"),
        (BANNER + OOM + BANNER + TRACEBACK + "KeyError: 'x'\n", "crash"),
        (BANNER + BANNER + OOM + THREE_STEPS, "oom"),  # two ranks, whose buffered steps came last
    ],
)
def test_the_verdict_is_the_last_runs(text, verdict):
    assert corpus.watched(text.encode()).progress().verdict == verdict


@pytest.mark.parametrize(
    ("line", "loss"),
    [
        ("Epoch[{}] Time cost=81.5", None),
        ("step:{} - actor/entropy_loss:0.9 - actor/pg_loss:np.float32(0.25) - critic/vf_loss:3.0", 0.25),
        ("step {} obj loss = 0.2, total loss = 0.9, box loss = 0.2", 0.9),
        ("total loss = 0.9\n  pos loss = 0.2\n  grip loss = 0.3", 0.9),
        ("Epoch {0} loss: 0.5\nEpoch {0} evaluated with loss: 0.7", 0.5),
        ("Batch {}/90 | Gen/Dis Loss: 2.78/0.44", None),
        (':::MLLOG {{"key": "train_loss", "value": 0.125}}', 0.125),
    ],
)
def test_the_loss_is_the_trainings(line, loss):
    log = "".join(line.format(step) + "\n" for step in range(1, 9))
    assert corpus.watched(log.encode()).progress().loss == loss
