"""Whatever is in the shared folder, and whatever happens to its disk or the clock."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time

import pytest

from gputop_lock.base.procfs import start_of
from tests.support import PATIENCE, lacking, need, need_root, wait_for
from tests.support.driver import uuid
from tests.support.machine import ML1, ML2, is_alive

JUNK = [b"", b"\xff\x00{", b"[]", b"[" * 50_000, b'{"pid":"1"}', b'{"pid":-1}', b'{"pid":1e400,"since":NaN}']
JUNK += [b'{"gpulock":1,"gpus":7,"roots":[[{}]],"cmd":[],"needMiB":1e99,"since":"x"}', b'{"pid":' + b"9" * 9000 + b"}"]


def test_the_folder_is_open_to_all_whatever_its_makers_umask(machine):
    assert machine.is_free(uid=ML1) and machine.is_free(uid=ML2)
    modes = {name: stat.S_IMODE((machine.dir / name).stat().st_mode) for name in (".", "waiting", "jobs", "lock")}
    assert modes == {".": 0o1777, "waiting": 0o1777, "jobs": 0o1777, "lock": 0o1666}
    assert {event.uid for event in machine.events()} == {ML1, ML2}


@pytest.mark.parametrize("mode", [0o777, 0o2770])
def test_an_existing_folder_is_taken_as_it_is(machine, mode):
    machine.dir.mkdir()
    machine.dir.chmod(mode)
    assert machine.is_free()
    assert stat.S_IMODE(machine.dir.stat().st_mode) == mode


def test_shared_files_are_never_opened_with_o_creat(machine):
    """With fs.protected_regular, as on Debian and Ubuntu, that fails on a colleague's file."""
    trace = machine.work / "trace"
    command = "gpulock", "run", "-c", f"until [ -s {machine.dir}/history.jsonl ]; do sleep 0.1; done"
    assert machine.call(need("strace"), "-f", "-y", "-e", "trace=openat", "-o", trace, *command).returncode == 0
    ours = [line for line in trace.read_text().splitlines() if str(machine.dir) in line]
    assert any("history.jsonl" in line for line in ours)
    assert not [line for line in ours if "O_CREAT" in line]


@pytest.mark.parametrize("fault", ["a file", "closed", "a colleague's link", "a linked subfolder", "a FIFO for a lock"])
def test_an_unusable_folder_is_an_error_and_never_an_unlocked_run(machine, fault):
    need_root()
    target = machine.work / "private"
    target.mkdir()
    target.chmod(0o777)
    if fault == "a file":
        machine.dir.touch()
    elif fault == "closed":
        machine.dir.mkdir(0o700)
    elif fault == "a colleague's link":
        machine.dir.symlink_to(target)
        os.lchown(machine.dir, ML2, ML2)
    elif fault == "a linked subfolder":
        machine.folders.prepare()
        (machine.dir / "jobs").rmdir()
        (machine.dir / "jobs").symlink_to(target)
    else:
        machine.folders.prepare()
        os.mkfifo(machine.dir / f"gpu-{uuid(0)}.lock")
    done = machine.gpulock("run", "--", "echo", "ran", uid=ML1)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert str(machine.dir) in done.stderr
    assert len(machine.status(uid=ML1)["gpus"]) == 4
    doctor = machine.gpulock("doctor", uid=ML1)
    assert doctor.returncode == 1 and str(machine.dir) in doctor.stdout
    assert list(target.iterdir()) == []


def test_junk_is_skipped(machine):
    machine.is_free()
    mine = machine.folders.my_records().path
    for folder in (machine.dir / "jobs", machine.dir / "waiting"):
        for number, content in enumerate(JUNK):
            (folder / f"junk{number}.json").write_bytes(content)
            (folder / f"{number:019}-r0-junk{number}.json").write_bytes(content)
        os.mkfifo(folder / "fifo.json")
        (folder / "link.json").symlink_to("/dev/zero")
        (folder / "folder.json").mkdir()
        with (folder / "huge.json").open("wb") as huge:
            huge.truncate(1 << 36)
    for path in (machine.dir / "history.jsonl", f"{mine}/inventory.json", f"{mine}/events-20200101-0000.jsonl"):
        with open(path, "wb") as file:
            file.write(b"\n".join(JUNK))
    status = machine.status()
    assert (status["running"], status["waiting"]) == ([], [])
    assert machine.is_free("--gpus", "all")


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_nothing_is_written_through_what_others_plant(machine, plant):
    machine.folders.prepare()
    victim = machine.work / "victim"
    victim.write_text("precious\n")
    for name in ("history.jsonl", "history.lock", f"records/{os.geteuid()}"):
        plant(victim, machine.dir / name)
    job = machine.hold().running()
    machine.driver.process(job.pid, "gpu=0 mem=100")
    done = machine.gpulock(
        "run", "-c", "echo loss=1; until grep -qs '\"loss\":1' $GPULOCK_DIR/jobs/*.live; do sleep 0.1; done"
    )
    assert done.returncode == 0 and job.finish() == 0
    assert victim.read_text() == "precious\n"
    assert len(machine.events()) == 2


