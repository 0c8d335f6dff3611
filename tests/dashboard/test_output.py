"""The output pane's view of a log with progress bars."""

from gputop_lock.render.redraws import without_stale_frames


def bar(label, done, total, figures=""):
    return f"{label}{100 * done // total:3}%|███   | {done}/{total} [00:03<00:01,  8.2it/s{figures}]"


def thinned(lines):
    return [line.decode() for line in without_stale_frames([line.encode() for line in lines])]


def test_evaluation_bars_do_not_bury_the_losses():
    losses, lines = [f"{{'eval_loss': 0.{9 - epoch}}}" for epoch in range(3)], []
    for epoch, loss in enumerate(losses, 1):
        lines += [bar("", 100 * epoch, 300), *(bar("", done, 25) for done in range(26)), loss]
    assert thinned(lines) == [*losses[:2], bar("", 300, 300), bar("", 25, 25), losses[2]]


def test_each_epochs_last_figures_stay():
    lines, last = [], []
    for epoch in range(3):
        lines += [bar(f"Epoch {epoch}: ", done, 100, f", loss=0.{900 - done}") for done in range(0, 101, 10)]
        last.append(lines[-1])
        lines += [bar("Validation DataLoader 0: ", done, 25) for done in range(26)]
    assert thinned(lines) == [*last, lines[-1]]


def test_lines_that_only_count_are_all_kept():
    lines = [f"step {step}/400 loss=0.5 [ok]" for step in range(5)]
    assert thinned(lines) == lines
