"""Hand-built snapshots of made-up servers, and a way to read what is drawn of them."""

import math

from gputop_lock.model import (
    Alert,
    Booking,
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


def planned_machine():
    """Eight GPUs, with one of each thing that the scheduler can say about the future."""
    curve = tuple(0.7 + 2 * math.exp(-step / 15) for step in range(60))
    tasks = Progress(40, 1.2, tasks_done=95, tasks_failed=1, tasks_total=200, tasks_end_at=NOW + 1800)
    running = (
        job("sft", 0, 1, name="llama-sft", age=7000, time_limit=5 * 3600, ends_at=NOW + 4200, length_by="progress",
            progress=Progress(3991, 0.731, 2.7, curve, fraction=0.62, ends_at=NOW + 4200)),
        job("note", 2, uid=1003, name="notebook", age=5000, time_limit=5000 + 9000, ends_at=NOW + 9000,
            length_by="limit"),
        job("vit", 3, uid=1002, cmd="python train.py --lr 1e-4", age=1500, progress=Progress(473, 1.621, 2.7, curve)),
        *(job(f"task{at}", 4 + at // 2, uid=1003, name="embed", age=1600 - at, batch="b1", shared=True, progress=tasks)
          for at in range(4)),
    )  # fmt: skip
    everywhere, held = range(7), (Obstacle("held", ("0", "1"), ("ml1",)), Obstacle("held", ("3",), ("ml2",)))
    waiting = (
        job("huge", *everywhere, uid=1002, name="vit-huge", count=4, age=300, need_mib=49152, obstacles=held,
            starts_at=NOW + 4200, starts_on=("GPU-0", "GPU-1", "GPU-4", "GPU-5"), length=3600, length_by="history",
            recent_use=7200),
        job("score", *everywhere, age=40, obstacles=(Obstacle("behind", place=1),), starts_at=NOW + 1800,
            starts_on=("GPU-4",), time_limit=1800, length=1800, length_by="limit", recent_use=30000),
        job("pinned", 3, uid=1003, age=20, obstacles=held[1:], length=900, length_by="user", recent_use=90000),
    )  # fmt: skip
    uses = [[(each.id, 20000 if each.shared else 62000 - 9000 * at) for each in running if f"GPU-{at}" in each.gpus]
            for at in range(8)]  # fmt: skip
    gpus = tuple(gpu(at, *uses[at], drain="fan broken" if at == 7 else None) for at in range(8))
    labels = {each.id: JobLabel(each.title, each.user) for each in running}

    def sampled(age):
        stalled = {"3": age % 60 < 20}
        readings = {
            card.label: GpuSample(
                card.used_mib, TOTAL, dict(uses[card.index]), 0 if stalled.get(card.label) else card.util
            )
            for card in gpus
        }
        return Sample(NOW - age, readings, labels, {})

    return machine(
        gpus=gpus,
        running=running,
        waiting=waiting,
        history=tuple(map(sampled, range(600, 0, -2))),
        events=(
            Event(NOW - 1700, "ran", 1002, "ml2", "prep", cmd="python prep.py", gpus=("3", "4"), seconds=1900),
            Event(NOW - 900, "preempted", ME, "ml1", "idle", name="filler", gpus=("6",), seconds=2000),
        ),
        bookings=(Booking("b7", 1003, "ml3", "deadline", NOW + 7200, 3600, ("GPU-6",)),),
        free_at=NOW + 1800,
        cpu_percent=41.0,
        ram_used_mib=212 * 1024,
        ram_total_mib=503 * 1024,
        load_average=12.3,
        swap_used_mib=0,
        swap_total_mib=8192,
        job_cpu_percent={each.id: 100.0 if each.batch or each.id == "vit" else 412.0 for each in running},
        job_ram_mib={each.id: 3072 if each.batch else 14000 for each in running},
    )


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
