"""Details, signals and the long history in the running app, with real jobs, processes and files."""

import os
import re
import signal
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from gputop_lock.base import procfs
from gputop_lock.config import Settings
from gputop_lock.errors import GpulockError
from gputop_lock.gpu.source import Reading
from gputop_lock.jobs.signalling import signal_mine
from gputop_lock.locks.tickets import Pid, Ticket, encode_ticket
from gputop_lock.model import Driver, GpuProcess, Job
from gputop_lock.monitor.details import Wish
from gputop_lock.monitor.inspection import Inspector
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.tui.feed import LocalFeed
from tests.dashboard.machines import gpu
from tests.dashboard.piloting import click_on, fly, shown, until, until_shown
from tests.history.week import DAY, fill
from tests.support import PATIENCE, need_root, wait_for
from tests.support.driver import uuid
from tests.support.machine import ML2, is_alive


@pytest.fixture
def feed(machine, monkeypatch):
    """Of `machine`, whose driver this process can't load: the pids in `feed.on_gpu` stand for what it would list."""

    def listed(pid):
        uid = procfs.owner(pid)
        return GpuProcess(pid, 2048, True, uid, procfs.user_name(uid), procfs.command(pid), procfs.start_of(pid))

    def read(patience, only=(), meanwhile=None, detailed=False, routine=False):
        processes = tuple(listed(pid) for pid in feed.on_gpu if is_alive(pid))
        cards = (gpu(0, processes=processes, fan_percent=61 if detailed else None), gpu(1))
        return Reading(Driver(), tuple(card._replace(uuid=uuid(card.index)) for card in cards))

    monkeypatch.setenv("XDG_STATE_HOME", machine.env["XDG_STATE_HOME"])
    machine.driver.gpus(2)
    feed = LocalFeed(Monitor(Settings(), machine.folders, SimpleNamespace(read=read)), 0.2, environment=machine.env)
    feed.on_gpu = []
    feed.sampler.start()
    yield feed
    feed.sampler.stop()


def sleeper(machine, **options):
    process = machine.spawn("sleep", "600", **options)
    wait_for(lambda: psutil.Process(process.pid).name() == "sleep")
    return process


def pid_of(process):
    return Pid(process.pid, procfs.start_of(process.pid))


TRAINING = r"""
import subprocess, signal
subprocess.Popen(["sleep", "601"])
for step in range(60):
    print(f"step {step} loss {3 - step / 30:.3f}")
print("redrawn\r\x1b[1m[/b]100%\x1b[0m HF_TOKEN=hunter2", flush=True)
signal.pause()
"""


def test_my_detached_job_in_detail_until_i_cancel_it(machine, feed):
    (machine.work / "train.py").write_text(TRAINING)
    padding = [f"--option{number}" for number in range(30)]
    command = sys.executable, "train.py", *padding, "--api-key", "hunter2", "--last"
    job_id = machine.gpulock("run", "--detach", "--mem", "8g", "--", *command).stdout.strip()

    async def test(app, pilot):
        await until_shown(pilot, job_id)
        await pilot.press("enter")
        screen = await until_shown(pilot, "--last", "└ sleep 601", "[/b]100% HF_TOKEN=***", "Loss", str(machine.work))
        assert "hunter2" not in screen and "redrawn" not in screen and "8.0G declared" in screen
        await until(pilot, lambda screen: re.search(r" 0% +\d+M +\w+ +└ sleep 601", screen))
        await pilot.press("shift+tab", "home")
        assert "step 0 loss 3.000" in shown(app)
        await pilot.press("end", "x", "y")
        await until_shown(pilot, "– cancelled", "Cancelled")
        await pilot.press("escape")

    fly(feed, test, (120, 44))
    assert [event.kind for event in machine.events() if event.job == job_id] == ["cancelled"]


def test_a_waiter_is_cancelled_and_the_holder_stays(machine, feed):
    holder = machine.hold("--devices", "0").running()
    waiter = machine.hold("--devices", "0").queued()

    async def test(app, pilot):
        await until_shown(pilot, "held by you")
        await pilot.press("down", "x", "y")
        await until_shown(pilot, "Cancelled")

    fly(feed, test)
    assert waiter.process.wait(PATIENCE) != 0 and holder.finish() == 0


