"""How much of a run is done, and how long its output says that the rest will take."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.autopilot.training.totals import command_totals, printed_totals
from gputop_lock.autopilot.training.watcher import LogWatcher


def bar(done, total, label="", after="", nested=False):
    """A frame of tqdm, at two seconds a step."""
    clock = "<".join(f"{steps // 30:02}:{steps % 30 * 2:02}" for steps in (done, total - done))
    frame = f"\r{label}{': ' * bool(label)}{100 * done // total:3}%|##   | {done}/{total} [{clock}, 2.00s/it{after}]"
    return f"\n{frame}\x1b[A" if nested else frame


def frames(last, total, label="", after="", nested=False):
    return "".join(bar(done, total, label, after, nested) for done in range(last + 1)) + "\n"


def lines(form, counts):
    return "".join(form.format(count) + "\n" for count in counts)


def lightning(epochs, last):
    """Of 50 steps each. Its bar is emptied under the old epoch's name."""
    text = frames(2, 2, "Sanity Checking DataLoader 0")
    for epoch in range(epochs):
        whole = epoch < epochs - 1
        text += frames(50 if whole else last, 50, f"Epoch {epoch}", ", v_num=0, train_loss=0.5")
        if whole:
            text += frames(9, 9, "Validation DataLoader 0", nested=True)
            text += bar(0, 50, f"Epoch {epoch}", ", v_num=0, train_loss=0.5, val_loss=0.6")
    return text


