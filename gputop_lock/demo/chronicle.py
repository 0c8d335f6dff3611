"""A made-up week on the demo's GPUs, so that the long spans have something to show. The same moment is always alike."""

import math
import random
from collections.abc import Iterator

from gputop_lock.demo.gpus import Load, gpus_at
from gputop_lock.demo.scenario import PARTS
from gputop_lock.model import GpuProcess, Job, Sample, Snapshot
from gputop_lock.records.samples import sample_of

_HOUR = 3600
# Each line of work starts one of its parts in every stretch of so many seconds, if anyone feels like it.
_LINES = (
    (13 * _HOUR, ("sft", "sft", "dpo", "pretrain")),
    (31 * _HOUR, ("embed",)),
    (2.3 * _HOUR, ("eval", "score")),
    (5 * _HOUR, ("slow", "fast", "big")),
)


def made_up_samples(start: float, end: float, step: float) -> Iterator[Sample]:
    for number in range(int(start // step), int(end // step)):
        at = number * step
        found = [each for line in range(len(_LINES)) if (each := _at_work(line, at))]
        gpus = gpus_at(at, [load for load, _ in found])
        yield sample_of(Snapshot(at, "", 0, gpus=gpus, running=tuple(job for _, job in found)))


def _at_work(line: int, at: float) -> tuple[Load, Job] | None:
    stretch, names = _LINES[line]
    number = int(at // stretch)
    dice = random.Random(number * len(_LINES) + line)
    part, began = PARTS[dice.choice(names)], (number + dice.uniform(0.02, 0.15)) * stretch
    seconds = stretch * dice.uniform(0.5, 0.85)
    if dice.random() < 0.1 or not began <= at < began + seconds:
        return None
    busy = part.util * (0.86 + 0.1 * math.sin(at / 2900 + line) + 0.04 * math.sin(at / 410))
    part = part._replace(seconds=seconds, mib=int(part.mib * dice.uniform(0.7, 1)), util=round(busy), share=True)
    job = Job(f"was{line}x{number}", user=part.user, name=part.name, cmd=f"python {part.command}")
    return Load(part, began, GpuProcess(0, job=job.id)), job
