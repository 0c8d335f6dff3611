"""Living with plain flock, and with the gpu-lock plugin's files."""

import json
import re
import select
import signal
import subprocess
import time

from gputop_lock.locks.kernel import kernel_locks
from gputop_lock.records.history import HistoryReader
from tests.support import PATIENCE, need, wait_for
from tests.support.driver import uuid
from tests.support.machine import ML1


def flock(machine, name="lock", **options):
    """Says "in" once it has the lock, and keeps it until its stdin is closed."""
    machine.folders.prepare()
    return machine.spawn(
        need("flock"), machine.dir / name, "sh", "-c", "echo in; cat", stdin=subprocess.PIPE, **options
    )


def holding(process):
    assert process.stdout.readline() == "in\n"
    return process


def blocked(machine, process):
    wait_for(
        lambda: any(each.waiting and each.pid == process.pid for each in kernel_locks(machine.folders.state, ["lock"]))
    )
    return process


def release(process):
    process.communicate(timeout=PATIENCE)


def test_a_plain_flock_holds_the_whole_machine_and_is_named(machine):
    holder = holding(flock(machine, uid=ML1))
    waiter = machine.hold().queued()
    assert "plain flock" in waiter.reason
    [shown] = machine.status()["running"]
    assert (shown["pid"], shown["user"], shown["gpus"], shown["kind"]) == (holder.pid, str(ML1), [0, 1, 2, 3], "flock")
    assert str(ML1) in machine.gpulock("run", "--wait", "0", "--", "true").stderr
    release(holder)
    waiter.running()


def test_a_plain_flock_waits_for_jobs_and_later_jobs_wait_for_it(machine):
    first = machine.hold().running()
    plain = blocked(machine, flock(machine))
    later = machine.hold().queued()
    assert "plain flock" in later.reason
    assert [job["kind"] for job in machine.status()["waiting"]] == ["flock", "run"]
    first.finish()
    holding(plain)
    assert not later.started
    release(plain)
    later.running()


def test_a_plain_flock_that_is_slow_to_wake_keeps_its_turn(machine):
    first = machine.hold().running()
    plain = blocked(machine, flock(machine))
    later = machine.hold().queued()
    plain.send_signal(signal.SIGSTOP)  # takes it off the kernel's list, as waking does
    first.finish()
    plain.send_signal(signal.SIGCONT)
    wait_for(lambda: later.started or select.select([plain.stdout], [], [], 0)[0])
    assert not later.started
    release(holding(plain))
    later.running()


def test_a_stream_of_plain_flocks_does_not_starve_a_job(machine):
    machine.folders.prepare()
    for _ in range(3):
        machine.spawn("sh", "-c", f"while :; do {need('flock')} {machine.dir}/lock sh -c 'touch busy; sleep 0.1'; done")
    wait_for((machine.work / "busy").exists)
    assert machine.gpulock("run", "--wait", str(PATIENCE), "--", "true").returncode == 0


def test_nobody_yields_to_a_flock_that_a_running_job_started(machine):
    machine.start("run", "-c", f"{need('flock')} {machine.dir}/lock true")
    wait_for(lambda: any(each.waiting for each in kernel_locks(machine.folders.state, ["lock"])))
    assert machine.is_free()


def test_a_job_under_a_plain_flock_does_not_wait_for_it(machine):
    machine.folders.prepare()
    done = machine.call(need("flock"), machine.dir / "lock", "gpulock", "run", "-c", "echo $CUDA_VISIBLE_DEVICES")
    assert done.stdout == "0\n"


def test_a_plain_flock_of_one_gpus_file_holds_that_gpu(machine):
    holding(flock(machine, f"gpu-{uuid(0)}.lock"))
    assert machine.hold().devices == "1"
    assert sorted(job["gpus"] for job in machine.status()["running"]) == [[0], [1]]


