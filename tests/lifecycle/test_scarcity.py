"""Jobs on a machine that is short of descriptors, disk, inodes, GPU memory, threads, a home or its state folder."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.lifecycle.scenes import (
    all_but,
    await_end,
    comes_free,
    is_held,
    job_of,
    kill_together,
    launch,
    python,
    read,
    sabotage,
    send,
    started,
    touch,
)
from tests.support import PATIENCE, lacking, need, need_root, wait_for
from tests.support.machine import ML1, ML2, words_of

FEW_DESCRIPTORS = "sh", "-c", 'ulimit -n 64; exec "$@"', "sh"


@pytest.mark.parametrize("way", ["run", "detach", "batch"])
def test_with_few_descriptors_the_command_still_holds_the_locks(machine, way):
    launch(machine, way, "exec ./stay job >/dev/null 2>&1", prefix=FEW_DESCRIPTORS)
    wait_for(lambda: read(machine, "job.started") or not machine.processes(), "the job's start")
    assert read(machine, "job.started")
    kill_together(all_but(machine, started(machine, "job")))
    assert is_held(machine)
    touch(machine, "job.go")
    assert comes_free(machine)


@pytest.mark.parametrize("way", ["batch", "sweep", "acquire"])
def test_with_few_descriptors_work_on_eight_gpus_gets_done(machine, way):
    machine.driver.gpus(8)
    process = launch(machine, way, "echo score 1 | tee done", prefix=FEW_DESCRIPTORS)
    output = process.communicate(timeout=PATIENCE)
    assert (process.returncode, read(machine, "done")) == (0, "score 1\n"), output


# Takes whatever room there is or comes free, and says so the first time that there is none.
FILL = """import itertools, os, sys, time
folder, lacking, said = sys.argv[1], sys.argv[2], False
for number in itertools.count():
    try:
        with open(f"{folder}/{number if lacking == 'inodes' else 0}", "ab", buffering=0) as file:
            file.write(bytes(4096 if lacking == "space" else 0))
    except OSError:
        said = said or not print("full", flush=True)
        time.sleep(0.01)