def test_a_huge_history_is_cut_down(machine):
    machine.folders.prepare()
    history = machine.dir / "history.jsonl"
    with history.open("wb") as huge:
        huge.truncate(1 << 36)
    machine.hold().running()
    wait_for(lambda: 0 < history.stat().st_size < 10_000)


def test_a_forged_ticket_aims_nobodys_signals(machine):
    victim = machine.spawn("sleep", "600", uid=ML1)
    assert machine.is_free(uid=ML1)
    started = start_of(victim.pid)
    pids = [[victim.pid, started]]
    forged = {"gpulock": 1, "pid": victim.pid, "uid": ML1, "user": str(ML1), "roots": pids, "supervisors": pids}
    forged |= {"gpus": [uuid(3)], "namespace": os.stat("/proc/self/ns/pid").st_ino, "cmd": "\x1b[2Jx"}
    path = machine.dir / "jobs" / "f4ke.json"
    line = f'umask 022; echo "$0" >{path}; exec {need("flock")} {path} sleep 600'
    machine.spawn("bash", "-c", line, json.dumps(forged), uid=ML2)
    machine.driver.process(victim.pid, "gpu=0 mem=5000")
    [shown] = wait_for(lambda: machine.status()["running"])
    assert (shown["user"], shown["cmd"]) == (str(ML2), "\ufffd[2Jx")
    assert machine.status()["gpus"][0]["processes"][0]["job"] is None
    done = machine.gpulock("cancel", "f4ke", uid=ML1)
    assert done.returncode == 2 and f"belongs to {ML2}" in done.stderr
    assert is_alive(victim.pid)


def test_a_forged_live_file_neither_stops_a_job_nor_speaks_for_it(one_gpu):
    holder = one_gpu.hold().running()
    job = one_gpu.hold("--stop-on", "nan", uid=ML1).queued()
    forged = json.dumps({"gpulock": 1, "findings": {"nan": "loss is NaN"}, "step": 5})
    one_gpu.call("sh", "-c", f'umask 022; echo "$0" >{one_gpu.dir}/jobs/{job.id}.live', forged, uid=ML2)
    holder.finish()
    job.running()
    status = one_gpu.status()
    assert status["running"][0]["step"] is None and status["alerts"] == []
    assert job.finish() == 0


def test_a_forged_place_in_the_far_future_does_not_hide_later_tickets(one_gpu):
    one_gpu.hold().running()
    path = one_gpu.dir / "waiting" / f"{'9' * 19}-r{'9' * 15}-f4ke.json"
    one_gpu.spawn(need("flock"), path, "sleep", "600")
    wait_for(one_gpu.board().waiting)
    waiter = one_gpu.hold().queued()
    assert waiter.name in [job["name"] for job in one_gpu.status()["waiting"]]


@pytest.fixture
def small_disk(machine):
    need_root()
    machine.dir.mkdir()
    if subprocess.run([need("mount"), "-t", "tmpfs", "-o", "size=256k,mode=1777", "tmpfs", machine.dir]).returncode:
        lacking("the right to mount a tmpfs")
    yield machine
    subprocess.run(["umount", "--lazy", machine.dir], check=True)


def test_on_a_full_disk_jobs_run_on_and_the_lock_still_holds(small_disk):
    machine = small_disk
    machine.driver.gpus(2)
    before = machine.hold().running()
    filler = machine.dir / "filler"
    machine.spawn("sh", "-c", f"while :; do cat /dev/zero >>{filler} 2>/dev/null; sleep 0.01; done")
    wait_for(lambda: shutil.disk_usage(machine.dir).free == 0)
    after = machine.hold("--share").running()
    waiter = machine.hold().queued()
    assert (before.devices, after.devices) == ("0", "1")
    assert sorted(job["gpus"] for job in machine.status()["running"]) == [[0], [1]]
    assert "disk is full" in machine.gpulock("doctor").stdout
    assert after.finish() == 0
    assert waiter.devices == "1"
    assert before.finish() == 0


SHIFTED_CLOCK = """
import os, time
real = time.time_ns
time.time_ns = lambda: real() + int(os.readlink(os.environ["CLOCK_SHIFT"])) * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


@pytest.mark.parametrize("jump", [-7200, 7200])
def test_a_clock_that_jumps_changes_neither_the_order_nor_a_time_limit(one_gpu, jump):
    (one_gpu.work / "sitecustomize.py").write_text(SHIFTED_CLOCK)
    shift = one_gpu.work / "shift"
    shift.symlink_to("0")
    one_gpu.env |= {"PYTHONPATH": str(one_gpu.work), "CLOCK_SHIFT": str(shift)}
    jobs = [one_gpu.hold("--time", "1h").running(), one_gpu.hold().queued(), one_gpu.hold().queued()]
    (one_gpu.work / "next").symlink_to(str(jump))
    os.replace(one_gpu.work / "next", shift)
    jobs.append(one_gpu.hold().queued())
    assert (
        abs(float(one_gpu.call(sys.executable, "-c", "import time; print(time.time())").stdout) - time.time() - jump)
        < PATIENCE
    )
    for number, job in enumerate(jobs):
        job.running()
        assert not any(later.started for later in jobs[number + 1 :])
        assert job.finish() == 0
