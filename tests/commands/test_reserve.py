from tests.support import wait_for
from tests.support.machine import ML1, ML2, is_alive


def test_a_reservation_holds_until_it_is_cancelled_and_owns_its_users_work(one_gpu):
    done = one_gpu.gpulock("reserve", "--time", "1h", "--name", "notebook", uid=ML1)
    assert done.returncode == 0 and "export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0" in done.stderr
    notebook = one_gpu.outsider("gpu=0 mem=500", uid=ML1)
    status = one_gpu.status()
    assert [job["id"] for job in status["running"]] == [status["gpus"][0]["processes"][0]["job"]] == done.stdout.split()
    assert not one_gpu.is_free(uid=ML2)
    assert "your own reservation" in one_gpu.gpulock("run", "--wait", "0", "--", "true", uid=ML1).stderr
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
