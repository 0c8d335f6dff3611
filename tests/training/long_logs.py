"""Made-up logs of any length, in which every number that would change in a real one does."""

import math

from tests.training import curves

EPOCH = 1000  # steps


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def stamp(step):
    return f"2025-03-{1 + step // 864000:02} {clock(step // 10 % 86400)},{step % 10}00"


def bar(done, total):
    eighths = 80 * done // total
    drawn = ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]).ljust(10)[:10]
    times = f"{clock(done // 10)}<{clock((total - done) // 10)}"
    return f"{100 * done // total:3}%|{drawn}| {done}/{total} [{times}, {9 + done % 97 / 50:5.2f}it/s"


def with_validation(step, _, loss):
    epoch, batch = divmod(step - 1, EPOCH)
    line = f"{stamp(step)} Epoch [{epoch + 1}/500][{batch + 1}/{EPOCH}] loss {loss:.4f} Acc {step % 997 / 10:.2f}\n"
    return line + f"{stamp(step)} Epoch {epoch + 1} val_loss {loss * 1.2:.4f}\n" * (batch == EPOCH - 1)


def transformers(step, total, loss):
    rate = 5e-5 * (1 - step / total)
    return f"{dict(loss=round(loss, 4), grad_norm=loss * 0.7, learning_rate=rate, epoch=round(3 * step / total, 2))}\n"  # noqa: C408


LINES = {
    "plain": lambda step, _, loss: f"step {step} loss {loss:.4f}\n",
    "pipes": lambda step, total, loss: f"step {step}/{total} | loss {loss:.5f} | lr {3e-4 / step**0.5:.2e}\n",
    "nanoGPT": lambda step, _, loss: f"iter {step}: loss {loss:.4f}, time {90 + step % 23 * 1.01:.2f}ms, mfu 31.20%\n",
    "epochs": lambda step, _, loss: f"Epoch {step}, train loss: {loss}, val loss: {loss * 1.1}\n",
    "logger": with_validation,
    "step apart": lambda step, _, loss: f"iter = {step}\n  loss = {loss:.6f}, accuracy = {loss / 9:.6f}\n",
    "JSON": lambda step, _, loss: f'{{"step": {step}, "train/loss": {loss}, "lr": {1e-3 / step}}}\n',
    "transformers": transformers,
    "transformers and bar": lambda step, total, loss: f"\r{bar(step, total)}]\r{transformers(step, total, loss)}",
    "tqdm": lambda step, _, loss: f"\rEpoch {step // EPOCH}: {bar(step % EPOCH + 1, EPOCH)}, loss={loss:.3g}]",
    "three losses": lambda step, _, loss: (
        f"{stamp(step)} iter: {step} total_loss: {loss:.4f} loss_cls: {loss * 0.6:.4f} loss_box: {loss * 0.4:.4f}\n"
    ),
    "Megatron": lambda step, total, loss: (
        f" iteration {step:8}/{total:8} | consumed samples: {step * 512:12} | elapsed time per iteration (ms): "
        f"{800 + step % 41 * 1.1:.1f} | lm loss: {loss:.6E} | loss scale: 4096.0 | grad norm: {loss / 3:.3f} | "
        "number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    ),
}


def noisy(rng, count):
    return curves.falling(rng, count, noise=0.1)


COURSES = {
    "healthy": noisy,
    "very noisy": curves.diffusion,
    "diverging": lambda rng, count: curves.growing(rng, count, 1),
    "NaN from halfway": lambda rng, count: noisy(rng, count)[: count // 2] + [math.nan] * (count // 2),
}


def lines_of(name, losses):
    return [LINES[name](step, len(losses), loss).encode() for step, loss in enumerate(losses, 1)]


def written(name, losses):
    return b"".join(lines_of(name, losses))


def all_of(watcher):
    return watcher.progress(), watcher.standing(), watcher.readings