def test_my_process_shows_its_environment_without_secrets(machine, feed):
    secrets = {"HF_TOKEN": "hunter2", "DB": "pg://me:hunter2@db/x", "MYSQL_PWD": "hunter2", "R": "https://hunter2@h/"}
    variables = {f"ZZ_{name}": value for name, value in (secrets | {"PLAIN": "[red]\x1b[2J"}).items()}
    feed.on_gpu.append(sleeper(machine, env=variables).pid)

    async def test(app, pilot):
        await until_shown(pilot, "sleep 600")
        await pilot.press("enter", "slash", *"zz_")
        screen = await until_shown(pilot, "ZZ_HF_TOKEN=***", "ZZ_DB=pg://me:***@db/x", "ZZ_PLAIN=[red]�[2J")
        assert "hunter2" not in screen and "GPULOCK_DIR" not in screen and str(machine.work) in screen

    fly(feed, test)


def test_each_signal_reaches_my_process(machine, feed):
    processes = {key: sleeper(machine) for key in "itK"}
    processes["t"].send_signal(signal.SIGSTOP)

    async def test(app, pilot):
        await until_shown(pilot, "Queue")
        await pilot.press("p")
        for key, process in processes.items():
            feed.on_gpu[:] = [process.pid]
            await until_shown(pilot, f"▸{process.pid}")
            await pilot.press("x", "k")
            assert is_alive(process.pid) and f"Signal process {process.pid}?" in shown(app)
            await pilot.press(key)
            await until_shown(pilot, f"was sent to process {process.pid}")
        assert app.snapshot.enabled

    fly(feed, test, (80, 24))
    assert [process.wait(PATIENCE) for process in processes.values()] == [-2, -15, -9]


def test_a_pid_that_has_passed_to_another_process_is_left_alone(machine):
    process = sleeper(machine)
    for started in (pid_of(process).started - 1, None):
        with pytest.raises(GpulockError, match="already ended"):
            signal_mine(Pid(process.pid, started), signal.SIGKILL)
        assert not any(Inspector(machine.folders).read(Wish(root=Pid(process.pid, started))))
    assert process.poll() is None


def test_a_colleagues_process_is_neither_signalled_nor_read_nor_claimed(machine):
    need_root()
    theirs, mine = sleeper(machine, uid=ML2), sleeper(machine)
    with pytest.raises(GpulockError, match="only they can"):
        signal_mine(pid_of(theirs), signal.SIGKILL)
    machine.folders.prepare()
    inspector = Inspector(machine.folders)
    details = inspector.read(Wish(root=pid_of(theirs)))
    assert details.command == "sleep 600" and details.environment is None and theirs.poll() is None

    ticket = Ticket(Job("f2", pid=mine.pid), namespace=procfs.pid_namespace(), roots=(pid_of(mine), pid_of(theirs)))
    held = machine.folders.jobs.publish("f2.json", encode_ticket(ticket), 0o644, locked=True)
    os.fchown(held, ML2, ML2)
    details = inspector.read(Wish("f2"))
    os.close(held)
    assert [each.pid for each in details.processes] == [theirs.pid] and not details.command


def test_z_spans_a_week_in_the_charts_and_the_explorer(machine, feed):
    wait_for(lambda: feed.latest)
    fill(machine.folders, now := time.time(), 2, skip=lambda at: at > now - 6 * DAY)

    async def test(app, pilot):
        await pilot.press("z", "z")
        screen = await until(pilot, lambda screen: "-24h" in screen and "reading…" not in screen)
        assert "peak 68.4G" not in screen
        await pilot.press("z")
        await until_shown(pilot, "Memory by job · 7d", "peak 68.4G", "train.py")
        await pilot.press("h", "down")
        await until_shown(pilot, "History of GPU 1", "peak 68.4G", "peak 100%", "peak 670W", "peak 80°C")
        await click_on(pilot, " 10m ")
        await until_shown(pilot, "peak 0.0G")
        assert app.snapshot.gpus[0].fan_percent is None
        await pilot.press("up", "enter")
        await until_shown(pilot, "Fan     61%")
        await pilot.press("escape")
        await until(pilot, lambda _: app.snapshot.gpus[0].fan_percent is None)

    fly(feed, test)
