"""A grant from `acquire` lasts as long as its work does, and leaves the caller's program as it was."""

import signal
import subprocess
import sys

import pytest

from tests.lifecycle.scenes import (
    await_end,
    comes_free,
    is_held,
    job_of,
    launch,
    python,
    read,
    started,
    touch,
)
from tests.support import PATIENCE, wait_for
from tests.support.machine import is_alive

DETACH = "subprocess.run('gpulock run --detach -- ./stay inner'.split(), check=True)"
WAYS_OUT = {
    "the block ends": f"with gputop_lock.acquire():\n    {DETACH}\nopen('left', 'w').write('1')\ninput()",
    "release": f"grant = gputop_lock.acquire()\n{DETACH}\ngrant.release()\nopen('left', 'w').write('1')\ninput()",
    "the script ends": f"gputop_lock.acquire()\n{DETACH}",
    "an exception": f"with gputop_lock.acquire():\n    {DETACH}\n    1 / 0",
    "kill -9": f"with gputop_lock.acquire():\n    {DETACH}\n    os.kill(os.getpid(), 9)",
}


def leave_a_detached_job(machine, way_out):
    machine.settings("leftover_grace = 0")
    process = python(machine, WAYS_OUT[way_out])
    wait_for(lambda: read(machine, "left") or process.poll() is not None, "the script to leave its block")
    return process, started(machine, "inner")


@pytest.mark.parametrize("way_out", WAYS_OUT)
def test_a_detached_job_keeps_the_grant_that_it_was_started_in(machine, way_out):
    leave_a_detached_job(machine, way_out)
    assert is_held(machine, 2)
    touch(machine, "inner.go")
    assert comes_free(machine)


def test_a_detached_job_keeps_the_grant_of_a_batch_task(machine):
    machine.settings("leftover_grace = 0")
    launch(machine, "batch", "gpulock run --detach -- ./stay inner")
    started(machine, "inner")
    assert is_held(machine, 2)
    touch(machine, "inner.go")
    assert comes_free(machine)


def test_cancelling_a_grant_that_outlived_its_block_ends_the_work_and_spares_the_script(machine):
    script, inner = leave_a_detached_job(machine, "the block ends")
    done = machine.gpulock("cancel", job_of(machine, "inner"))
    assert done.returncode == 0, done.stderr
    await_end(inner)
    assert comes_free(machine) and is_alive(script.pid)


CHILDREN = {
    "subprocess": "subprocess.Popen(['./stay', 'child', {use!r}])",
    "own session": "subprocess.Popen(['./stay', 'child', {use!r}], start_new_session=True)",
    "orphan": "os.system('./stay child {use} &')",
    "own environment": "subprocess.Popen(['env', '-u', 'GPULOCK_JOB', './stay', 'child', {use!r}])",
    "fork": "os.fork() or (subprocess.run(['./stay', 'child', {use!r}]), os._exit(0))",
}


@pytest.mark.parametrize("child", ["own session", "orphan", "own environment"])
def test_a_child_on_the_gpu_keeps_the_grant_of_a_killed_process(machine, child):
    machine.settings("leftover_grace = 1")
    parent = python(machine, f"with gputop_lock.acquire():\n    {CHILDREN[child].format(use='gpu')}\n    input()")
    started(machine, "child")
    parent.kill()
    parent.wait()
    assert is_held(machine, 4)
    touch(machine, "child.go")
    assert comes_free(machine)


def start_a_child_and_die(machine, child, use):
    code = f"with gputop_lock.acquire():\n    {CHILDREN[child].format(use=use)}\n    os.kill(os.getpid(), 9)"
    assert python(machine, code).wait(PATIENCE) == -signal.SIGKILL
    return started(machine, "child")


def test_a_child_that_has_yet_to_reach_the_gpu_keeps_the_grant_of_a_killed_process(machine):
    machine.settings("leftover_grace = 4")
    start_a_child_and_die(machine, "subprocess", "later")
    assert is_held(machine)
    touch(machine, "child.gpu")
    assert is_held(machine, 6)
    touch(machine, "child.go")
    assert comes_free(machine)


@pytest.mark.parametrize("child", ["subprocess", "fork"])
def test_a_child_that_never_uses_the_gpu_keeps_it_only_for_the_grace(machine, child):
    machine.settings("leftover_grace = 4")
    pid = start_a_child_and_die(machine, child, "never")
    assert is_held(machine)
    assert comes_free(machine) and is_alive(pid)


