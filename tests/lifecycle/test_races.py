"""Work that replaces itself, forks, slips away or is interrupted at an awkward moment."""

import json
import shutil
import signal
import sys

import pytest

from tests.support import PATIENCE, need, need_root, wait_for
from tests.support.machine import is_alive

POOL = "multiprocessing.get_context('fork').Pool(2).map(time.sleep, [600] * 2)"
LOOP = "[subprocess.run(['sleep', '600'], capture_output=True) for _ in range(10**6)]"


def python(machine, code, *prefix):
    imports = "import gputop_lock, multiprocessing, os, signal, subprocess, sys, threading, time"
    return machine.spawn(*prefix, sys.executable, "-uc", f"{imports}\n{code}")


@pytest.mark.parametrize("work", [POOL, LOOP], ids=["pool", "loop"])
@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None"], ids=["no handler", "handler"])
def test_the_limit_ends_a_process_that_replaces_its_children(one_gpu, work, handler):
    one_gpu.settings("kill_grace = 1")
    code = f"signal.signal(signal.SIGTERM, {handler})\nwith gputop_lock.acquire(time=1):\n    {work}"
    assert python(one_gpu, code).wait(PATIENCE) in (-signal.SIGTERM, -signal.SIGKILL)
    wait_for(lambda: not one_gpu.processes())
    assert [event.exit_status for event in one_gpu.events()] == [124]


def test_a_child_that_is_forked_during_the_upkeep_can_leave_the_block(one_gpu):
    code = """with gputop_lock.acquire() as grant:
    taken, forked = threading.Event(), threading.Event()
    def upkeep():
        with grant._turn:
            taken.set(), forked.wait()
    threading.Thread(target=upkeep).start(), taken.wait()
    if not os.fork():
        sys.exit(7)
    forked.set()
    print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert python(one_gpu, code).communicate(timeout=PATIENCE)[0] == "7\n"


def test_an_orphan_keeps_the_grant_until_the_limit_ends_it(one_gpu):
    process = python(one_gpu, "gputop_lock.acquire(time=4); os.system('sleep 600 >/dev/null 2>&1 & echo $!')")
    orphan = int(process.communicate(timeout=PATIENCE)[0])
    assert [event.exit_status for event in wait_for(one_gpu.events)] == [124] and not is_alive(orphan)


def test_with_the_driver_down_an_idle_survivor_does_not_hold_for_ever(one_gpu):
    one_gpu.settings("leftover_grace = 1")
    one_gpu.status()
    one_gpu.driver.faults("nvmlInit * error 18")
    python(one_gpu, "gputop_lock.acquire(); subprocess.Popen(['sleep', '600'])").wait(PATIENCE)
    assert [event.kind for event in wait_for(one_gpu.events)] == ["ran"]


def test_ctrl_c_just_after_the_grant_leaves_nothing_held(machine):
    code = """from gputop_lock.jobs import lease
lease.memory_limits = lambda *_: signal.raise_signal(signal.SIGINT)
try:
    gputop_lock.acquire()
except KeyboardInterrupt:
    print(len(gputop_lock.snapshot().running))"""
    assert python(machine, code).communicate(timeout=PATIENCE)[0] == "0\n"


def test_as_a_containers_first_process_a_script_is_recorded_as_it_ended(one_gpu):
    need_root()
    python(one_gpu, "gputop_lock.acquire()", need("unshare"), "--pid", "--fork", "--mount-proc").wait(PATIENCE)
    assert [event.kind for event in one_gpu.events()] == ["ran"]


def test_nested_jobs_keep_their_host_and_their_memory_through_a_wipe(one_gpu):
    host = one_gpu.hold().running()
    inside = {"GPULOCK_JOB": host.id}
    nested = one_gpu.hold("--mem", "50g", env=inside).running()
    shutil.rmtree(one_gpu.dir, ignore_errors=True)
    wait_for(lambda: one_gpu.board().claims() and not one_gpu.is_free("--mem", "50g", env=inside))
    assert host.finish() == 0
    assert [job["name"] for job in json.loads(one_gpu.gpulock("status", "--json").stdout)["running"]] == [host.name]
    assert nested.finish() == 0


def test_a_job_does_not_nest_in_a_host_that_has_just_been_killed(one_gpu):
    host = one_gpu.hold().running()
    code = f"""from gputop_lock.base.folders import Folders
from gputop_lock.locks.board import Board
from gputop_lock.locks.nested import NestedHold
board = Board(Folders.locate())
[claim] = board.claims()
os.killpg({host.process.pid}, signal.SIGKILL)
while board.claim(claim.job.id):
    time.sleep(0.01)
print(NestedHold.begin(board.folders, claim))"""
    assert python(one_gpu, code).communicate(timeout=PATIENCE)[0] == "None\n"
