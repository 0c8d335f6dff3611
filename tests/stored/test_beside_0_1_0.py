"""Release 0.1.0 and the present code on one folder, as on a server where not everyone has upgraded.

Only commands, the Python API and their output are used. Most tests run both ways round, as `one` and `other`.
"""

import json
import shlex
import subprocess

import pytest

from tests.bench.chaos import JOB, Ask, violations
from tests.support import PATIENCE, wait_for
from tests.support.driver import uuid
from tests.support.machine import ML1, ML2, ML3, ML4, is_alive, open_python

# Holds until its stdin closes.
ACQUIRE = """
import sys, gputop_lock
with gputop_lock.acquire(name=sys.argv[1]) as grant:
    grant.report(step=7, loss=0.5)
    print(grant.id, flush=True)
    sys.stdin.read()
"""


class Installation:
    def __init__(self, machine, program, folder):
        """`folder` has the package, for any user."""
        self.machine, self.program, self.folder = machine, program, folder

    def call(self, *arguments, **options):
        return self.machine.call(self.program, *arguments, **options)

    def output(self, *arguments, **options):
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments, **options):
        return self.machine.spawn(self.program, *arguments, **options)

    def hold(self, *options, **spawn_options):
        return self.machine.hold(*options, program=self.program, **spawn_options)

    def is_free(self, *options, uid=ML4):
        done = self.call("run", "--wait", "0", *options, "--", "true", uid=uid)
        assert done.returncode in (0, 75), done.stderr
        return done.returncode == 0

    def status(self):
        return json.loads(self.output("status", "--json", uid=ML4))

    def job(self, name):
        status = self.status()
        [job] = [job for job in status["running"] + status["waiting"] if job["name"] == name]
        return job

    def python(self, script, *arguments, uid):
        argv, path = (open_python((3, 11)), "-c", script, *arguments), {"PYTHONPATH": str(self.folder)}
        return self.machine.spawn(*argv, uid=uid, env=path, stdin=subprocess.PIPE)


@pytest.fixture
def old(machine, released):
    return Installation(machine, released, released.parent)


@pytest.fixture
def new(machine, staged):
    return Installation(machine, "gpulock", staged())


@pytest.fixture(params=["old, new", "new, old"])
def both(request):
    return [request.getfixturevalue(name) for name in request.param.split(", ")]


@pytest.fixture
def one(both):
    return both[0]


@pytest.fixture
def other(both):
    return both[1]


def test_each_runs_its_own_code_even_inside_the_others_job(one, other):
    line = shlex.join(["env", "PYTHONVERBOSE=1", str(other.program), "--version"])
    imports = one.call("run", "-c", line, uid=ML1).stderr
    assert f"{other.folder}/gputop_lock/cli/" in imports and f"{one.folder}/gputop_lock/cli/" not in imports


def test_an_exclusive_job_keeps_its_gpu_and_hands_it_on(one, other):
    holder = one.hold("--devices", "0", uid=ML1).running()
    assert not other.is_free("--devices", "0", "--share")
    assert other.hold(uid=ML2).devices == "1"
    waiter = other.hold("--devices", "0", uid=ML2).queued()
    assert holder.finish() == 0
    assert waiter.devices == "0"


def test_sharers_keep_to_the_stricter_cap(one_gpu, one, other):
    (strict := one_gpu.work / "strict.toml").write_text("max_memory_percent = 50")
    strict.chmod(0o644)
    one.hold("--share", "--mem", "30g", uid=ML1, env={"GPULOCK_CONFIG": str(strict)}).running()
    assert other.is_free("--share", "--mem", "8g")
    assert not other.is_free("--share", "--mem", "12g")
    assert not other.is_free("--exclusive")


def test_a_reservation_holds_until_the_other_cancels_it(one_gpu, one, other):
    job = one.output("reserve", "--time", "1h", "--name", "notebook", uid=ML1).strip()
    assert other.job("notebook").items() >= {"id": job, "kind": "reserve", "uid": ML1, "time_limit": 3600}.items()
    waiter = other.hold(uid=ML2).queued()
    other.output("cancel", job, uid=ML1)
    assert waiter.finish() == 0


def test_acquire_waits_its_turn_and_then_holds(one_gpu, one, other):
    holder = other.hold(uid=ML2).running()
    script = one.python(ACQUIRE, "probe", uid=ML1)
    assert "is waiting" in script.stderr.readline()
    holder.finish()
    shown = {"id": script.stdout.readline().strip(), "kind": "python", "pid": script.pid, "step": 7, "loss": 0.5}
    wait_for(lambda: other.job("probe").items() >= shown.items(), lambda: other.job("probe"))
    waiter = other.hold(uid=ML2).queued()
    script.stdin.close()
    assert (script.wait(PATIENCE), waiter.finish()) == (0, 0)


