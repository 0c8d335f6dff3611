"""A job under `gpulock run` behaves as it would without it."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import PATIENCE, wait_for
from tests.support.driver import uuid
from tests.support.machine import is_alive

COUNT_SIGNALS = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2])
if len(sys.argv) > 1:
    os.setpgid(0, 0)
print("ready", flush=True)
while (number := signal.sigwait([signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2])) != signal.SIGUSR2:
    print(number.name, flush=True)
"""


def environment_of(machine, *options, **spawn_options):
    done = machine.gpulock("run", *options, "--", "env", "-0", **spawn_options)
    assert done.returncode == 0, done.stderr
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def test_the_job_is_told_its_devices_and_otherwise_keeps_the_callers_environment(machine):
    machine.env |= {"LANG": "C", "ODD": "a\nb=c"}
    got = environment_of(machine, "--devices", "3,1", "--no-watch")
    assert got.pop("CUDA_VISIBLE_DEVICES") == "3,1"
    assert got.pop("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    assert got.pop("GPULOCK_GPU_UUIDS") == f"{uuid(3)},{uuid(1)}"
    assert got.pop("GPULOCK_JOB") == machine.events()[0].job
    assert got.pop("GPULOCK_ATTEMPT") == "1"
    del got["GPULOCK_REPORTS"]
    assert got == machine.env


@pytest.mark.parametrize(
    ("inherited", "options", "expected"),
    [
        ("2,3", [], "2,3"),
        ("2,3", ["--gpus", "1"], "2"),
        ("3,nonsense,0", [], "3"),
        (uuid(2)[:12], [], "2"),
        ("1,2", ["--devices", "2", "--keep-visible"], "1,2"),
    ],
)
def test_an_inherited_device_list_limits_the_choice(machine, inherited, options, expected):
    got = environment_of(machine, *options, env={"CUDA_VISIBLE_DEVICES": inherited})
    assert got["CUDA_VISIBLE_DEVICES"] == expected


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["-c", "exit 7"], 7),
        (["-c", "kill -TERM $$"], -signal.SIGTERM),
        (["-c", "kill -KILL $$"], -signal.SIGKILL),
        (["--", "no-such-program"], 127),
        (["--", ""], 127),
        (["--", "/etc/passwd"], 126),
        (["--", "./no-shebang", "5"], 5),
    ],
)
def test_the_exit_status_comes_back(one_gpu, command, status):
    (one_gpu.work / "no-shebang").write_text('exit "$1"\n')
    (one_gpu.work / "no-shebang").chmod(0o755)
    assert one_gpu.gpulock("run", *command).returncode == status
    [event] = one_gpu.events()
    assert (event.kind, event.exit_status) == ("failed", 128 - status if status < 0 else status)
    assert one_gpu.is_free()


@pytest.mark.parametrize("options", [[], ["--detach"]])
def test_a_missing_program_does_not_wait_for_a_gpu(one_gpu, options):
    one_gpu.hold().running()
    done = one_gpu.gpulock("run", *options, "--", "python train.py")
    assert done.returncode == 127 and "goes after -c" in done.stderr


def test_taking_every_gpu_through_an_inherited_list_is_pointed_out(machine):
    assert "all 4 GPUs" in machine.gpulock("run", "--", "true", env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).stderr


def test_options_after_the_command_are_the_commands(machine):
    assert machine.gpulock("run", "echo", "--gpus", "--", "-c").stdout == "--gpus -- -c\n"


def test_stdin_stdout_and_stderr_pass_byte_for_byte(machine):
    noise = random.Random(1).randbytes(3_000_000)
    script = (
        "import sys; data = sys.stdin.buffer.read(); sys.stdout.buffer.write(data); sys.stderr.buffer.write(data[::-1])"
    )
    done = machine.gpulock("run", "--", sys.executable, "-c", script, input=noise, text=False)
    assert (done.stdout, done.stderr) == (noise, noise[::-1])


@pytest.mark.parametrize(
    ("written", "shown"),
    [(r"\r 5%%", "\r 5%\n"), (r"done\n", "done\n"), (r"done\n\033[0m", "done\n\x1b[0m"), ("", "")],
)
def test_a_message_of_gpulocks_begins_a_line_of_its_own(one_gpu, written, shown):
    line = f"printf out; printf '{written}' >&2; touch up; exec sleep 600"
    job = one_gpu.start("run", "--name", "bar", "-c", line, text=False)
    wait_for((one_gpu.work / "up").exists)
    one_gpu.gpulock("cancel", "bar")
    stdout, stderr = job.communicate(timeout=PATIENCE)
    assert stdout == b"out" and stderr.decode().partition("gpulock: ")[:2] == (shown, "gpulock: ")


def test_streams_that_share_a_file_keep_their_order(machine):
    line = "for i in $(seq 200); do echo out $i; echo err $i >&2; done"
    done = machine.gpulock("run", "-c", line, stderr=subprocess.STDOUT)
    assert done.stdout == "".join(f"out {i}\nerr {i}\n" for i in range(1, 201))


def test_other_inherited_descriptors_reach_the_job(machine):
    assert machine.call("bash", "-c", "gpulock run -- cat <(echo substituted)").stdout == "substituted\n"


def test_closed_standard_streams_do_not_become_the_lock_files(machine):
    assert machine.call("sh", "-c", "gpulock run -- sh -c 'echo x; exit 3' <&- >&- 2>&-").returncode == 3
    assert (machine.dir / "lock").read_bytes() == b""


