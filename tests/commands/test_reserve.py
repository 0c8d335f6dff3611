import json
import re
import subprocess
import sys
import time
from pathlib import Path

from tests.support import wait_for
from tests.support.machine import ML1, ML2, is_alive


def test_a_reservation_holds_until_it_is_cancelled_and_owns_its_users_work(one_gpu):
    done = one_gpu.gpulock("reserve", "--time", "1h", "--name", "notebook", uid=ML1)
    assert done.returncode == 0 and "export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0" in done.stderr
    notebook = one_gpu.outsider("gpu=0 mem=500", uid=ML1)
    status = one_gpu.status()
    assert [job["id"] for job in status["running"]] == [status["gpus"][0]["processes"][0]["job"]] == done.stdout.split()
    assert not one_gpu.is_free(uid=ML2)
    assert one_gpu.gpulock("cancel", done.stdout.strip(), uid=ML1).returncode == 0
    assert one_gpu.is_free(uid=ML2) and is_alive(notebook.pid)


def test_a_reservation_waits_its_turn_and_ends_on_time(one_gpu):
    holder = one_gpu.hold().running()
    reserving = one_gpu.start("reserve", "--time", "1")
    assert "is waiting" in reserving.stderr.readline()
    holder.finish()
    job = reserving.communicate()[0].strip()
    assert one_gpu.gpulock("wait", job).returncode == 0
    assert one_gpu.events()[-1].seconds >= 1 and one_gpu.is_free()


def test_a_process_is_adopted_with_the_gpus_that_it_uses_ahead_of_those_it_blocks(machine):
    process = machine.outsider("gpu=1 mem=79000 util=90", "gpu=3 mem=9000 util=90", uid=ML1)
    waiter = machine.hold("--gpus", "all", uid=ML2).queued()
    assert machine.gpulock("reserve", "--pid", str(process.pid), "--wait", "0", uid=ML1).returncode == 0
    assert [(job["pid"], job["gpus"], job["cmd"]) for job in machine.status()["running"]] == [
        (process.pid, [1, 3], "sleep 600")
    ]
    process.kill()
    waiter.running()
    assert wait_for(machine.events)[0].kind == "ran"


def test_what_cannot_be_reserved_is_refused_with_the_cause(machine):
    theirs, off_gpu = machine.outsider("gpu=0 mem=9000", uid=ML2), machine.outsider(uid=ML1)
    for options, cause in (
        (["--pid", str(theirs.pid)], f"belongs to {ML2}"),
        (["--pid", str(off_gpu.pid)], "uses no GPU"),
        (["--pid", "4000000"], "no process"),
        ([], "needs an end"),
    ):
        done = machine.gpulock("reserve", *options, uid=ML1)
        assert done.returncode == 2 and cause in done.stderr


def reserved(machine, *options, **spawn_options):
    made = json.loads(machine.gpulock("reserve", "--json", *options, **spawn_options).stdout)
    return made["id"], made["variables"]


def test_a_run_that_is_confined_to_my_reservation_starts_there_at_once(machine):
    _, exported = reserved(machine, "--time", "1h", "--devices", "1,2", uid=ML1)
    machine.hold("--gpus", "all", uid=ML2).queued()
    inside = [machine.hold("--gpus", "1", env=exported, uid=ML1).devices for _ in range(2)]
    assert inside == ["1", "2"] and machine.is_free("--devices", "2", uid=ML1)
    assert not machine.is_free(env=exported, uid=ML2)
    assert "inside your own" in machine.gpulock("run", "--dry-run", "--", "true", env=exported, uid=ML1).stdout
    wider = machine.gpulock("run", "--wait", "0", "--devices", "0,1", "--", "true", uid=ML1)
    assert wider.returncode == 75 and "is your own reservation: to run in it" in wider.stderr


def test_a_run_outlasts_the_reservation_with_its_gpu_and_is_recorded_once(one_gpu):
    reservation, exported = reserved(one_gpu, "--time", "1h", uid=ML1)
    inside, waiter = one_gpu.hold(env=exported, uid=ML1).running(), one_gpu.hold(uid=ML2).queued()
    age = time.time() - one_gpu.status()["running"][0]["since"]
    assert one_gpu.gpulock("update", reservation, "--time", f"{age + 1.5:.1f}", uid=ML1).returncode == 0
    wait_for(lambda: one_gpu.board().live_claims()[0].job.lingering)
    assert not one_gpu.is_free(env=exported, uid=ML1) and not waiter.started
    assert inside.finish() == 0
    waiter.running()
    [ran] = wait_for(lambda: [event for event in one_gpu.events() if event.seconds])
    assert (ran.job, ran.kind) == (reservation, "ran") and ran.seconds > age + 1.5


def test_cancelling_a_reservation_leaves_the_gpu_to_the_run_inside(one_gpu):
    reservation, _ = reserved(one_gpu, "--time", "1h")
    inside, waiter = one_gpu.hold().running(), one_gpu.hold(uid=ML2).queued()
    done = one_gpu.gpulock("cancel", reservation)
    assert done.returncode == 0 and "until the jobs that run inside it have ended" in done.stderr
    assert not waiter.started and inside.finish() == 0 and waiter.finish() == 0


def test_the_policys_limit_binds_a_run_inside_a_reservation(one_gpu):
    reserved(one_gpu, "--time", "1h")
    one_gpu.policy('max_time = "0.3s"')
    assert one_gpu.gpulock("run", "--time", "2h", "--", "true").returncode == 2
    assert one_gpu.gpulock("run", "--", "sleep", "60").returncode == 124


def test_the_manuals_cell_gives_a_bare_python_a_gpu_until_it_exits(machine):
    machine.hold().running()
    page = (Path(__file__).parents[2] / "docs/notebooks.md").read_text()
    cell = re.search(r"(?s)```python\n(.*?)```", page)[1]
    program = f"{cell}\n{cell}\nos.system('gpulock run --wait 0 -- printenv CUDA_VISIBLE_DEVICES || echo'); input()"
    kernel = machine.spawn(sys.executable, "-I", "-S", "-c", program, stdin=subprocess.PIPE)
    assert kernel.stdout.readline() == "1\n"
    assert [(job["pid"], job["gpus"]) for job in machine.status()["running"][1:]] == [(kernel.pid, [1])]
    assert not machine.is_free("--devices", "1")  # not even for its owner's other jobs
    waiter = machine.hold("--devices", "1").queued()
    kernel.communicate("\n")
    waiter.running()


def test_only_a_refused_run_is_told_of_detach(one_gpu):
    one_gpu.hold(uid=ML1).running()
    assert "add --detach" in one_gpu.gpulock("run", "--wait", "0", "--", "true").stderr
    said = one_gpu.gpulock("reserve", "--wait", "0", "--time", "1h").stderr
    assert "Leave out --wait" in said and "--detach" not in said