def test_the_other_cancels_an_acquire(one_gpu, one, other):
    script = one.python(ACQUIRE, "probe", uid=ML1)
    other.output("cancel", script.stdout.readline().strip(), uid=ML1)
    assert script.wait(PATIENCE) == -15 and other.is_free()


def test_nested_jobs_of_both_divide_the_grant_and_keep_it_after_its_command(one, other):
    host = one.hold("--devices", "1,2", name="host", uid=ML1).running()
    inside = {"GPULOCK_JOB": other.job("host")["id"], "CUDA_VISIBLE_DEVICES": "1,2"}
    guest, native = (each.hold("--gpus", "1", uid=ML1, env=inside).running() for each in (other, one))
    assert {guest.devices, native.devices} == {"1", "2"}
    assert other.call("run", "--gpus", "3", "--", "true", uid=ML1, env=inside).returncode == 2
    assert (native.finish(), host.finish()) == (0, 0)
    assert not one.is_free("--devices", guest.devices) and not other.is_free("--devices", guest.devices)
    waiter = other.hold("--gpus", "all", uid=ML2).queued()
    assert (guest.finish(), waiter.finish()) == (0, 0)


def test_a_job_knows_that_it_is_nested_without_the_variable(one_gpu, one, other):
    inner = other.program, "run", "--wait", "0", "--", "printenv", "CUDA_VISIBLE_DEVICES"
    assert one.output("run", "--", "env", "-u", "GPULOCK_JOB", *inner, uid=ML1) == "0\n"


def test_both_show_the_same_jobs_and_queue(one, other):
    holder = one.hold("--gpus", "all", "--share", "--mem", "20g", "--time", "2h", name="llama", uid=ML1).running()
    one.hold("--gpus", "2", "--why", "a deadline", name="first", uid=ML2).queued()
    other.hold(name="second", uid=ML2).queued()
    one.hold(name="colleague", uid=ML3).queued()
    wait_for(lambda: other.job("llama")["pid"] == holder.pid)
    own, seen = one.status(), other.status()
    assert [job["name"] for job in seen["waiting"]] == ["first", "colleague", "second"]
    assert seen["running"][0].items() >= {"gpus": [0, 1, 2, 3], "shared": True, "need_mib": 20480}.items()
    keys = "id name uid pid cmd cwd why since need_mib shared time_limit kind gpu_uuids count".split()  # noqa: SIM905
    for part in ("running", "waiting"):
        assert [[job.get(key) for key in keys] for job in seen[part]] == [
            [job.get(key) for key in keys] for job in own[part]
        ]
    assert seen["problems"] == own["problems"] == []


def test_the_other_cancels_a_waiter_and_a_running_job_but_only_for_their_owner(one_gpu, one, other):
    holder, waiter = one.hold(name="holder", uid=ML1).running(), one.hold(name="waiter", uid=ML2).queued()
    assert other.call("cancel", other.job("holder")["id"], uid=ML2).returncode != 0
    other.output("cancel", "waiter", uid=ML2)
    assert waiter.process.wait(PATIENCE) == 75 and is_alive(holder.pid)
    other.output("cancel", "--all", uid=ML1)
    assert not is_alive(holder.pid) and holder.process.wait(PATIENCE) == -15
    assert other.is_free()


def test_the_other_follows_a_detached_job_from_the_queue_to_its_status(one_gpu, one, other):
    holder = other.hold(uid=ML2).running()
    job = one.output("run", "--detach", "--name", "prep", "-c", "echo out; echo err >&2; exit 3", uid=ML1).strip()
    waiting, following = other.start("wait", job, uid=ML1), other.start("logs", "-f", job, uid=ML1)
    assert "is waiting" in following.stdout.readline()
    holder.finish()
    assert waiting.wait(PATIENCE) == 3
    assert {"out", "err"} <= set(following.stdout.read().splitlines())
    assert {"out", "err"} <= set(other.output("logs", job, uid=ML1).splitlines())
    assert other.call("wait", job, uid=ML1).returncode == 3 and job in other.output("logs", uid=ML1)