"""


class Disk:
    def __init__(self, machine):
        self._machine, self._folder = machine, machine.dir / "filler"

    def use_up(self, what):
        self._folder.mkdir()
        self._filler = self._machine.spawn(sys.executable, "-c", FILL, self._folder, what)
        assert self._filler.stdout.readline() == "full\n"

    def make_room(self):
        self._filler.kill()
        self._filler.wait()
        shutil.rmtree(self._folder)


@pytest.fixture
def disk(machine):
    """A small file system for the state folder, on which one job has run."""
    need_root()
    machine.dir.mkdir()
    options = "size=256k,nr_inodes=100,mode=1777"
    if subprocess.run([need("mount"), "-t", "tmpfs", "-o", options, "tmpfs", machine.dir]).returncode:
        lacking("the right to mount a tmpfs")
    try:
        assert machine.is_free()
        yield Disk(machine)
    finally:
        subprocess.run(["umount", "--lazy", machine.dir], check=True)


def start_on_a_short_disk(disk, what, start):
    """Without space a job can start; without inodes it has to be there already."""
    if what == "space":
        disk.use_up(what)
    result = start()
    if what == "inodes":
        disk.use_up(what)
    return result


@pytest.mark.parametrize(("what", "way"), [("space", "run"), ("space", "acquire"), ("inodes", "run")])
def test_on_a_short_disk_a_nested_job_runs(machine, disk, what, way):
    line = "./stay outer; gpulock run --wait 5 -- true 2>said; echo $? >status"
    start_on_a_short_disk(disk, what, lambda: (launch(machine, way, line), started(machine, "outer")))
    touch(machine, "outer.go")
    assert wait_for(lambda: read(machine, "status")) == "0\n", read(machine, "said")


@pytest.mark.parametrize(("what", "way"), [("space", "run"), ("space", "acquire"), ("inodes", "detach")])
def test_on_a_short_disk_a_running_job_can_be_cancelled(machine, disk, what, way):
    _, pid = start_on_a_short_disk(disk, what, lambda: (launch(machine, way, "./stay job"), started(machine, "job")))
    done = machine.gpulock("cancel", job_of(machine, "job"))
    assert done.returncode == 0, done.stderr
    await_end(pid)


@pytest.mark.parametrize(("what", "by"), [("space", "--all"), ("inodes", "id")])
def test_on_a_short_disk_a_waiter_can_be_cancelled(machine, disk, what, by):
    machine.outsider("gpu=0 mem=80000 util=90")
    waiter = start_on_a_short_disk(disk, what, lambda: machine.hold().queued())
    done = machine.gpulock("cancel", waiter.reason.split()[1] if by == "id" else by)
    assert done.returncode == 0, done.stderr
    assert waiter.process.wait(10) == 75


def goes_on(process, seconds):
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return True
    return False


def test_a_waiter_whose_turn_comes_without_inodes_starts_once_there_is_room(machine, disk):
    outsider = machine.outsider("gpu=0 mem=80000 util=90")
    first, second = machine.hold().queued(), machine.hold().queued()
    disk.use_up("inodes")
    outsider.kill()
    outsider.wait()
    assert goes_on(first.process, 3), first.process.stderr.read()
    disk.make_room()
    assert first.running() and not second.started
    assert (first.finish(), second.finish()) == (0, 0)


def test_a_job_that_arrives_without_inodes_starts_once_there_is_room(machine, disk):
    disk.use_up("inodes")
    job = machine.hold()
    assert goes_on(job.process, 2), job.process.stderr.read()
    assert machine.gpulock("run", "--wait", "0", "--", "true").returncode in (75, 125)
    disk.make_room()
    assert job.finish() == 0


def nested(name, *options):
    return f"gpulock run {' '.join(options)} -- ./stay {name} 2>{name}.said; echo $? >{name}.status"


def after(name):
    return f"until [ -e {name}.started ]; do sleep 0.05; done"


def waits(machine, name):
    wait_for(lambda: read(machine, f"{name}.started") or "is waiting" in read(machine, f"{name}.said"), name)
    return not read(machine, f"{name}.started")


@pytest.mark.parametrize(("way", "mode"), [("run", ""), ("run", "--share"), ("acquire", ""), ("batch", "")])
def test_a_nested_job_waits_for_the_memory_that_another_has_asked_for(machine, way, mode):
    first, second = nested("first", "--mem 50g", mode), nested("second", "--mem 50g", mode)
    launch(machine, way, f"({first}) & {after('first')}; {second}; wait")
    assert waits(machine, "second")
    touch(machine, "first.go")
    touch(machine, "second.go")
    assert wait_for(lambda: read(machine, "second.status")) == "0\n"
    assert started(machine, "second")


def test_of_nested_jobs_that_come_together_one_has_the_memory_at_a_time(machine):
    one = "gpulock run --mem 50g -- sh -c 'mkdir inside && sleep 0.3 && rmdir inside'; echo $?"
    done = machine.gpulock("run", "-c", f"for _ in 1 2 3 4; do ({one}) & done; wait")
    assert done.stdout.split() == ["0"] * 4, done.stderr


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_nested_job_gives_up_when_its_wait_runs_out(machine, seconds):
    touch(machine, "second.go")
    first, second = nested("first", "--mem 50g"), nested("second", "--mem 50g", f"--wait {seconds}")
    launch(machine, "run", f"({first}) & {after('first')}; {second}; wait")
    assert wait_for(lambda: read(machine, "second.status")) == "75\n"
    assert not read(machine, "second.started")


def test_a_nested_acquire_minds_the_memory_of_a_nested_job(machine):
    code = """subprocess.Popen("gpulock run --mem 50g -- ./stay first".split())
while not os.path.exists("first.started"):
    time.sleep(0.05)
