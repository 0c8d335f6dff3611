"""Made-up loss curves, each with the verdict that it deserves."""

import math
from itertools import accumulate


def falling(rng, count, noise=None, end=None):
    start = rng.uniform(1, 11)
    end = start * (rng.uniform(0.1, 0.5) if end is None else end)
    noise = rng.choice([0.01, 0.05, 0.1, 0.2]) if noise is None else noise
    return [(end + (start - end) * math.exp(-8 * at / count)) * rng.lognormvariate(0, noise) for at in range(count)]


def spike(rng, count):
    values, onset, height, decay = (
        falling(rng, count),
        int(count * rng.uniform(0.3, 0.8)),
        rng.uniform(2, 30),
        rng.uniform(1, 4),
    )
    return [
        value * (1 + (height * math.exp((onset - at) / decay) if at >= onset else 0)) for at, value in enumerate(values)
    ]


def near_zero(rng, count):
    noise = rng.choice([0.3, 1, 2])
    return [
        (2 * math.exp(-30 * at / count) + 1e-4) * rng.lognormvariate(0, noise * min(1, 5 * at / count))
        for at in range(count)
    ]


def diffusion(rng, count):
    return [0.08 * rng.lognormvariate(0, 1) for _ in range(count)]


def skewed(rng, count):
    """Mostly tiny, as a diffusion loss is with one sample a batch."""
    return [0.3 * rng.random() ** 2.5 * rng.lognormvariate(0, 0.4) + 0.002 for _ in range(count)]


def epoch_means(values, epoch):
    return [sum(values[at - at % epoch : at + 1]) / (at % epoch + 1) for at in range(len(values))]


def moving_mean(values, window):
    return [sum(values[max(0, at + 1 - window) : at + 1]) / min(at + 1, window) for at in range(len(values))]


def exponential_mean(values, share):
    return list(accumulate(values, lambda mean, value: mean + share * (value - mean)))


def through_zero(rng, count):
    return [5 * math.exp(-4 * at / count) - 3 + rng.gauss(0, 0.2) for at in range(count)]


def around_zero(rng, count):
    values = [rng.gauss(0, 0.02)]
    while len(values) < count:
        values.append(0.7 * values[-1] + rng.gauss(0, 0.02))
    return values


def warm_restarts(rng, count):
    period = count // 4
    return [
        value * (1.3 + 0.3 * math.cos(math.pi * (at % period) / period)) for at, value in enumerate(falling(rng, count))
    ]


def folds(rng, count):
    one = falling(rng, count // 3)
    return [value * rng.lognormvariate(0, 0.03) for value in one * 3]


def running_total(rng, count):
    return [mean * (at % 40 + 1) for at, mean in enumerate(epoch_means(falling(rng, count, noise=0.05), 40))]


def growing(rng, count, power):
    onset, factor = int(count * rng.uniform(0.45, 0.65)), rng.choice([3.5, 4, 6, 8])
    shares = [max(0, (at - onset) / (count - onset)) for at in range(count)]
    gains = [1 + (factor - 1) * share**power if power else factor**share for share in shares]
    return [value * gain for value, gain in zip(falling(rng, count), gains, strict=True)]


def creeping(rng, count, factor, end):
    values = falling(rng, count, noise=0.02, end=end)
    return [value * factor ** max(0, 2 * at / count - 1) for at, value in enumerate(values)]


def exploding(rng, count):
    return [value * 100 ** max(0, 2 * at / count - 1) for at, value in enumerate(diffusion(rng, count))]


def blow_up(rng, count):
    values = falling(rng, count)
    onset = count // 2
    return values[:onset] + [values[0] * 20 * rng.lognormvariate(0, 0.3) for _ in range(count - onset)]


def collapse(rng, count):
    """Back to the loss of a model that has learnt nothing."""
    values = falling(rng, count, noise=0.02, end=0.25)
    return values[: count // 2] + [values[0] * 0.75 * rng.lognormvariate(0, 0.02) for _ in range(count // 2)]


HEALTHY = {
    "falling": falling,
    "spike": spike,
    "near zero": near_zero,
    "diffusion": diffusion,
    "epoch means": lambda rng, count: epoch_means(falling(rng, count, noise=0.5), 40),
    "epoch means near zero": lambda rng, count: epoch_means(near_zero(rng, count), 40),
    "epoch means with a spike": lambda rng, count: epoch_means(spike(rng, count), 40),
    "moving mean of diffusion": lambda rng, count: moving_mean(diffusion(rng, count), 40),
    "through zero": through_zero,
    "around zero": around_zero,
    "warm restarts": warm_restarts,
    "folds": folds,
    "running total": running_total,
}
# Healthy too, but these drift much like a climb.
SMOOTHED = {
    "mean of 5 of diffusion": lambda rng, count: moving_mean(diffusion(rng, count), 5),
    "mean of 10 of diffusion": lambda rng, count: moving_mean(diffusion(rng, count), 10),
    "mean of 10 of skewed": lambda rng, count: moving_mean(skewed(rng, count), 10),
    "epoch means of skewed": lambda rng, count: epoch_means(skewed(rng, count), 50),
    "decaying mean of skewed": lambda rng, count: exponential_mean(skewed(rng, count), 0.1),
    "slow mean of skewed": lambda rng, count: exponential_mean(skewed(rng, count), 0.02),
    "mean of 20 of skewed": lambda rng, count: moving_mean(skewed(rng, count), 20),
    "decaying mean of diffusion": lambda rng, count: exponential_mean(diffusion(rng, count), 0.3),
    "mean of 10 of a noisy fall": lambda rng, count: moving_mean(falling(rng, count, noise=0.8), 10),
}
DIVERGING = {
    "exponential": lambda rng, count: growing(rng, count, 0),
    "linear": lambda rng, count: growing(rng, count, 1),
    "quadratic": lambda rng, count: growing(rng, count, 2),
    "epoch means of growth": lambda rng, count: epoch_means(growing(rng, count, 1), count // 12),
    "mean of 10 of growth": lambda rng, count: moving_mean(growing(rng, count, 1), 10),
    "mean of 10 of exploding diffusion": lambda rng, count: moving_mean(exploding(rng, count), 10),
    "clean doubling": lambda rng, count: creeping(rng, count, 2.2, end=0.3),
    "tripling without a fall": lambda rng, count: creeping(rng, count, 3.3, end=0.9),
    "blow-up": blow_up,
    "collapse": collapse,
    "from the start": lambda rng, count: [2 * 30 ** (at / count) * rng.lognormvariate(0, 0.1) for at in range(count)],
    "from below zero": lambda rng, count: [
        value + 100 * max(0, at / count - 0.5) ** 2 for at, value in enumerate(through_zero(rng, count))
    ],
}


def ever_diverges(trend, values, sparse=False):
    for value in values:
        trend.add(value, sparse)
        if trend.diverging:
            return True
    return False
