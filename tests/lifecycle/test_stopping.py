"""A stopped job gets to save its work, and is never taken for one that has succeeded."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from gputop_lock.base import procfs
from gputop_lock.jobs.termination import Member, plan_round
from tests.lifecycle.scenes import (
    all_but,
    await_end,
    comes_free,
    job_of,
    kill_together,
    launch,
    python,
    read,
    send,
    started,
    touch,
    write,
)
from tests.support import PATIENCE, need, wait_for
from tests.support.machine import is_alive

LIMIT = 3
SCRIPTS = {
    "plain.sh": "#!/bin/sh\npython train.py\ntouch next\n",
    "tee.sh": "#!/usr/bin/env bash\nset -euo pipefail\npython train.py 2>&1 | tee log\ntouch next\n",
    "outer.sh": "bash tee.sh\ntouch next\n",
    "logged.sh": "exec > >(tee log) 2>&1\npython train.py\ntouch next\n",
    "loop.sh": "for seed in 1 2; do python train.py; done\n",
    "waits.sh": "python train.py &\nwait\ntouch next\n",
    "forwards.sh": "trap 'kill -TERM $pid; wait $pid; exit' TERM\npython train.py &\npid=$!\nwait $pid\ntouch next\n",
    "tidies.sh": "trap 'rm -f scratch' EXIT\npython train.py\ntouch next\n",
    "traps.sh": "trap 'exit 1' TERM\npython train.py\ntouch next\n",
    "launcher.py": "import subprocess\nsubprocess.run(['python', 'train.py'])\nopen('next', 'w')\n",
}
# Each with whether its output goes through tee.
LINES = {
    "python train.py": False,
    "python train.py | tee log": True,
    "python train.py 2>&1 | grep --line-buffered . | tee log": True,
    "python train.py && touch next": False,
    "(python train.py; touch next) | tee log": True,
    "bash plain.sh": False,
    "./plain.sh": False,
    "./tee.sh": True,
    "sh outer.sh": True,
    "bash logged.sh": True,
    "bash loop.sh": False,
    "bash waits.sh": False,
    "bash forwards.sh": False,
    "bash tidies.sh": False,
    "bash traps.sh": False,
    "python launcher.py": False,
    "yes | python train.py | tee log": True,
    "seq 2 | while read seed; do python train.py; done | tee log": True,
    "gpulock run -- python train.py": False,
}


@pytest.fixture
def machine(machine):
    machine.settings("kill_grace = 30")
    shutil.copy(Path(__file__).with_name("trainer.py"), machine.work / "train.py")
    for name, text in SCRIPTS.items():
        write(machine, name, text)
    return machine


def stop_the_trainer(machine, by="cancel"):
    """Returns once it and its workers have gone."""
    started(machine, "trainer")
    pid, job, *workers = read(machine, "trainer.started").split()
    canceller = machine.start("cancel", job) if by == "cancel" else None
    await_end(int(pid), *map(int, workers))
    assert canceller is None or canceller.wait(PATIENCE) == 0, canceller.stderr.read()
    assert comes_free(machine)


def assert_saved(machine, through_tee=False):
    assert read(machine, "checkpoint") == "saved\n"
    assert (machine.work / "signals").read_bytes() == bytes([signal.SIGTERM])
    assert len(read(machine, "trainer.started").splitlines()) == 1
    assert not (machine.work / "next").exists()
    assert not through_tee or "saving" in read(machine, "log")


@pytest.mark.parametrize("line", LINES)
def test_a_cancelled_trainer_saves_however_it_was_started(machine, line):
    launch(machine, "run", line)
    stop_the_trainer(machine)
    assert_saved(machine, LINES[line])


@pytest.mark.parametrize("command", ["python train.py", "./tee.sh", "bash forwards.sh"])
def test_a_trainer_that_is_the_command_itself_saves_at_the_time_limit(machine, command):
    process = machine.start("run", "--time", str(LIMIT), "--", *command.split())
    stop_the_trainer(machine, by="time")
    assert_saved(machine, LINES[command])
    assert process.wait(PATIENCE) == 124


@pytest.mark.parametrize("by", ["cancel", "time"])
@pytest.mark.parametrize("way", ["detach", "acquire", "batch"])
def test_a_trainer_saves_under_every_way_of_holding_a_gpu(machine, way, by):
    launch(machine, way, "./tee.sh", LIMIT if by == "time" else None)
    stop_the_trainer(machine, by)
    assert_saved(machine, through_tee=True)


@pytest.mark.parametrize("way", ["run", "detach", "acquire", "batch"])
def test_a_paused_script_does_not_keep_the_gpu_for_ever_when_gpulock_is_killed(machine, way):
    write(machine, "slow.sh", "trap exit TERM\nexec >/dev/null 2>&1\npython slow.py\n")
    slow = """import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: None)
