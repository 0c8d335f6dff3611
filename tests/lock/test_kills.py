"""The lock holds exactly as long as the work runs."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support import PATIENCE, need, wait_for
from tests.support.machine import is_alive


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("victims", [["front"], ["keeper"], ["front", "keeper"]])
def test_the_job_keeps_its_gpu_when_gpulock_is_killed(one_gpu, victims):
    job = one_gpu.hold().running()
    wait_for(lambda: one_gpu.status()["running"][0]["pid"] == job.pid)
    waiter = one_gpu.hold().queued()
    kill(*({"front": job.process.pid, "keeper": job.keeper}[victim] for victim in victims))
    assert is_alive(job.pid) and not one_gpu.is_free() and not waiter.started
    assert [each["pid"] for each in one_gpu.status()["running"]] == [job.pid]
    job.let_go()
    waiter.running()


@pytest.mark.parametrize("victim", ["front", "keeper"])
def test_output_and_the_record_outlive_either_of_gpulocks_processes(one_gpu, victim):
    reader, writer = os.pipe()
    front = one_gpu.start("run", "-c", "echo $PPID; read -r _; echo after; exit 9", stdin=reader)
    keeper = int(front.stdout.readline())
    kill(front.pid if victim == "front" else keeper)
    os.write(writer, b"\n")
    assert front.stdout.read() == "after\n"
    assert front.wait(PATIENCE) == (-9 if victim == "front" else 9)
    assert wait_for(one_gpu.events)[0].exit_status == 9
    assert one_gpu.is_free()
    os.close(reader)
    os.close(writer)


def test_after_a_takeover_the_callers_own_helpers_are_no_part_of_the_job(one_gpu):
    line = "exec gpulock run -c 'echo $PPID; read -r _; true' > >(cat)"
    front = one_gpu.spawn("bash", "-c", line, stdin=subprocess.PIPE)
    kill(int(front.stdout.readline()))
    front.communicate("\n", timeout=PATIENCE)
    assert front.returncode == 0 and one_gpu.is_free()


def test_a_killed_job_frees_its_gpu(one_gpu):
    job, waiter = one_gpu.hold().running(), one_gpu.hold().queued()
    kill(job.pid)
    assert job.process.wait(PATIENCE) == -9
    waiter.running()
    assert "signal 9" in one_gpu.events()[0].cause


def test_killing_everything_frees_the_gpu_and_leaves_no_ticket(one_gpu):
    job, waiter = one_gpu.hold().running(), one_gpu.hold().queued()
    os.killpg(job.process.pid, signal.SIGKILL)
    waiter.finish()
    assert os.listdir(one_gpu.dir / "jobs") == []


def test_a_background_child_keeps_the_lock_after_run_returns(one_gpu):
    done = one_gpu.gpulock("run", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
    assert done.returncode == 0 and "keep its GPUs" in done.stderr
    assert one_gpu.status()["running"][0]["lingering"]
    waiter = one_gpu.hold().queued()
    kill(int(done.stdout))
    waiter.running()


def test_a_background_childs_later_output_still_arrives(one_gpu):
    os.mkfifo(one_gpu.work / "go")
    front = one_gpu.start("run", "-c", "(read -r _ <go; echo later) &")
    assert front.wait(PATIENCE) == 0
    (one_gpu.work / "go").write_text("\n")
    assert front.stdout.read() == "later\n"


def test_a_child_that_leaves_the_session_holds_for_the_grace_period_only(one_gpu):
    one_gpu.settings("leftover_grace = 3")
    daemon = int(one_gpu.gpulock("run", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!").stdout)
    [event] = wait_for(one_gpu.events)
    assert event.seconds >= 3 and is_alive(daemon) and one_gpu.is_free()


@pytest.mark.parametrize("delay_ms", [0, 700])
def test_a_child_that_leaves_the_session_holds_for_as_long_as_it_is_on_the_gpu(one_gpu, delay_ms):
    one_gpu.driver.faults(f"nvmlDeviceGetPowerUsage * hang {delay_ms}")
    one_gpu.settings("leftover_grace = 4")
    worker = int(one_gpu.gpulock("run", "-c", "setsid simjob 100 50 600 >/dev/null 2>&1 & echo $!").stdout)
    assert one_gpu.gpulock("run", "--ignore-busy", "--wait", "7", "--", "true").returncode == 75
    kill(worker)
    wait_for(one_gpu.is_free)


def test_a_known_daemon_holds_nothing(one_gpu):
    tmux = [need("tmux"), "-f", "/dev/null", "-S", str(one_gpu.work / "socket")]
    assert one_gpu.gpulock("run", "--", *tmux, "new-session", "-d", "sleep 600").stderr == ""
    assert one_gpu.is_free()
    assert subprocess.run([*tmux, "has-session"]).returncode == 0


@pytest.mark.parametrize("what", ["lock files", "claim", "whole folder"])
def test_what_is_deleted_under_a_running_job_is_made_and_locked_again(one_gpu, what):
    job, waiter = one_gpu.hold().running(), one_gpu.hold().queued()
    if what == "whole folder":
        (one_gpu.root / "gone").mkdir()
        os.rename(one_gpu.dir, one_gpu.root / "gone" / "lock")
        shutil.rmtree(one_gpu.root / "gone", ignore_errors=True)
    for path in one_gpu.dir.glob({"lock files": "*lock", "claim": "jobs/*.json"}.get(what, "nothing")):
        path.unlink()

    def locked_again():
        files = [one_gpu.dir / "lock", *one_gpu.dir.glob("gpu-*.lock")]
        opened = {file.path for file in psutil.Process(job.keeper).open_files()}
        return len(files) == 2 and {str(file) for file in files} <= opened and one_gpu.board().claims()

    wait_for(locked_again)
    assert one_gpu.call("flock", "-n", one_gpu.dir / "lock", "true").returncode == 1
    wait_for(lambda: [each["name"] for each in one_gpu.status()["waiting"]] == [waiter.name])
    assert not waiter.started
    assert job.finish() == 0
    waiter.running()