def test_both_report_the_same_use(one_gpu, one, other):
    one.output("run", "--name", "good", "--", "true", uid=ML1)
    assert one.call("run", "--name", "bad", "--", "false", uid=ML2).returncode == 1
    holder = one.hold(name="stopped", uid=ML1).running()
    assert one.call("run", "--name", "late", "--wait", "0", "--", "true", uid=ML3).returncode == 75
    one.output("cancel", "stopped", uid=ML1)
    holder.process.wait(PATIENCE)
    keys = "runs", "failed", "cancelled", "refused", "gpu_hours"
    own, seen = (
        {row["job"]: [row[key] for key in keys] for row in json.loads(each.output("report", "--json"))["jobs"]}
        for each in (one, other)
    )
    counts = {job: row[:4] for job, row in seen.items()}
    assert counts == {"good": [1, 0, 0, 0], "bad": [1, 1, 0, 0], "stopped": [1, 0, 1, 0], "late": [0, 0, 0, 1]}
    assert seen == own


def test_the_other_plots_the_history_and_the_long_history(one_gpu, one, other):
    holder = one.hold(uid=ML1).running()
    one_gpu.driver.process(holder.pid, "gpu=0 mem=30720 util=80")

    def shows_the_peak(installation, since):
        return "peak 30.0G" in installation.output("history", "--since", since)

    wait_for(lambda: shows_the_peak(one, "5m") and shows_the_peak(one, "1h"), "a sample")
    holder.finish()
    assert shows_the_peak(other, "5m") and shows_the_peak(other, "1h")


def test_the_other_hands_out_gpus_from_the_inventory_while_the_driver_fails(machine, one, other):
    holder = one.hold("--devices", "0-2", uid=ML1).running()
    wait_for(lambda: any(machine.dir.glob("records/*/inventory.json")))
    machine.driver.faults("nvmlInit * error 18")
    assert other.hold(uid=ML2).devices in ("3", uuid(3)) and holder.finish() == 0


def test_the_other_resumes_a_batch(machine, one, other):
    tasks = [{"id": "a", "cmd": "echo a >>ran"}, {"id": "b", "cmd": "echo b >>ran; test -e mended", "after": ["a"]}]
    (machine.work / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    assert one.call("batch", "tasks.jsonl").returncode == 1
    (machine.work / "mended").touch()
    report = json.loads(other.output("batch", "tasks.jsonl", "--json"))
    assert [task["state"] for task in report["tasks"]] == ["skipped", "done"]
    assert json.loads(one.output("batch", "tasks.jsonl", "--json"))["skipped_count"] == 2
    assert (machine.work / "ran").read_text().split() == ["a", "b", "b"]


def test_the_other_reads_the_stream_of_a_remote_host(machine, one, other):
    one.hold("--gpus", "all", name="far", uid=ML1).running()
    one.hold(name="next", uid=ML2).queued()
    (ssh := machine.work / "ssh").write_text('#!/bin/bash\nexec sh -c "${@: -1}"\n')  # runs its command here
    ssh.chmod(0o755)
    machine.settings(f'remote_command = "{one.program}"')
    path = {"PATH": f"{machine.work}:{machine.env['PATH']}"}
    [host] = json.loads(other.output("status", "--json", "--host", "node7", env=path))["hosts"]
    assert (host["state"], host["free"], len(host["status"]["gpus"])) == ("ok", [], 4)
    assert [job["name"] for job in host["status"]["running"] + host["status"]["waiting"]] == ["far", "next"]


def test_a_mixed_queue_drains(machine, old, new):
    gate = old.hold("--gpus", "all", uid=ML1).running()
    (records := machine.work / "records").touch()
    records.chmod(0o666)
    asks = [Ask(1, False, 8000), Ask(2, True, 35_000), Ask(1, True, 20_000), Ask(4, False, 8000), Ask(1, True, 35_000)]
    asks, jobs = asks * 4, []
    for number, ask in enumerate(asks):
        options = "--gpus", str(ask.count), "--mem", str(ask.need_mib), *["--share"] * ask.shared
        command = "bash", "-c", JOB, records, str(number), "3"
        jobs.append((old, new)[number % 2].start("run", *options, "--", *command, uid=(ML1, ML2, ML3)[number % 3]))
    assert all("is waiting" in job.stderr.readline() for job in jobs)
    gate.finish()
    assert [job.wait(PATIENCE) for job in jobs] == [0] * 20
    assert violations(asks, records.read_text().splitlines()) == (20, {})


def test_a_mixed_queue_drains_behind_a_new_waiter_that_lacks_a_lost_card(machine, old, new):
    gate = old.hold("--gpus", "all", uid=ML1).running()
    wide = new.hold("--gpus", "all", uid=ML2).queued()
    behind = [each.hold(uid=uid).queued() for each, uid in ((old, ML3), (new, ML4), (old, ML3))]
    machine.driver.faults("* 3 error 15")
    gate.finish()
    assert {job.devices for job in behind} == {"0", "1", "2"}
    assert [job.finish() for job in behind] == [0, 0, 0] and not wide.started
    machine.driver.faults()
    assert wide.devices == "0,1,2,3"