def test_a_reader_that_leaves_ends_the_job_with_sigpipe(one_gpu):
    done = one_gpu.call("bash", "-c", "gpulock run -- yes | head -n 1; echo ${PIPESTATUS[0]}")
    assert (done.stdout, done.stderr) == ("y\n141\n", "")
    assert one_gpu.is_free()


def test_a_stalled_reader_neither_delays_the_release_nor_loses_output(one_gpu):
    stalled = one_gpu.start("run", "--", "head", "-c", "100000", "/dev/zero")
    wait_for(one_gpu.events)
    assert one_gpu.is_free() and stalled.poll() is None
    assert len(stalled.stdout.read()) == 100_000
    assert stalled.wait(PATIENCE) == 0


@pytest.mark.parametrize("job_leaves_the_group", [False, True])
def test_each_signal_arrives_once(machine, job_leaves_the_group):
    front = machine.start("run", "--", sys.executable, "-c", COUNT_SIGNALS, *["leave"] * job_leaves_the_group)
    assert front.stdout.readline() == "ready\n"
    statuses = [Path(f"/proc/{pid}/status") for pid in (front.pid, psutil.Process(front.pid).children()[0].pid)]
    for send in (os.killpg, os.kill) * 5:
        for number in (signal.SIGINT, signal.SIGUSR1):
            send(front.pid, number)
            assert front.stdout.readline() == f"{number.name}\n"
            # The kernel merges a signal with one of its kind that is still pending.
            wait_for(lambda: all(f"ShdPnd:\t{0:016}" in status.read_text() for status in statuses))
    front.send_signal(signal.SIGUSR2)
    assert front.communicate(timeout=PATIENCE)[0] == ""


def test_under_nohup_a_hangup_is_still_ignored(machine):
    front = machine.spawn(
        "nohup", "gpulock", "run", "-c", "echo ready; read -r _; echo survived", stdin=subprocess.PIPE
    )
    assert front.stdout.readline() == "ready\n"
    os.killpg(front.pid, signal.SIGHUP)
    assert front.communicate("\n", timeout=PATIENCE)[0] == "survived\n"


def test_the_time_limit_stops_the_whole_tree_with_term_then_kill(one_gpu):
    one_gpu.settings("kill_grace = 1")
    line = """trap 'echo got TERM' TERM
        setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &
        while :; do wait; done"""
    done = one_gpu.gpulock("run", "--time", "2", "-c", line)
    stubborn, told = done.stdout.splitlines()
    assert (done.returncode, told) == (124, "got TERM")
    assert "time limit of 2s reached" in done.stderr
    assert not is_alive(int(stubborn)) and one_gpu.is_free()


def test_a_nested_job_runs_at_once_if_it_fits_and_fails_at_once_if_not(machine):
    show = "sh -c 'echo $CUDA_VISIBLE_DEVICES'"
    line = f"""
        gpulock run -- {show}
        gpulock run --devices 2 -- {show}
        env -u GPULOCK_JOB -u CUDA_VISIBLE_DEVICES gpulock run -- {show}
        gpulock run --gpus 3 -- true; echo $?
        gpulock run --devices 0 -- true; echo $?"""
    done = machine.gpulock("run", "--devices", "1,2", "-c", line)
    assert done.stdout.split() == ["1,2", "2", "1", "2", "2"]
    assert done.stderr.count("a nested job must fit that grant") == 2


def test_nested_jobs_that_run_together_spread_over_the_grant(machine):
    meet = "touch at-$$; until [ $(ls at-* | wc -l) = 2 ]; do sleep 0.05; done"
    inner = f"gpulock run --gpus 1 -c 'echo $CUDA_VISIBLE_DEVICES; {meet}'"
    assert sorted(machine.gpulock("run", "--gpus", "2", "-c", f"{inner} & {inner}; wait").stdout.split()) == ["0", "1"]


def test_a_nested_job_keeps_the_grant_wherever_its_process_is(one_gpu):
    """As in a pane of a tmux server that a job has started."""
    outer = one_gpu.hold().running()
    inner = one_gpu.hold(env={"GPULOCK_JOB": outer.id}).running()
    assert outer.finish() == 0 and not one_gpu.is_free()
    assert inner.finish() == 0
    wait_for(one_gpu.is_free)


def test_output_that_cannot_be_written_is_a_failure(machine):
    done = machine.call("sh", "-c", "gpulock run -- head -c 1000000 /dev/zero >/dev/full")
    assert done.returncode == 125 and "output was lost: No space left" in done.stderr


def test_a_job_runs_on_when_its_keeper_can_have_no_more_threads(machine):
    line = "ulimit -u 4; exec gpulock run -- sh -c 'exec head -c 500000 /dev/zero >&2'"
    done = machine.call("bash", "-c", line, uid=30_000 + os.getpid() % 30_000)
    assert (done.returncode, done.stderr) == (0, "\0" * 500_000)


def test_a_job_id_left_in_the_environment_is_no_way_around_the_queue(one_gpu):
    holder = one_gpu.hold().running()
    ended = holder.id
    holder.finish()
    one_gpu.hold().running()
    assert not one_gpu.is_free(env={"GPULOCK_JOB": ended})


def test_a_launcher_that_ignores_the_device_list_is_warned_of(machine):
    assert "ignores CUDA_VISIBLE_DEVICES" in machine.gpulock("run", "-c", ": deepspeed --num_gpus 4 train.py").stderr
    assert machine.gpulock("run", "--gpus", "all", "-c", ": docker run --gpus all image").stderr == ""