print(os.getppid(), file=open("shell.started", "w"), flush=True)
while not os.path.exists("saved"):
    time.sleep(0.05)"""
    write(machine, "slow.py", slow)
    launch(machine, way, "exec bash slow.sh", LIMIT)
    shell = psutil.Process(started(machine, "shell"))
    wait_for(lambda: shell.status() == psutil.STATUS_STOPPED, "the script's pause")
    kill_together(all_but(machine, shell.pid))
    touch(machine, "saved")
    await_end(shell.pid)
    assert comes_free(machine)


def test_a_fork_that_is_paused_as_its_shell_is_told_gets_its_own_signal():
    template = procfs.process(os.getpid())
    shell, fork = (Member(template._replace(pid=pid, parent=pid - 1), is_shell=True, traps=True) for pid in (11, 12))
    due = plan_round([shell, fork], (), told=(), paused={11})
    assert (due.pause, due.terminate) == ([fork.process], [shell.process])
    assert plan_round([shell, fork], (), told={11}, paused={11, 12}).terminate == [fork.process]


def test_the_program_on_the_gpu_keeps_the_one_that_feeds_it(machine):
    feed = "sh -c 'echo $$ >feeder.started; exec sleep 600'"
    launch(machine, "run", f"{feed} | python train.py gpu | tee log", LIMIT)
    feeder = started(machine, "feeder")
    wait_for(lambda: read(machine, "signals"), "the trainer's TERM")
    assert is_alive(feeder) or read(machine, "checkpoint")
    stop_the_trainer(machine, by="time")
    assert_saved(machine)
    await_end(feeder)


@pytest.mark.parametrize("by", ["cancel", "time"])
def test_a_trainer_that_calls_acquire_itself_saves(machine, by):
    machine.spawn(sys.executable, "train.py", f"acquire={LIMIT if by == 'time' else 0}")
    started(machine, "trainer")
    if by == "cancel":
        machine.start("cancel", job_of(machine, "trainer"))
    await_end(started(machine, "trainer"))
    assert_saved(machine)
    assert comes_free(machine)


@pytest.mark.parametrize("by", ["cancel", "time"])
def test_a_stopped_script_without_a_handler_does_not_go_on_when_its_child_has_gone(machine, by):
    code = f"""with gputop_lock.acquire(time={LIMIT if by == "time" else None}):
    subprocess.run("python train.py | tee log", shell=True)
