"""Fits a network with one hidden layer to a sine wave. Plain Python on the CPU, so that it runs anywhere."""

import argparse
import math
import random

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--momentum", type=float, default=0.0)
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

random.seed(0)
points = [(x / 10, math.sin(x / 10)) for x in range(-30, 31)]
units = [[random.gauss(0, 1), random.gauss(0, 1), random.gauss(0, 0.3)] for _ in range(12)]  # weight, bias, output
speeds = [[0.0] * 3 for _ in units]

for step in range(1, args.steps + 1):
    loss, slopes = 0.0, [[0.0] * 3 for _ in units]
    for x, wanted in points:
        hidden = [math.tanh(weight * x + bias) for weight, bias, _ in units]
        error = sum(unit[2] * value for unit, value in zip(units, hidden, strict=True)) - wanted
        loss += error * error / len(points)
        for unit, value, slope in zip(units, hidden, slopes, strict=True):
            inner = error * unit[2] * (1 - value * value)
            slope[0] += inner * x
            slope[1] += inner
            slope[2] += error * value
    for unit, speed, slope in zip(units, speeds, slopes, strict=True):
        for at in range(3):
            speed[at] = args.momentum * speed[at] + 2 * slope[at] / len(points)
            unit[at] -= args.lr * speed[at]
    if step % 20 == 0:
        print(f"step {step} loss {loss:.6g}")
