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
INTERRUPT = f"{TRACEBACK}KeyboardInterrupt\n"
LAUNCHER = f"{TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n=====\ntrain.py FAILED\n"
BAR = "\r 30%|###       | 60/200 [01:00<02:20,  1.00it/s]"
EPILOGUES = (
    "Job 71 finished\nTue Mar  4 09:12:44 UTC 2025\n",
    "==========\nFinished at 09:12\n==========\n",
    "real\t4m2.1s\nuser\t3m1.0s\nsys\t0m9.2s\n",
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
        (f"{TRACEBACK}OSError: you are trying to read a private model.\nAsk its owner.\nThen log in again.\n", "crash"),
        (f"{TRACEBACK}subprocess.TimeoutExpired: 'unzip' timed out\n", "crash"),
        (f"[rank0]: {TRACEBACK}[rank0]:     main()\n[rank0]: queue.Empty\nKilling subprocess 71\n", "crash"),
        *((f"{TRACEBACK}OSError: no access.\nAsk its owner.\n{epilogue}", "crash") for epilogue in EPILOGUES),
        *((f"{THREE_STEPS}Killed\n{epilogue}", "crash") for epilogue in EPILOGUES),
        *((THREE_STEPS + epilogue, "healthy") for epilogue in EPILOGUES),
        (f"{TRACEBACK}OSError: no access.\nJob completed successfully\n", "healthy"),
        (THREE_STEPS + INTERRUPT + LAUNCHER, "healthy"),
        (f"{THREE_STEPS}{INTERRUPT}srun: error: node3: task 0: Exited with exit code 130\n", "healthy"),
        (f"{TRACEBACK}torch.distributed.elastic.SignalException: Process 9 got signal: 2\n", "healthy"),
        (f"{INTERRUPT}{TRACEBACK}KeyError: 'x'\n{LAUNCHER}", "crash"),
        (INTERRUPT + THREE_STEPS * 3 + LAUNCHER, "crash"),
        (OOM + INTERRUPT + LAUNCHER, "oom"),
        (f"{TRACEBACK}bdb.BdbQuit\n", "healthy"),
        (f"{TRACEBACK}OSError: no access.\nAsk its owner.\n{THREE_STEPS}", "healthy"),
        (f"{TRACEBACK}OSError: no access.\nAll done\n", "healthy"),
        (f"{BAR}{TRACEBACK}OSError: disk full\n{THREE_STEPS}", "crash"),  # stdout's buffer came last
        (f"{BAR}\n{TRACEBACK}OSError: disk full\n{BAR}\n{THREE_STEPS * 20}", "crash"),
        (BAR + OOM + THREE_STEPS * 20, "oom"),
        (f"{BAR}{TRACEBACK}OSError: disk full\n{BAR.replace('60/', '61/')}\n{THREE_STEPS}", "healthy"),
        (f"{BAR.replace('60/', '200/')}\n{TRACEBACK}OSError: disk full\n{THREE_STEPS}", "healthy"),
        (f"{BAR}{TRACEBACK}OSError: disk full\n{THREE_STEPS}All done\n", "healthy"),
        (TRACEBACK.replace("<module>", "upload") + "OSError: no access.\nKept the file here.\n", "healthy"),
        (OOM + '  File "train.py", line 3\nSyntaxErrorSyntaxError: : invalid syntax\ninvalid syntax\n', "crash"),
        (f"{OOM}{TRACEBACK}ModuleNotFoundError: No module named 'apex'\n", "crash"),
        (f"{OOM}ImportError: sys.meta_path is None, Python is likely shutting down\n", "oom"),
        (f"ModuleNotFoundError: No module named 'apex'\n{THREE_STEPS}", "healthy"),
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
        ("iter {} G_loss: 4.5e-03", 0.0045),
        ("iter {0} G_loss: 0.4\niter {0} D_loss: 0.7", None),
        ("Batch {}/90 | Gen/Dis Loss: 2.78/0.44", None),
        (':::MLLOG {{"key": "train_loss", "value": 0.125}}', 0.125),
        ("Step {}, mean loss so far is 0.25", 0.25),
        ("Epoch {} loss per token: 0.25", 0.25),
        ("      | Train | Valid\nEpoch | Loss  | Loss\n    {} | 0.25  | 0.75", 0.25),
        ("{} | criterion | FocalLoss | 0      | train", None),
        ("│ {} │ perceptual │ VggLoss │ 14.7 M │", None),
    ],
)
def test_the_loss_is_the_trainings(line, loss):
    log = "".join(line.format(step) + "\n" for step in range(1, 9))
    assert corpus.watched(log.encode()).progress().loss == loss


@pytest.mark.parametrize(("moves", "shown"), [(3, 1.03), (0, 5.99)])
def test_a_bars_first_term_stays_the_loss_unless_it_never_moves(moves, shown):
    log = "".join(
        f"\r{at}%|#| {at}/100 [00:01<00:09, 9.0it/s, box_loss=1.0{min(at, moves)}, cls_loss=5.{at:02}]"
        for at in range(100)
    )
    assert corpus.watched(log.encode()).progress().loss == shown


def test_epochs_that_start_again_are_another_training():
    def fold(first, fall):
        return "".join(f"epoch {epoch} loss {first * fall**epoch:.5f}\n" for epoch in range(60))

    assert corpus.verdicts_on_the_way((fold(0.1, 0.95) + fold(2, 1)).encode()) == {"healthy"}
    assert corpus.watched((fold(0.1, 0.95) + fold(2, 1.1)).encode()).progress().verdict == "diverging"


@pytest.mark.parametrize("form", ["iter {}0 loss {:.4f}\n", "epoch={}\ntrain loss={:.4f}\n"])
def test_a_count_that_starts_again_at_another_loss_is_another_training(form):
    layers = "".join(form.format(at, 1.3**layer * 0.95**at) for layer in range(30) for at in range(10))
    assert corpus.verdicts_on_the_way(layers.encode()) == {"healthy"}


@pytest.mark.parametrize(("header", "jump"), [("", 1), ("Epoch {}\n", 1.3), ("Epoch {}\nbest epoch 4\n", 1.3)])
def test_growth_is_followed_through_steps_that_start_again_in_each_epoch(header, jump):
    log = "".join(
        header.format(epoch)
        + "".join(f"iter {at} loss {jump**epoch * 1.01 ** (10 * epoch + at):.4f}\n" for at in range(10))
        for epoch in range(30)
    )
    assert corpus.watched(log.encode()).progress().verdict == "diverging"