def rich_lightning(epoch, done):
    """A frame as it is outside a terminal, where only the part of the bar that is done is drawn."""
    drawn = "━" * (done // 10) + "╸" * (done % 10 >= 5)
    return f"Epoch {epoch}/9 {drawn}{' ' * bool(drawn)}{done}/400 0:00:01 • 0:00:15 26.18it/s loss: 5.980\n"


def keras(epoch, last, total=40, epochs=5):
    head = f"Epoch {epoch}/{epochs}\n" if epoch else ""
    return head + lines(f"{{}}/{total} ━━━━━━━━ 9s 300ms/step - loss: 0.5", range(1, last + 1))


def read(text, command=""):
    watcher = LogWatcher(command=command)
    watcher.feed(text.encode())
    watcher.finish()
    return watcher


STEPS = lines("iter {}: loss 2.5", range(0, 101, 10))
LOSS = ", loss=0.4"
PREPARING = frames(4, 4, "Loading checkpoint shards") + frames(30, 30, "Map") + frames(7, 7, "model.safetensors")
TRANSFORMERS = frames(30, 90) + "{'loss': 0.5, 'learning_rate': 1e-4, 'epoch': 1.0}\n"
BOTH = "train.py --epochs 10 --steps 40"
FRACTIONS = {
    "a count": (lines("step {}/9000 loss 0.5", (10, 450)), "", 0.05),
    "a count without a loss": (lines("Step {} of 1,000", (10, 250)), "", 0.25),
    "a bar": (frames(10, 40), "", 0.25),
    "a bar that is renamed": ("".join(bar(done, 40, "ab" * done) for done in range(11)), "", 0.25),
    "a Rich bar": ("Working... ━━━━━━━━━━  40% 0:00:12\n", "", 0.4),
    "a rounded count": ("Progress on: 1.5kit/6kit rate:2it/s remaining:37:30\n", "", 0.25),
    "a bar after chores": (PREPARING + frames(10, 40), "", 0.25),
    "a bar after a nameless one": (frames(99, 99) + frames(10, 40, after=LOSS), "", 0.25),
    "a bar under a bar": (
        bar(0, 4) + frames(8, 8, "", LOSS, True) + bar(1, 4) + frames(4, 8, "", LOSS, True),
        "",
        0.375,
    ),
    "transformers, validating": (TRANSFORMERS + frames(3, 5, nested=True), "train.py --epochs 3", 1 / 3),
    "transformers, before a loss": (frames(30, 90), "train.py --num_train_epochs 3", 1 / 3),
    "Lightning": (lightning(2, 25), "train.py trainer.max_epochs=4", 0.375),
    "Lightning, by steps": (lightning(2, 25), "train.py --max_steps=300", 0.25),
    "Lightning, resumed": (frames(25, 50, "Epoch 2", ", v_num=1"), "train.py --max_epochs 4", 0.625),
    "Lightning with Rich": ("Epoch 1/3 ━━━━━━━━━━ 25/50 0:00:01 • 0:00:02 28it/s v_num: 0\n", "", 0.375),
    "Lightning with Rich, resumed without a logger": (rich_lightning(2, 200), "", 0.25),
    "a Rich bar that has hardly begun": ("Working... ━╸  4% 0:00:12\n", "", 0.04),
    "an epoch's steps in the command": (frames(30, 40, "Epoch 1/10", LOSS), BOTH, 0.075),
    "an epoch's steps, under a bare epoch": (frames(30, 40, "Epoch 1", LOSS), BOTH, 0.075),
    "an epoch's steps in a header": ("epochs=10, num_steps=40\nepoch 1 step 30/40 loss 1\n", "", 0.075),
    "an epoch's steps, or the run's": (lines("step {}/40 loss 1", (10, 30)), BOTH, None),
    "steps that outlast an epoch": ("epoch 1 step 4 loss 1\nepoch 2 step 30 loss 1\n", BOTH, 0.75),
    "a limit of steps beside epochs": (frames(30, 40, "Epoch 1/10", LOSS), "t.py --epochs 10 --max_steps 40", 0.75),
    "as many steps as epochs": (frames(5, 10, "Epoch 1/10", LOSS), "", 0.05),
    "as many steps as epochs, in Keras": (keras(1, 5, 10, 10), "", 0.05),
    "a bar of epochs that names them": ("".join(bar(n, 10, f"Epoch {n}/10", LOSS) for n in (1, 2, 3)), "", 0.3),
    "Keras": (keras(1, 40) + keras(2, 20), "", 0.3),
    "Keras, fitting again": (keras(5, 40) + keras(1, 5, 10, 2), "", 0.25),
    "epochs from 0": (lines("Epoch {}/10 loss 0.5", range(3)), "", 0.3),
    "epochs from 0 to 9": (lines("Epoch {}/9\ntrain loss 0.5", range(4)), "", 0.3),
    "epochs after their bars": (frames(8, 8) + "Epoch 1/4 loss 0.5\n" + frames(2, 2) + frames(4, 8), "", 0.375),
    "steps in epochs": (lines("Epoch [2/4] step [{}/50] loss 0.5", (10, 25)), "", 0.375),
    "steps over epochs": ("epoch 1 step 10/100 loss 0.5\nepoch 2 step 30/100 loss 0.5\n", "", 0.3),
    "uncounted steps": (lines("epoch {0}/4 it 5 loss 1\nepoch {0}/4 it 10 loss 1", (1, 2))[:-23], "", 0.375),
    "a header": ("max_iters = 9000\nwarmup_iters = 20\nOverriding: max_iters = 400\n" + STEPS, "", 0.25),
    "a command": ("max_iters = 9000\n" + STEPS, "train.py --eval_iters=5 --max_iters=400", 0.25),
    "a header, beside validation": ("max_iters = 400\n" + STEPS + frames(3, 5), "", 0.25),
    "a failure before any step": ("Total training steps: 30\nValueError: no data\n", "", 0),
    "no total": (STEPS, "train.py --warmup_steps 400", None),
    "a total that was passed": (STEPS, "train.py --max_steps 50", None),
    "only chores": (PREPARING + frames(3, 9, "Evaluating"), "", None),
    "a bar before the training": (frames(9, 9) + STEPS, "", None),
    "a bar that is not the training": (frames(3, 9), "train.py --max_steps 500", None),
    "an epoch's total alone": (lightning(2, 25), "", None),
    "a bar that starts again": (frames(9, 9, after=LOSS) + frames(3, 9, after=LOSS), "", None),
    "a score": ("train accuracy 45/50\n", "", None),
}


@pytest.mark.parametrize("name", FRACTIONS)
def test_the_fraction_is_the_whole_runs(name):
    text, command, fraction = FRACTIONS[name]
    assert read(text, command).standing().fraction == pytest.approx(fraction)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (frames(10, 40), 60),
        (frames(10, 40, "Epoch 1/2", LOSS), 140),
        ("eta: 1 day, 0:01:00  iter: 19  total_loss: 8.1\n", 86460),
        ("Epoch [1][50/100] eta: 2:00:00, time: 0.5, loss: 0.3\n", 7200),
        ("Epoch [1][50/100] eta: 0:00:25, time: 0.5, loss: 0.3\n", None),
        ("ETA: 1h 5m\n", 3900),
        ("downloading, ETA: 1h 5m\n", None),
        ("ETA 20s\n" + STEPS, None),
        ("2027-01-31 23:59:00 step 10/50 loss 1\n2027-02-01 00:01:00 step 20/50 loss 1\n", 360),
        ("step 10/50 loss 1 eta=0.1\n", None),
    ],
)
def test_the_time_left_is_the_whole_runs(text, seconds):
    assert read(text).standing().seconds_left == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("command", "steps", "epochs"),
    [
        ("python train.py max_iters=400 --epochs 10", 400, 10),
        ("python train.py --max-train-steps=1e5 +trainer.max_epochs=4", 100_000, 4),
        ("python train.py --num_steps 50 --max_steps 20k", 20_000, 0),
        ("python train.py --max_steps -1 --warmup-epochs 5 env.max_steps=200 --save_steps 9", 0, 0),
        ("python train.py -m epochs=1,2", 0, 0),
        ("python a.py --epochs 1 && python b.py --epochs 5", 0, 0),
    ],
)
def test_a_command_gives_its_totals(command, steps, epochs):
    totals = command_totals(command)
    assert (totals.steps.value, totals.epochs.value) == (steps, epochs)