for mem in ("50g", "20g"):
    try:
        with gputop_lock.acquire(mem=mem, wait=0):
            print("granted")
    except gputop_lock.BusyError:
        print("busy")"""
    process = python(machine, code, "gpulock", "run", "--")
    assert [process.stdout.readline() for _ in range(2)] == ["busy\n", "granted\n"]


def test_the_memory_of_a_killed_nested_job_goes_to_the_next(machine):
    first, second = nested("first", "--mem 50g"), nested("second", "--mem 50g")
    launch(machine, "run", f"({first}) & {after('first')}; {second}; wait")
    assert waits(machine, "second")
    kill_together([each for each in machine.processes() if words_of(each)[-2:] == ["./stay", "first"]])
    assert started(machine, "second")


@pytest.mark.parametrize(("gpus", "mem"), [(1, "30g"), (2, "50g")])
def test_nested_jobs_that_fit_run_together(machine, gpus, mem):
    machine.driver.gpus(gpus)
    first, second = (nested(name, "--gpus 1", f"--mem {mem}") for name in ("first", "second"))
    machine.start("run", "--gpus", "all", "-c", f"({first}) & {after('first')}; {second}; wait")
    assert not waits(machine, "second")


def test_forty_waiters_outlast_a_state_folder_that_is_deleted_again_and_again(machine):
    holder = machine.hold().running()
    alone = "mkdir inside && test -e released && rmdir inside"
    waiters = [machine.start("run", "--", "sh", "-c", alone) for _ in range(40)]
    for waiter in waiters:
        assert "is waiting" in waiter.stderr.readline()
    until = time.monotonic() + 5
    while time.monotonic() < until:
        shutil.rmtree(machine.dir, ignore_errors=True)
        time.sleep(0.002)
    assert [waiter.stderr.read() for waiter in waiters if waiter.poll() is not None] == []
    wait_for(lambda: len(machine.status()["waiting"]) == 40, "all to be back in the queue")
    touch(machine, "released")
    assert holder.finish() == 0
    assert [waiter.wait(PATIENCE) for waiter in waiters] == [0] * 40


def delete_the_state_folder(machine):
    gone = machine.root / "gone"
    machine.dir.rename(gone)
    shutil.rmtree(gone, ignore_errors=True)


@pytest.mark.parametrize(
    ("way", "fate"),
    [("run", "running"), ("run", "stopped"), ("run", "killed"), ("acquire", "stopped"), ("batch", "killed")],
)
def test_a_newcomer_to_a_deleted_state_folder_gets_no_gpu_of_a_running_job(machine, way, fate):
    launch(machine, way, "exec ./stay job >/dev/null 2>&1")
    others = all_but(machine, started(machine, "job"))
    if fate == "killed":
        kill_together(others)
    elif fate == "stopped":
        send(others, signal.SIGSTOP)
    delete_the_state_folder(machine)
    assert is_held(machine)
    assert is_held(machine, 4 if fate == "killed" else 0)  # the folder is no longer new to this one
    send(others, signal.SIGCONT)
    touch(machine, "job.go")
    assert comes_free(machine)


def test_a_colleague_new_to_a_deleted_state_folder_gets_the_gpu_that_is_free(machine):
    machine.driver.gpus(2)
    holder = machine.hold(uid=ML1).running()
    send(all_but(machine, holder.pid), signal.SIGSTOP)
    delete_the_state_folder(machine)
    assert (holder.devices, machine.hold(uid=ML2).devices) == ("0", "1")


def test_missing_parents_of_the_state_folder_are_open_to_colleagues(machine):
    env = {"GPULOCK_DIR": str(machine.root / "a" / "b" / "lock")}
    assert machine.is_free(uid=ML1, env=env, umask=0o027)
    assert machine.is_free(uid=ML2, env=env, umask=0o027)


@pytest.mark.parametrize("home", [("-u", "HOME"), ("HOME=",)], ids=["unset", "empty"])
def test_without_a_home_detach_says_so_and_makes_nothing(machine, home):
    before = sorted(os.listdir(machine.work))
    done = machine.call("env", "-u", "XDG_STATE_HOME", *home, "gpulock", "run", "--detach", "--", "true", uid=ML1)
    assert sorted(os.listdir(machine.work)) == before
    assert (done.returncode, done.stdout) in ((2, ""), (125, ""))
    assert "XDG_STATE_HOME" in done.stderr and "unexpectedly" not in done.stderr


def test_metrics_without_stdout_gives_no_traceback(machine):
    done = machine.call("sh", "-c", "gpulock metrics >&-", env={"GPULOCK_DEBUG": "1"})
    assert (done.returncode, done.stderr) == (0, "")


NO_THREADS = """import glob, os, threading
start = threading.Thread.start
def start_if_possible(thread):
    if {always} or glob.glob(os.environ["GPULOCK_DIR"] + "/jobs/*.json"):
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = start_if_possible
"""


@pytest.fixture(params=["from the start", "once granted"])
def no_threads(machine, request):
    assert machine.is_free()
    yield sabotage(machine, NO_THREADS.format(always=request.param == "from the start"))
    (machine.work / "state/gpulock/failures.log").unlink(missing_ok=True)


def test_without_threads_acquire_refuses_a_time_limit(machine, no_threads):
    code = """try:
    with gputop_lock.acquire(time=1):
        print("granted")
except gputop_lock.GpulockError:
    print("refused", os.environ.get("GPULOCK_JOB"))
input()"""
    process = python(machine, code, env=no_threads)
    assert process.stdout.readline() == "refused None\n", process.communicate("\n")
    assert comes_free(machine)


@pytest.mark.parametrize(("way", "status"), [("run", 124), ("batch", 1)])
def test_without_threads_a_commands_time_limit_holds(machine, no_threads, way, status):
    process = launch(machine, way, "./stay job", limit=1, env=no_threads)
    output = "".join(process.communicate(timeout=15))
    assert process.returncode == status and "time limit" in output, output
