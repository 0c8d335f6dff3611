"""Runs the dashboard's tick (read, record, draw) as fast as it goes, on a clock that moves a second each time.

Tickets are real and flocked, and each job has a real process on a simulated GPU, but this process holds them all.
"""

import gc
import inspect
import json
import os
import queue
import random
import resource
import subprocess
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from gputop_lock.base.folders import Folders
from gputop_lock.config import Settings
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.locks.live import Live, encode_live
from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import pid_of, waiting_name
from gputop_lock.model import Event, Progress
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import ledger
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.scene import Memo
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.view import View
from gputop_lock.scheduling.turns import Turn
from gputop_lock.tui.app import Dashboard
from gputop_lock.tui.feed import Feed
from tests.support.driver import uuid

FULL_HISTORY_TICKS, SOAK_TICKS = 1100, 100_000


class Server:
    def __init__(self):
        self.now = time.time()
        time.time = lambda: self.now
        self.folders, self.running, self.waiting = Folders.locate(), [], []
        self.folders.prepare()
        self.monitor, self.view, self.memo = Monitor(Settings(), self.folders), View(), Memo()
        self.chance = random.Random(1)

    def ticket(self, **fields):
        ticket = JobSpec(Command((), f"python train.py --seed {self.chance.randrange(10**6)}")).ticket()
        return ticket._replace(job=ticket.job._replace(since=self.now, need_mib=400, shared=True, **fields))

    def start_job(self):
        process, gpu = subprocess.Popen(["sleep", "9999"], stdout=subprocess.DEVNULL), self.chance.randrange(8)
        Path(os.environ["NVML_SIM"], "procs", str(process.pid)).write_text(
            f"gpu={gpu} mem={self.chance.randint(300, 900)} util=9"
        )
        ticket = self.ticket(gpus=(uuid(gpu),))
        claim = OwnedTicket(
            self.folders.jobs, ticket._replace(file=f"{ticket.job.id}.json", roots=(pid_of(process.pid),))
        )
        self.running.append((claim, process))
        self.report(claim)

    def report(self, claim):
        progress = Progress(int(self.now), self.chance.random(), curve=tuple(self.chance.random() for _ in range(60)))
        self.folders.jobs.replace(f"{claim.ticket.job.id}.live", encode_live(Live(progress=progress)))

    def end_job(self):
        claim, process = self.running.pop(self.chance.randrange(len(self.running)))
        process.kill()
        process.wait()
        Path(os.environ["NVML_SIM"], "procs", str(process.pid)).unlink()
        claim.withdraw()
        self.folders.jobs.remove(f"{claim.ticket.job.id}.live")
        ledger.record(
            self.folders, Event(self.now, "ran", job=claim.ticket.job.id, cmd=claim.ticket.job.cmd, seconds=9)
        )

    def add_waiter(self):
        ticket = self.ticket(gpus=tuple(map(uuid, range(8))))
        ticket = ticket._replace(job=ticket.job._replace(shared=False))
        self.waiting.append(
            OwnedTicket(
                self.folders.waiting, ticket._replace(file=waiting_name(Turn(0, time.time_ns()), ticket.job.id))
            )
        )

    def fill(self, jobs, waiters):
        while len(self.running) < jobs:
            self.start_job()
        while len(self.waiting) < waiters:
            self.add_waiter()

    def advance(self, reporting):
        """A second passes, in which this many jobs report a new loss."""
        self.now += 1.005
        for waiter in self.waiting:
            waiter.touch()
        for claim, _ in self.chance.sample(self.running, reporting):
            self.report(claim)

    def read(self):
        snapshot = self.monitor.snapshot()
        self.monitor.record(snapshot)
        assert (len(snapshot.running), len(snapshot.waiting)) == (len(self.running), len(self.waiting))
        return snapshot

    def tick(self, reporting):
        """The CPU seconds of the dashboard's part."""
        self.advance(reporting)
        began = time.process_time()
        snapshot = self.read()
        self.view = self.view._replace(job_colours=colours.assign(self.view.job_colours, snapshot))
        draw(snapshot, self.view, 160, 50, self.memo)
        return time.process_time() - began


class PacedFeed(Feed):
    def show(self, snapshot):
        self.latest = snapshot
        self._wake(None)


class PacedDashboard(Dashboard):
    CSS_PATH = Path(inspect.getfile(Dashboard)).with_name(Dashboard.CSS_PATH)
    frames = queue.SimpleQueue()

    def look(self, view):
        super().look(view)
        self.frames.put(self.snapshot)


@contextmanager
def real_dashboard():
    """The app itself, with a pseudo-terminal to write to."""
    terminal, inner = os.openpty()
    termios.tcsetwinsize(inner, (50, 160))
    drain = subprocess.Popen(["cat"], stdin=terminal, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    errors = os.dup(2)
    for fd in (0, 2):
        os.dup2(inner, fd)
    os.environ.update(TERM="xterm-256color", COLUMNS="160", LINES="50")
    try:
        yield PacedDashboard(PacedFeed())
    finally:
        os.dup2(errors, 2)
        drain.kill()


def scale(server):
    costs = []
    for jobs, waiters in ((16, 50), (160, 500)):
        server.fill(jobs, waiters)
        for _ in range(620):  # until the history is all of this load
            server.tick(0)
        costs.append(1000 * sum(server.tick(jobs) for _ in range(100)) / 100)
    yield "tick with 160 jobs and 500 waiters against 16 and 50, ms", costs[1], costs[0]


def holdings():
    gc.collect()
    me = psutil.Process()
    return me.memory_info().rss / 2**20, me.num_fds(), me.num_threads()


def wear(server, app):
    """What the process holds before the ticks, halfway and after them."""
    held = []
    try:
        app.frames.get(timeout=60)
        for tick in range(-FULL_HISTORY_TICKS, SOAK_TICKS):
            if tick in (0, SOAK_TICKS // 2):
                held.append(holdings())
            if tick % 20 == 0:
                server.end_job()
                server.waiting.pop(0).withdraw()
                server.fill(16, 4)
            server.advance(1)
            app.feed.show(snapshot := server.read())
            while app.frames.get(timeout=60) is not snapshot:
                pass
        assert len(app.canvas.rows) == 50
        return *held, holdings()
    finally:
        app.call_from_thread(app.exit)


def soak(server):
    server.fill(16, 4)
    with real_dashboard() as app, ThreadPoolExecutor() as pool:
        measured = pool.submit(wear, server, app)
        app.run()
    for what, first, halfway, last in zip(("MiB", "descriptors", "threads"), *measured.result(), strict=True):
        yield f"growth over {SOAK_TICKS:,} ticks, {what}", last - first
        yield f"of which in the second half, {what}", last - halfway


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for row in {"scale": scale, "soak": soak}[sys.argv[1]](Server()):
        print(json.dumps(row), flush=True)