def test_looking_never_makes_a_plain_flock_fail(machine):
    machine.is_free()
    looks = [machine.start("status") for _ in range(4)]
    while any(look.poll() is None for look in looks):
        assert machine.call(need("flock"), "-n", machine.dir / "lock", "true").returncode == 0


def plugin_file(machine, name, pid, **more):
    machine.folders.prepare()
    ticket = {"session": "s1", "agent": "claude", "cmd": "python p.py", "cwd": "/w", "why": "torch", "needMiB": 40000}
    (machine.dir / name).write_text(json.dumps(ticket | {"pid": pid, "since": int(time.time())} | more) + "\n")
    return machine.dir / name


def test_the_plugins_job_is_a_sharing_claim_on_every_gpu_while_its_pid_lives(machine):
    process = machine.spawn("sleep", "600")
    ticket = plugin_file(machine, f"jobs/{process.pid}.json", process.pid)
    plugin_file(machine, f"waiting/{time.time_ns()}-{process.pid}.json", process.pid, cmd="python q.py --api-key=abc")
    status = machine.status()
    assert [(job["cmd"], job["agent"], job["shared"]) for job in status["running"]] == [("python p.py", "claude", True)]
    assert [job["cmd"] for job in status["waiting"]] == ["python q.py --api-key=***"]
    assert not machine.is_free() and not machine.is_free("--share", "--mem", "30g")
    assert machine.is_free("--share", "--mem", "10g")
    waiter = machine.hold().queued()
    process.kill()
    waiter.running()
    assert ticket.exists()


def test_the_plugins_exclusive_holder_is_described_by_its_own_file(machine):
    holder = holding(flock(machine))
    plugin_file(machine, "owner.json", holder.pid)
    assert [(job["cmd"], job["session"]) for job in machine.status()["running"]] == [("python p.py", "s1")]


def test_our_tickets_and_samples_are_in_the_plugins_formats(one_gpu):
    holder = one_gpu.hold("--why", "漢" * 900, "--agent", "漢" * 900, "--session", "é" * 900, "--mem", "3g").running()
    one_gpu.driver.process(holder.pid, "gpu=0 mem=1234")
    one_gpu.hold().queued()
    [claim], [waiting] = (list(one_gpu.dir.glob(f"{folder}/*.json")) for folder in ("jobs", "waiting"))
    assert abs(int(waiting.name[:19]) / 1e9 - time.time()) < 3 * PATIENCE
    content = claim.read_bytes()
    ticket = json.loads(content)
    assert len(content) < 2000 and content.count(b"\n") == 1 and len(ticket["cmd"]) <= 200
    assert {"session", "agent", "cwd", "why"} <= ticket.keys()
    assert (ticket["needMiB"], ticket["pid"], type(ticket["since"])) == (3072, holder.process.pid, int)

    history = one_gpu.dir / "history.jsonl"
    line = wait_for(lambda: history.exists() and re.search(rf'.*"{holder.pid}":1234.*\n', history.read_text()))[0]
    assert re.match(r'\{"at":\d{13},"gpus":\[\{"usedMiB":1234,"totalMiB":81559,"jobs":', line) and " " not in line
    assert {"session", "cmd"} <= json.loads(line)["jobs"][str(holder.pid)].keys()


def test_the_plugins_samples_are_read(machine):
    machine.folders.prepare()
    line = (
        '{"at":%d,"gpus":[{"usedMiB":900,"totalMiB":8000,"jobs":{"77":800}}],"jobs":{"77":{"session":"s","cmd":"x"}}}\n'
    )
    now = int(time.time())
    (machine.dir / "history.jsonl").write_text(f"junk\n{line % (now * 1000)}[]\n{line % (now * 1000 + 90_000)}")
    [sample] = HistoryReader(machine.folders.state).read(now, {uuid(0): "0"})
    assert (sample.at, sample.gpus["0"].used_mib, sample.gpus["0"].jobs) == (now, 900, {"pid77": 800})
    assert sample.jobs["pid77"].title == "x"