print("after the block")"""
    process = python(machine, code)
    stop_the_trainer(machine, by)
    assert_saved(machine, through_tee=True)
    assert (process.wait(PATIENCE), process.stdout.read()) == (-signal.SIGTERM, "saving\n")


def test_a_trainer_saves_when_its_batch_is_interrupted(machine):
    runner = launch(machine, "batch", "./tee.sh")
    started(machine, "trainer")
    runner.send_signal(signal.SIGINT)
    stop_the_trainer(machine, by="the runner")
    assert_saved(machine, through_tee=True)


def test_a_detached_trainer_saves_with_the_lock_off(machine):
    machine.gpulock("off")
    job = launch(machine, "detach", "GPULOCK_JOB=none ./tee.sh").stdout.readline().strip()
    started(machine, "trainer")
    assert machine.gpulock("cancel", job).returncode == 0
    assert_saved(machine, through_tee=True)


@pytest.mark.parametrize(
    ("way", "by"), [("run", "cancel"), ("acquire", "cancel"), ("acquire", "time"), ("batch", "cancel")]
)
def test_the_helpers_of_a_trainer_that_will_not_go_live_until_the_grace_ends(machine, way, by):
    machine.settings("kill_grace = 3")
    launch(machine, way, "python train.py stubborn | tee log", LIMIT if by == "time" else None)
    stop_the_trainer(machine, by)
    assert_saved(machine, through_tee=True)


POLITE = """signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
with gputop_lock.acquire():
    open("job.started", "w").write(f"{os.getpid()} {os.environ['GPULOCK_JOB']}")
    time.sleep(600)"""
POLITE_LINE = "trap 'exit 0' TERM; ./stay job & wait"


@pytest.mark.parametrize("way", ["run", "detach", "detach with the lock off", "acquire"])
def test_wait_gives_143_for_a_cancelled_job_that_exits_with_0(machine, way):
    if way.endswith("off"):
        machine.gpulock("off")
    process = python(machine, POLITE) if way == "acquire" else launch(machine, way.split()[0], POLITE_LINE)
    started(machine, "job")
    job = process.stdout.readline().strip() if way.startswith("detach") else job_of(machine, "job")
    early = machine.start("wait", job)
    assert machine.gpulock("cancel", job).returncode == 0
    assert (early.wait(PATIENCE), machine.gpulock("wait", job).returncode) == (143, 143)


def test_wait_finds_a_job_that_has_freed_its_gpus_and_has_yet_to_be_recorded(machine):
    ledger = time.strftime("events-%Y%m%d-0000.jsonl", time.gmtime())
    late = need("strace"), "-f", "-o", "/dev/null", "-P", ledger, "-e", "inject=openat:delay_enter=1500000:when=1"
    launch(machine, "run", "./stay job; exit 3", prefix=late)
    job = job_of(machine, "job")
    touch(machine, "job.go")
    wait_for(lambda: not machine.board().claims())
    assert machine.gpulock("wait", job).returncode == 3


@pytest.mark.parametrize("command", [f'bash -c "{POLITE_LINE}"', "python polite.py"], ids=["shell", "python"])
def test_what_follows_a_cancelled_job_that_exits_with_0_does_not_run(machine, command):
    write(machine, "polite.py", f"import os, signal, sys, time, gputop_lock\n{POLITE}")
    shell = machine.spawn("bash", "-c", f"gpulock run -- {command} && touch next; echo $?")
    assert machine.gpulock("cancel", job_of(machine, "job")).returncode == 0
    assert shell.communicate(timeout=PATIENCE)[0] == "143\n"
    assert not (machine.work / "next").exists()


SWEEP = """command = '''cd {spec_dir}; [ -e resumed ] && exec echo score {x}
echo $$ {x} >trial{trial}.started; exec sleep 600'''
trials = 2
parameters.x = { low = 1, high = 1000000 }
metric.pattern = 'score (\\d+)'
"""


@pytest.mark.parametrize("order", ["all at once", "gpulock is scheduled last", "gpulock is signalled last"])
def test_trials_that_a_shutdown_ended_run_again(machine, order):
    machine.driver.gpus(2)
    write(machine, "sweep.toml", SWEEP)
    machine.start("sweep", "sweep.toml")
    pids = started(machine, "trial0"), started(machine, "trial1")
    picks = [int(read(machine, f"trial{number}.started").split()[1]) for number in range(2)]
    everyone = machine.processes()
    trials, ours = [each for each in everyone if each.pid in pids], [each for each in everyone if each.pid not in pids]
    if order == "all at once":
        send(everyone, signal.SIGTERM)
    else:
        send(ours if "scheduled" in order else [], signal.SIGSTOP)
        send(trials, signal.SIGTERM)
        await_end(*pids)
        send(ours, signal.SIGTERM)
        send(ours if "scheduled" in order else [], signal.SIGCONT)
    wait_for(lambda: not machine.processes(), "the sweep's end")
    touch(machine, "resumed")
    report = json.loads(machine.gpulock("sweep", "sweep.toml", "--json").stdout)
    assert [(each["state"], each["value"]) for each in report["trials"]] == [("complete", pick) for pick in picks]


def test_a_trial_that_alone_gets_term_has_failed(machine):
    launch(machine, "sweep", "kill -TERM $$").wait(PATIENCE)
    record = json.loads(read(machine, "sweep.toml.gpulock/trials/0000/trial.json"))
    assert record["state"] == "failed"