@pytest.mark.parametrize(
    ("line", "steps", "epochs"),
    [
        ("namespace(epochs=90, start_epoch=3, warmup_steps=5)", 0, 90),
        ("  total optimization steps = 1,250", 1250, 0),
        ("  train_iters ............. 500", 500, 0),
        ("start training for 30 epochs", 0, 30),
        ("begin training epoch 18", 0, 0),
        ("gradient accumulation steps = 4", 0, 0),
        ("saving (epoch 2, total_steps 1280)", 0, 0),
    ],
)
def test_a_header_gives_its_totals(line, steps, epochs):
    totals = printed_totals(line)
    assert (totals.steps.value, totals.epochs.value) == (steps, epochs)


def test_a_shorter_loop_after_an_epoch_is_validation():
    watcher = read(keras(5, 40) + keras(0, 30, 30).replace("0.5", "0.9"))
    assert (watcher.progress().loss, watcher.standing().fraction) == (0.5, 1)


def test_another_short_training_is_not_validation():
    assert read(keras(1, 40, 40, 1) + keras(1, 9, 30, 1).replace("0.5", "nan")).progress().verdict == "nan"


PIECES = st.sampled_from(
    [
        *(bar(0, 4), bar(4, 4, after=LOSS), bar(2, 4, "Epoch 1/2"), bar(1, 2, after=LOSS, nested=True)),
        *("\n", "\n", "epoch ", "step ", "batch ", "it ", "loss 1 ", "0", "1", "2", "9", "0.5", "/", "/0 ", "/3 ", " "),
        *("eta 5s ", "━━━ ", "50% ", "999%", "max_steps=3 ", "epochs=2 ", "time: 0.0 ", "9" * 15, "1e+09"),
        *("01-02 03:04:05 ", "01-02 03:04:09 "),
    ]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(PIECES, min_size=10, max_size=120))
def test_any_output_gives_a_sound_standing_or_none(pieces):
    watcher = LogWatcher()
    for piece in pieces:
        watcher.feed(piece.encode())
        standing = watcher.standing()
        assert standing.fraction is None or 0 <= standing.fraction <= 1
        assert standing.seconds_left is None or 0 <= standing.seconds_left < math.inf
