import os
import signal
import subprocess
import sys

import pytest

from tests.support import PATIENCE, need, wait_for
from tests.support.machine import is_alive

FAKE_CUDA = """
static int ready;
int cuInit(int flags) { ready = 1; return 0; }
int cuDeviceGetCount(int *count) { return ready ? 0 : 3; }
"""


def python(machine, code, *prefix):
    return machine.spawn(*prefix, sys.executable, "-uc", f"import os, gputop_lock\n{code}", stdin=subprocess.PIPE)


def test_acquire_takes_its_turn_in_the_same_queue_and_puts_the_environment_back(machine):
    holder = machine.hold("--gpus", "3").running()
    process = python(
        machine,
        """with gputop_lock.acquire(gpus=2, mem="8g", name="mine") as grant:
    [job] = gputop_lock.snapshot().running
    print(os.environ["CUDA_VISIBLE_DEVICES"], grant.gpus, job.id == grant.id)
    input()
print(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("GPULOCK_JOB"))
input()""",
    )
    assert "is waiting" in process.stderr.readline()
    holder.finish()
    assert process.stdout.readline() == "0,1 (0, 1) True\n"
    assert [(job["name"], job["pid"], job["need_mib"]) for job in machine.status()["running"]] == [
        ("mine", process.pid, 8192)
    ]
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "None None\n"
    assert machine.is_free("--gpus", "all")


@pytest.mark.parametrize("prefix", [(), ("gpulock", "run", "--")])
def test_reports_feed_the_autopilot_alone_or_under_run(machine, prefix):
    code = """with gputop_lock.acquire() as grant:
    grant.report(step=10, loss=0.31)
    grant.report(step=11, loss=float("nan"))
    input()"""
    python(machine, code, *prefix)
    wait_for(lambda: [alert["kind"] for alert in machine.status()["alerts"]] == ["nan"])
    assert [(job["step"], job["loss"]) for job in machine.status()["running"]] == [(11, 0.31)]


def test_failures_are_typed_and_an_exception_frees_the_gpu(machine):
    code = """for arguments in ({"gpus": 9}, {"mem": "lots"}, {"devices": [0], "wait": 0}, {}):
    try:
        with gputop_lock.acquire(**arguments):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    except Exception as error:
        print(type(error).__name__)"""
    machine.hold().running()
    assert python(machine, code).communicate()[0].split() == ["UsageError", "UsageError", "BusyError", "RuntimeError"]
    assert machine.events()[-1].cause.startswith("out of memory") and machine.is_free("--gpus", "3")


def test_a_forked_worker_neither_frees_the_grant_nor_keeps_it(one_gpu):
    code = """import sys, time
with gputop_lock.acquire():
    if os.fork() == 0:
        sys.exit()
    os.wait()
    if os.fork() == 0:
        time.sleep(600)
    print(len(gputop_lock.snapshot().running))
print(len(gputop_lock.snapshot().running))"""
    process = python(one_gpu, code)
    assert [process.stdout.readline() for _ in range(2)] == ["1\n", "0\n"]


def test_cancel_ends_the_process(one_gpu):
    process = python(one_gpu, "with gputop_lock.acquire() as grant:\n    print(grant.id)\n    input()")
    assert one_gpu.gpulock("cancel", process.stdout.readline().strip()).returncode == 0
    assert process.wait(PATIENCE) == -signal.SIGTERM
    assert [event.kind for event in one_gpu.events()] == ["cancelled"]


@pytest.fixture
def cuda(machine):
    """Python that loads a stand-in for libcuda with the two calls that matter here."""
    library = machine.work / "libcuda.so.1"
    command = [need("cc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-xc", "-"]
    subprocess.run(command, input=FAKE_CUDA, text=True, check=True)
    return f"import ctypes\ncuda = ctypes.CDLL('{library}')\n"


def test_cuda_initialised_before_the_grant_is_said_clearly(machine, cuda):
    code = """cuda.cuInit(0)
with gputop_lock.acquire(devices=[2], keep_visible=True) as grant:
    print(grant.gpus)
with gputop_lock.acquire():
    print("too late")"""
    output, errors = python(machine, cuda + code).communicate()
    assert output == "(2,)\n" and "UsageError: CUDA was initialised before the grant" in errors


def test_a_second_grant_is_for_the_gpu_that_cuda_was_initialised_on(machine, cuda):
    code = """with gputop_lock.acquire(devices="2"):
    cuda.cuInit(0)
with gputop_lock.acquire() as grant:
    print(grant.gpus)"""
    assert python(machine, cuda + code).communicate() == ("(2,)\n", "")


def test_at_the_time_limit_stubborn_children_go_before_the_lock_does(one_gpu):
    one_gpu.settings("kill_grace = 1")
    code = """import subprocess
with gputop_lock.acquire(time=1):
    subprocess.Popen("trap '' TERM; echo $$; exec sleep 600", shell=True)
    input()"""
    process = python(one_gpu, code)
    child = int(process.stdout.readline())
    assert process.wait(PATIENCE) == -signal.SIGTERM
    wait_for(lambda: not is_alive(child))


def test_asking_again_and_again_piles_up_nothing(machine):
    machine.hold("--gpus", "all").running()
    code = """import contextlib
for attempt in range(30):
    with contextlib.suppress(gputop_lock.BusyError), gputop_lock.acquire(wait=0):
        pass
    print(len(os.listdir("/proc/self/fd")))"""
    counts = list(map(int, python(machine, code).communicate()[0].split()))
    assert len(counts) == 30 and counts[-1] <= counts[0]


def test_a_second_thread_cannot_slip_into_the_first_ones_grant(machine):
    code = """from concurrent.futures import ThreadPoolExecutor
with gputop_lock.acquire():
    print(ThreadPoolExecutor().submit(lambda: gputop_lock.acquire().__enter__()).exception())"""
    assert "another thread" in python(machine, code).communicate()[0]


def test_a_grant_works_without_a_with_block_as_in_a_notebook(one_gpu):
    code = """grant = gputop_lock.acquire(devices=0)
gputop_lock.acquire()  # the cell is run again
print(len(gputop_lock.snapshot().running))
gputop_lock.release()
print(len(gputop_lock.snapshot().running), os.environ.get("GPULOCK_JOB"), repr(grant).endswith("[0], released>"))
gputop_lock.acquire(name="until the end")"""
    output, notices = python(one_gpu, code).communicate()
    assert output == "1\n0 None True\n" and notices.count("already") == 1
    assert one_gpu.events()[-1].name == "until the end"


def test_no_thread_stays_behind_in_the_callers_program(machine):
    code = "gputop_lock.snapshot(); gputop_lock.acquire().release(); print(dir(gputop_lock)); input()"
    process = python(machine, code)
    assert "'acquire'" in process.stdout.readline()
    wait_for(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 1)
