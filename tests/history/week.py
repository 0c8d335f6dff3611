"""Made-up snapshots of a busy machine, for filling an archive."""

import math

from gputop_lock.model import Gpu, GpuProcess, Job, Snapshot
from gputop_lock.records.archive import Archive
from tests.support.driver import uuid

DAY = 86400


def busy(at, count=8):
    """Two jobs on each GPU, which change every few hours, and a lull every night."""
    gpus, jobs = [], []
    for index in range(count):
        load = max(0.0, min(1.0, 0.6 + 0.7 * math.sin(at / DAY * 2 * math.pi + index) + 0.1 * math.sin(at / 170)))
        ids = [f"{index}{side}{int(at // 14400) % 1000}" for side in "ab"]
        jobs += [Job(each, user="ml1", cmd=f"python train.py --config configs/{each}.yaml") for each in ids]
        processes = tuple(GpuProcess(1, int(35000 * load), job=each) for each in ids)
        readings = {"util": int(100 * load), "temp_c": int(32 + 48 * load), "power_w": 70 + 600 * load}
        gpus.append(Gpu(index, uuid(index), "H100", int(70000 * load), 81559, processes=processes, **readings))
    return Snapshot(at, "node7", 0, gpus=tuple(gpus), running=tuple(jobs))


def fill(folders, now, count=8, skip=lambda at: False):
    """Seven days up to `now`, with a sample for each line that a reader of 1 h, 24 h or 7 d looks at."""
    archive = Archive(folders)
    for first, last, step in ((7 * DAY, DAY, 1800), (DAY, 3600, 180), (3600, 0, 15)):
        for ago in range(first, last, -step):
            if not skip(now - ago):
                archive.add(busy(now - ago, count))