def test_a_killed_process_without_children_frees_its_gpu_without_a_grace(machine):
    assert python(machine, "gputop_lock.acquire()\nos.kill(os.getpid(), 9)").wait(PATIENCE) == -signal.SIGKILL
    assert not is_held(machine, 3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_script_that_reaches_its_end_holds_until_its_workers_have(machine, method):
    """Importing the pool first has multiprocessing join its workers after later exit handlers have run."""
    machine.settings("leftover_grace = 0")
    code = f"""import multiprocessing.pool
if __name__ == "__main__":
    gputop_lock.acquire()
    multiprocessing.get_context({method!r}).Process(target=os.system, args=["./stay worker"]).start()"""
    process = python(machine, code)
    started(machine, "worker")
    assert is_held(machine, 2)
    touch(machine, "worker.go")
    assert process.wait(PATIENCE) == 0
    assert comes_free(machine)
    assert [event.kind for event in machine.events() if "script.py" in event.cmd] == ["ran"]


POOL = """import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def work(name):
    signal.signal(signal.SIGTERM, signal.SIG_IGN if name == "stubborn" else signal.SIG_DFL)
    with open(f"{{os.environ['NVML_SIM']}}/procs/{{os.getpid()}}", "w") as use:
        print("gpu=0 mem=2000 util=90", file=use)
    with open(f"{{name}}.started", "w") as note:
        print(os.getpid(), os.environ["GPULOCK_JOB"], file=note)
    time.sleep(600)

if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with gputop_lock.acquire(time={limit}), ProcessPoolExecutor(2, context) as pool:
        list(pool.map(work, ["meek", "stubborn"]))"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("ending", ["time", "cancel"])
def test_the_workers_of_a_killed_pool_can_still_be_stopped(machine, ending, method):
    machine.settings("kill_grace = 1")
    parent = python(machine, POOL.format(method=method, limit=5 if ending == "time" else None))
    workers = started(machine, "meek"), started(machine, "stubborn")
    parent.kill()
    assert parent.wait() == -signal.SIGKILL
    if ending == "cancel":
        done = machine.gpulock("cancel", job_of(machine, "meek"))
        assert done.returncode == 0, done.stderr
    await_end(*workers)
    assert comes_free(machine)


def test_a_child_forked_while_a_thread_takes_a_snapshot_can_take_one(machine):
    machine.driver.faults("nvmlDeviceGetUtil * hang 200")
    code = """import threading
def poll():
    while True:
        gputop_lock.snapshot()
        polled.set()
polled = threading.Event()
with gputop_lock.acquire():
    threading.Thread(target=poll, daemon=True).start()
    for _ in range(3):
        polled.clear()
        polled.wait()
        if os.fork() == 0:
            signal.alarm(12)
            seen = gputop_lock.snapshot()
            os._exit(10 * len(seen.gpus) + len(seen.running))
        print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    process = python(machine, code)
    for _ in range(3):
        assert process.stdout.readline() == "11\n"


@pytest.mark.parametrize("prefix", [(), ("gpulock", "run", "--")], ids=["alone", "under run"])
def test_a_forked_childs_report_arrives(machine, prefix):
    code = """with gputop_lock.acquire() as grant:
    grant.report(step=1, loss=0.5)
    if os.fork() == 0:
        grant.report(step=7, loss=0.25)
        os._exit(0)
    print(os.wait()[1])
    input()"""
    assert python(machine, code, *prefix).stdout.readline() == "0\n"

    def shown():
        return [(job["step"], job["loss"]) for job in machine.status()["running"]]

    wait_for(lambda: shown() == [(7, 0.25)], lambda: f"the child's report, not {shown()}", patience=10)


@pytest.mark.parametrize("closed", ["2>&-", "<&- >&- 2>&-"])
def test_a_script_without_stderr_waits_its_turn(machine, closed):
    holder = machine.hold().running()
    code = "with gputop_lock.acquire(name='mute'):\n    os.system('echo noise >&2; ./stay mute')"
    process = python(machine, code, "sh", "-c", f'exec "$@" {closed}', "sh")
    wait_for(lambda: list(machine.dir.glob("waiting/*.json")), "its ticket")
    assert "#2" in machine.hold(name="later").queued().reason
    assert [job["name"] for job in machine.status()["waiting"]] == ["mute", "later"]
    holder.finish()
    started(machine, "mute")
    assert [job["name"] for job in machine.status()["running"]] == ["mute"]
    touch(machine, "mute.go")
    assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("code", ["-9999", "-9", "256", "2**70", "'no data'"])
def test_any_exit_code_gives_pythons_usual_status(machine, code):
    usual = subprocess.run([sys.executable, "-c", f"import sys; sys.exit({code})"], capture_output=True, text=True)
    process = python(machine, f"with gputop_lock.acquire():\n    sys.exit({code})")
    errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == usual.returncode and "Traceback" not in errors, errors
    assert [event.exit_status for event in wait_for(machine.events)] == [usual.returncode]
