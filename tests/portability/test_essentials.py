"""One pass over all that leans on the kernel. `.ci/run` repeats it under gVisor, and on the oldest Python."""

import json
import os
import signal
import sys

from gputop_lock.base import procfs
from tests.support import PATIENCE, need, wait_for
from tests.support.machine import ML1, is_alive

# Two grandchildren in sessions of their own, the first an orphan.
TREE = "echo $(setsid sleep 600 >/dev/null & echo $!); sh -c 'setsid sleep 600 & echo $!; wait'"


def test_a_colleague_waits_shows_in_status_and_starts_when_the_holder_is_killed(one_gpu):
    holder = one_gpu.hold().running()
    waiter = one_gpu.hold(uid=ML1).queued()
    status = one_gpu.status()
    assert [[job["uid"] for job in status[part]] for part in ("running", "waiting")] == [[0], [ML1]]
    os.killpg(holder.process.pid, signal.SIGKILL)
    assert waiter.devices == "0" and waiter.finish() == 0
    assert one_gpu.is_free() and not list(one_gpu.dir.rglob("*.draft"))


def test_cancel_ends_a_waiter_and_a_holders_whole_tree(one_gpu):
    front = one_gpu.start("run", "--name", "tree", "-c", TREE)
    grandchildren = [int(front.stdout.readline()) for _ in range(2)]
    waiter = one_gpu.hold().queued()
    assert one_gpu.gpulock("cancel", "tree", waiter.name).returncode == 0
    assert waiter.process.wait(PATIENCE) == 75 and not waiter.started
    assert not any(map(is_alive, grandchildren)) and one_gpu.is_free()


def test_a_time_limit_ends_the_whole_tree(one_gpu):
    done = one_gpu.gpulock("run", "--time", "2s", "-c", TREE)
    assert done.returncode == 124 and [is_alive(int(pid)) for pid in done.stdout.split()] == [False, False]


def test_a_background_child_keeps_the_gpu(one_gpu):
    child = int(one_gpu.gpulock("run", "-c", "sleep 600 >/dev/null 2>&1 & echo $!").stdout)
    waiter = one_gpu.hold().queued()
    os.kill(child, signal.SIGKILL)
    assert waiter.finish() == 0


def test_a_detached_job_is_watched_and_stopped_on_nan(one_gpu):
    script = "echo step 1 loss 0.5; for step in 2 3 4 5 6; do echo step $step loss nan; done; sleep 600"
    job = one_gpu.gpulock("run", "--detach", "--stop-on", "nan", "-c", script).stdout.strip()
    assert one_gpu.gpulock("wait", job).returncode not in (0, 2, 125)
    assert "step 1 loss 0.5" in one_gpu.gpulock("logs", job).stdout and one_gpu.is_free()


def test_nested_jobs_spread_over_the_grant_and_keep_it(machine):
    outer = machine.hold("--gpus", "2").running()
    guests = [machine.hold("--gpus", "1", env={"GPULOCK_JOB": outer.id}).running() for _ in range(2)]
    assert [guest.devices for guest in guests] == ["0", "1"]
    assert outer.finish() == 0 and guests[0].finish() == 0 and not machine.is_free("--devices", "0")
    assert guests[1].finish() == 0
    wait_for(lambda: machine.is_free("--devices", "0"))
    wait_for(lambda: machine.is_free() and len(list((machine.dir / "jobs").iterdir())) <= 1, "their files to go")


def test_a_plain_flock_keeps_out_all_jobs_but_its_own(one_gpu):
    one_gpu.folders.prepare()
    flock = need("flock"), one_gpu.dir / "lock"
    assert one_gpu.call(*flock, "gpulock", "run", "--wait", "0", "--", "true").returncode == 0
    holder = one_gpu.spawn(*flock, "sh", "-c", "echo held; exec sleep 600")
    holder.stdout.readline()
    assert not one_gpu.is_free()


def test_all_processes_agree_on_the_boot_and_the_pid_namespace(machine):
    script = "import json; from gputop_lock.base.procfs import *; print(json.dumps([boot_id(), pid_namespace()]))"
    theirs = json.loads(machine.call(sys.executable, "-c", script).stdout)
    assert theirs == [procfs.boot_id(), procfs.pid_namespace()] and all(theirs)


def test_doctor_finds_no_problem(machine):
    done = machine.gpulock("doctor")
    assert done.returncode == 0, done.stdout


def test_the_dashboard_shows_a_job_and_takes_keys(machine, terminal):
    machine.hold(name="first").running()
    shell = terminal()
    shell.type("gpulock-tui; echo status=$?")
    shell.shows("1 of 4 held", "first")
    for key, words in (("m", "Queue · mine"), ("Enter", "Owner"), ("h", "History of GPU"), ("C-p", "Search for")):
        shell.press(key)
        shell.shows(words)
    shell.press("C-c")
    shell.shows("status=0")
