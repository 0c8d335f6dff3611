"""Hand-built snapshots of made-up servers, and a way to read what is drawn of them."""

import math

from gputop_lock.model import (
    Alert,
    Driver,
    Event,
    Gpu,
    GpuProcess,
    GpuSample,
    Job,
    JobLabel,
    Obstacle,
    Progress,
    Sample,
    Snapshot,
)
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.rows import row_text
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.view import View
from gputop_lock.tui.feed import Feed

NOW = 1_800_000_000.0
ME = 1001
TOTAL = 81920
USERS = {1001: "ml1", 1002: "ml2", 1003: "ml3"}


def gpu(index, *uses, **readings):
    """`uses` are (job id, MiB)."""
    processes = tuple(GpuProcess(100 + index * 10 + at, mib, job=job) for at, (job, mib) in enumerate(uses))
    usual = {
        "name": "NVIDIA H100 80GB HBM3", "used_mib": sum(mib for _, mib in uses), "total_mib": TOTAL,
        "util": 96 - 7 * index % 80 if uses else 0, "temp_c": 71 if uses else 31, "power_w": 612.0 if uses else 70.0,
        "power_limit_w": 700.0, "processes": processes,
    }  # fmt: skip
    return Gpu(index, f"GPU-{index}", **{**usual, **readings})


def job(job_id, *indexes, uid=ME, age=75.0, **fields):
    usual = {"cmd": f"python {job_id}.py", "gpus": tuple(f"GPU-{index}" for index in indexes), "since": NOW - age}
    return Job(job_id, uid, USERS[uid], **{**usual, **fields})


def machine(**fields):
    return Snapshot(
        **{"at": NOW, "host": "node7", "viewer_uid": ME, "driver": Driver("ok", "", "580.159", NOW), **fields}
    )


def sample(age, **jobs):
    """GPU 0, so many seconds ago, with MiB by job id."""
    labels = {name: JobLabel(name, "ml1") for name in jobs}
    return Sample(NOW - age, {"0": GpuSample(sum(jobs.values()), TOTAL, jobs)}, labels, {})


def busy_machine(count=4):
    """Every fourth GPU is shared, and the last is free."""
    curve = tuple(0.8 + 2 * math.exp(-step / 15) for step in range(60))
    names = ("llama-sft", "", "embed", "", "vit-large", "", "reward-model", "")
    gpus, running = [], []
    for index in range(count):
        if index == count - 1 and count > 1:
            gpus.append(gpu(index))
            continue
        shared = index % 4 == 2
        holders = [
            job(f"k{index:x}f{part}", index, uid=ME + (index + part) % 3, age=4320 / (1 + 2 * index + 9 * part),
                shared=shared, name="" if part else names[index % 8], cap_percent=75 if shared else 100,
                cmd=f"/opt/env/bin/python -u /home/ml/{'eval' if part else 'train'}.py --config run{index}.yaml",
                progress=Progress() if shared else Progress(4210 // (index + 1), 0.812, 2.8, curve))
            for part in range(1 + shared)
        ]  # fmt: skip
        running += holders
        gpus.append(gpu(index, *((each.id, 22000 if shared else 63900 - 6100 * (index % 7)) for each in holders)))
    waiting = (
        job("p7aa", *range(count), uid=1003, age=250, count=min(2, count), need_mib=40960, reason="needs 1 more GPU",
            cmd="torchrun --nproc_per_node 2 pretrain.py"),
        job("c0de", *range(count), age=12, need_mib=1024, cmd="python score.py",
            obstacles=(Obstacle("behind", place=1),)),
    )  # fmt: skip
    since = {each.id: each.since for each in running}
    labels = {each.id: JobLabel(each.title, each.user) for each in running}

    def past(card, at):
        ramp = {p.job: min(1, (at - since[p.job]) / 40) * (0.94 + 0.06 * math.sin(at / 17)) for p in card.processes}
        jobs = {p.job: int(p.used_mib * ramp[p.job]) for p in card.processes if ramp[p.job] > 0}
        return GpuSample(sum(jobs.values()), TOTAL, jobs)

    moments = [NOW - age for age in range(600, 0, -2)]
    return machine(
        gpus=tuple(gpus),
        running=tuple(running),
        waiting=waiting,
        kept={f"GPU-{count - 1}": 1} if count > 1 else {},
        history=tuple(Sample(at, {card.label: past(card, at) for card in gpus}, labels, {}) for at in moments),
        alerts=(
            Alert("starved", 55, "llama-sft (ml1) keeps GPU 0 only 22% busy",
                  "Try more DataLoader workers, pin_memory and prefetching.", 0, "k0f0", "starved:0"),
            Alert("thermal", 30, "GPU 0 is at 84°C", "Check the airflow.", 0, None, "thermal:0"),
        ),
        events=(
            Event(NOW - 840, "refused", ME, "ml1", "a1", cmd="pytest -m gpu", cause="GPU 0 is held by ml2"),
            Event(NOW - 540, "failed", 1002, "ml2", "a2", cmd="python big.py", cause="out of memory", seconds=41),
            Event(NOW - 120, "ran", ME, "ml1", "a3", cmd="python prep.py", seconds=192),
        ),
        cpu_percent=41.0,
        ram_used_mib=212 * 1024,
        ram_total_mib=503 * 1024,
    )  # fmt: skip


def frame_of(snapshot, width=120, height=36, extras=None, **choices):
    view = View(**choices)._replace(job_colours=colours.assign({}, snapshot))
    return draw(snapshot, view, width, height, extras=extras)


def screen_of(snapshot, width=120, height=36, **choices):
    return "\n".join(row_text(row) for row in frame_of(snapshot, width, height, **choices).rows)


def line_with(screen, words):
    lines = [line for line in screen.splitlines() if words in line]
    assert lines, f"no {words!r} in\n{screen}"
    return lines[0]


class HandFeed(Feed):
    """A feed that delivers what the test gives it."""

    def __init__(self, snapshot):
        super().__init__()
        self.latest = snapshot
        self.refreshes = 0

    def deliver(self, snapshot):
        self.latest = snapshot
        self._wake(None)

    def refresh(self):
        self.refreshes += 1

    def set_enabled(self, enabled):
        self.latest = self.latest._replace(enabled=enabled)
