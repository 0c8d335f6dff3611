"""What real drivers do, through the real pynvml on the simulated one."""

import json
import subprocess
import sys

import psutil
import pytest

from gputop_lock.base.procfs import host_memory
from tests.support import need, need_root, wait_for
from tests.support.driver import uuid
from tests.support.machine import ML1, ML2

MIG = ["parent=1 total=20000 name=MIG_2g.20gb", "parent=1 total=40000 name=MIG_3g.40gb"]


def devices(machine, *options, **spawn_options):
    done = machine.gpulock("run", "--wait", "0", *options, "-c", "echo $CUDA_VISIBLE_DEVICES", **spawn_options)
    return done.stdout.strip() if done.returncode == 0 else (done.returncode, done.stderr)


def test_readings_leave_out_the_drivers_reserve(machine):
    machine.driver.gpus("name=NVIDIA_A100 total=40960 reserved=500 base=1000 util=42 temp=61 power=215")
    [gpu] = machine.status()["gpus"]
    expected = {"index": 0, "uuid": uuid(0), "name": "NVIDIA A100", "used_mib": 1000, "total_mib": 40960}
    assert gpu.items() >= (expected | {"util": 42, "temp_c": 61, "power_w": 215, "error": None}).items()


def test_an_old_driver_is_read_through_the_old_calls(machine):
    machine.driver.gpus("reserved=500 temp=61 throttle=0x40")
    newer = "GetMemoryInfo_v2", "GetTemperatureV", "GetCurrentClocksEventReasons", "GetComputeRunningProcesses_v3"
    machine.driver.faults(*(f"nvmlDevice{call} * error 13" for call in newer))
    process = machine.outsider("gpu=0 mem=100")
    status = machine.status()
    [gpu] = status["gpus"]
    assert (gpu["used_mib"], gpu["temp_c"], gpu["processes"][0]["pid"]) == (600, 61, process.pid)
    assert [alert["kind"] for alert in status["alerts"]] == ["thermal"]


@pytest.mark.parametrize(
    ("call", "key"),
    [
        ("Utilization", "util"),
        ("Temperature", "temp_c"),
        ("PowerUsage", "power_w"),
        ("Memory", "used_mib"),
        ("Name", "name"),
    ],
)
def test_one_bad_reading_is_null_and_hides_no_other(machine, call, key):
    machine.driver.faults(f"nvmlDeviceGet{call} 1 error 999")
    status = machine.status()
    keys = "util", "temp_c", "power_w", "used_mib", "name"
    assert [(gpu["index"], each) for gpu in status["gpus"] for each in keys if gpu[each] is None] == [(1, key)]
    assert status["alerts"] == [] and devices(machine, "--gpus", "all") == "0,1,2,3"


def test_a_lost_card_is_shown_and_never_handed_out(machine):
    holder = machine.hold("--devices", "3").running()
    machine.driver.faults("* 3 error 15")
    status = machine.status()
    assert [bool(gpu["error"]) for gpu in status["gpus"]] == [False, False, False, True]
    assert status["running"][0]["gpus"] == [3]
    assert [(alert["kind"], alert["gpu"]) for alert in status["alerts"]] == [("fault", 3)]
    assert holder.finish() == 0
    assert devices(machine, "--gpus", "all") == "0,1,2"
    assert devices(machine, "--devices", "3")[0] == devices(machine, "--gpus", "4")[0] == 2


def test_after_an_upgrade_the_queue_goes_on_by_the_inventory(machine):
    machine.hold().running()
    machine.driver.faults("nvmlInit * error 18")
    status = machine.status(uid=ML1)
    assert status["driver"]["state"] == "error" and "reboot" in status["driver"]["message"]
    assert [(gpu["uuid"], gpu["used_mib"]) for gpu in status["gpus"]] == [(uuid(index), None) for index in range(4)]
    done = machine.gpulock("run", "-c", "echo $CUDA_VISIBLE_DEVICES", uid=ML1)
    assert done.stdout == "1\n" and "inventory" in done.stderr


def test_with_no_inventory_a_failing_driver_leaves_one_slot_which_per_gpu_jobs_respect(machine):
    machine.driver.faults("nvmlInit * error 18")
    holder = machine.hold().running()
    assert not machine.is_free()
    machine.driver.faults()
    waiter = machine.hold().queued()
    holder.finish()
    assert waiter.devices == "0"


WATCH = """
import json, sys, threading, gputop_lock
for _ in sys.stdin:
    now = gputop_lock.snapshot()
    print(json.dumps([now.driver.state, [gpu.temp_c for gpu in now.gpus], threading.active_count()]), flush=True)
"""


def watcher(machine):
    """Takes a snapshot for each call, all in one process."""
    process = machine.spawn(sys.executable, "-c", WATCH, stdin=subprocess.PIPE)

    def look():
        print(file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return look


def test_a_failed_init_is_tried_again(machine):
    machine.driver.faults("nvmlInit * error 18")
    look = watcher(machine)
    assert look()[0] == "error"
    machine.driver.faults()
    assert look()[:2] == ["ok", [35] * 4]


def test_a_wedged_driver_delays_nothing_for_good_and_piles_up_no_threads(machine):
    look = watcher(machine)
    look()
    machine.driver.faults("* * hang 600000")
    status, run = machine.start("status", "--json"), machine.start("run", "-c", "echo $CUDA_VISIBLE_DEVICES")
    assert [look() for _ in range(20)][-1] == ["stale", [35] * 4, 2]
    shown = json.loads(status.communicate()[0])
    assert shown["driver"]["state"] == "stale" and [gpu["temp_c"] for gpu in shown["gpus"]] == [None] * 4
    output, notice = run.communicate()
    assert (run.returncode, output) == (0, "0\n") and "no answer" in notice


def test_one_card_that_hangs_hides_no_other_and_is_chosen_last(machine):
    machine.driver.faults("nvmlDeviceGetUtil 0 hang 600000")
    look, job = watcher(machine), machine.hold()
    assert [look() for _ in range(10)][-1][:2] == ["stale", [None, 35, 35, 35]]
    assert job.devices == "1"


def test_a_card_that_hangs_is_not_shown_as_free(machine):
    machine.driver.faults("nvmlDeviceGetUtil 0 hang 600000")
    status, analysis = machine.start("status"), machine.start("analyze")
    states = [line.split("  ")[-1] for line in status.communicate()[0].splitlines() if "H100" in line]
    assert states == ["not locked, and not answering", "free", "free", "free"]
    assert "GPU 0 is not answering" in analysis.communicate()[0]


def test_a_driver_that_hangs_under_a_job_does_not_delay_its_end(one_gpu):
    job = one_gpu.hold().running()
    wait_for((one_gpu.dir / "history.jsonl").exists)
    one_gpu.driver.faults("* * hang 600000")
    keeper = psutil.Process(job.keeper)
    wait_for(lambda: '"usedMiB":null' in (one_gpu.dir / "history.jsonl").read_text())
    assert keeper.num_threads() <= 6
    assert job.finish() == 0 and one_gpu.board().claims() == []


def test_unified_memory_is_the_hosts(one_gpu):
    one_gpu.driver.faults("nvmlDeviceGetMemoryInfo * error 3")
    one_gpu.outsider("gpu=0 mem=300")
    total, _ = host_memory()
    [gpu] = one_gpu.status()["gpus"]
    assert (gpu["used_mib"], gpu["total_mib"], gpu["unified"]) == (300, total, True)
    assert one_gpu.is_free("--mem", "10m") and not one_gpu.is_free("--mem", str(total))
    assert devices(one_gpu, "--mem", str(total + 1))[0] == 2


def test_without_per_process_memory_a_card_counts_the_larger_of_declared_and_used(machine):
    machine.driver.gpus("base=30000")
    job = machine.hold("--share", "--mem", "32000").running()
    machine.driver.process(job.pid, "gpu=0 mem=-1")
    assert machine.status()["gpus"][0]["processes"][0]["used_mib"] is None
    assert machine.is_free("--share", "--mem", "29000")
    machine.driver.gpus("base=40000")
    assert not machine.is_free("--share", "--mem", "29000")


def test_compute_graphics_and_mps_lists_are_merged_by_pid(machine):
    both = machine.outsider("gpu=0 mem=3000 type=C", "gpu=0 mem=3000 type=G", uid=ML2)
    client = machine.outsider("gpu=1 mem=3000 type=M", uid=ML2)
    desktop = machine.outsider("gpu=2 mem=3000 util=30 type=G", uid=ML2)
    listed = [
        [(each["pid"], each["used_mib"], each["user"]) for each in gpu["processes"]] for gpu in machine.status()["gpus"]
    ]
    assert listed == [[(each.pid, 3000, str(ML2))] for each in (both, client, desktop)] + [[]]
    assert devices(machine, "--gpus", "2", uid=ML1) == "2,3"
    assert f"in use outside the lock by {ML2}" in devices(machine, "--gpus", "3", uid=ML1)[1]
    assert devices(machine, "--gpus", "3", "--ignore-busy", uid=ML1) == "0,2,3"


def test_a_waiter_starts_when_a_process_outside_the_lock_ends(one_gpu):
    process = one_gpu.outsider("gpu=0 mem=9000 util=80")
    waiter = one_gpu.hold().queued()
    process.kill()
    waiter.running()


def test_in_a_container_a_hosts_pid_names_no_local_process(one_gpu):
    need_root()
    one_gpu.driver.process(1, "gpu=0 mem=5000 ghost=1")
    inside = need("unshare"), "--pid", "--fork", "--mount-proc", "sh", "-c"
    [process] = json.loads(one_gpu.call(*inside, "gpulock status --json; true").stdout)["gpus"][0]["processes"]
    assert process == {"pid": 1, "user": None, "cmd": None, "used_mib": 5000, "job": None}
    assert "uses no GPU" in one_gpu.call(*inside, "gpulock reserve --pid 1; true").stderr


def test_a_job_in_a_container_and_one_outside_respect_each_other(one_gpu):
    need_root()
    inside = need("unshare"), "--pid", "--fork", "--mount-proc", "sh", "-c"
    one_gpu.spawn(*inside, "gpulock run -- sleep 600; true")
    [claim] = wait_for(one_gpu.board().claims)
    assert not one_gpu.is_free()
    assert one_gpu.gpulock("cancel", claim.job.id).returncode == 0
    assert one_gpu.is_free()


def test_work_by_docker_or_a_model_server_counts_as_the_holders(one_gpu):
    need_root()
    earlier = one_gpu.outsider("gpu=0 mem=500")
    job = one_gpu.hold(uid=ML1).running()
    server = one_gpu.outsider("gpu=0 mem=9000 util=90")
    one_gpu.driver.process(4_000_000, "gpu=0 mem=100 ghost=1")
    status = one_gpu.status()
    owners = {each["pid"]: each["job"] for each in status["gpus"][0]["processes"]}
    assert owners == {earlier.pid: None, server.pid: job.id, 4_000_000: job.id}
    assert status["alerts"] == []


def test_mig_instances_are_shown_and_handed_out_one_to_a_job(machine):
    machine.driver.gpus("temp=40", "temp=40", *MIG)
    machine.driver.faults("nvmlDeviceGetMemoryInfo 1 error 4")
    small, large = (uuid(line).replace("GPU", "MIG") for line in (2, 3))
    shown = [(gpu["index"], gpu["mig_instance"], gpu["total_mib"], gpu["util"]) for gpu in machine.status()["gpus"]]
    assert shown == [(0, None, 81559, 0), (1, None, None, None), (1, 0, 20000, None), (1, 1, 40000, None)]
    assert devices(machine, "--devices", large) == devices(machine, "--devices", "1", "--mem", "30g") == large
    assert "one MIG instance" in devices(machine, "--gpus", "2")[1]
    jobs = [machine.hold().running() for _ in range(3)]
    assert [job.devices for job in jobs] == ["0", small, large] and not machine.is_free()
    machine.driver.process(jobs[2].pid, "gpu=3 mem=7000")
    status = machine.status()
    assert [each["job"] for gpu in status["gpus"] for each in gpu["processes"]] == [jobs[2].id]
    assert status["alerts"] == []


def test_a_job_gets_the_smallest_mig_instance_that_fits(machine):
    machine.driver.gpus("temp=40", *(f"parent=0 total={total}" for total in (40000, 10000, 20000)))
    assert devices(machine, "--mem", "15g") == uuid(3).replace("GPU", "MIG")


def test_devices_can_be_given_as_a_range(machine):
    assert devices(machine, "--devices", "3,0-1") == "3,0,1"


def test_a_gpu_is_locked_by_its_uuid_whatever_its_index(machine):
    machine.hold("--devices", uuid(2).lower()).running()
    assert machine.call("flock", "-n", machine.dir / f"gpu-{uuid(2)}.lock", "true").returncode == 1


def test_the_devices_setting_says_which_gpus_go_out_and_in_what_order(machine):
    machine.settings("devices = [3, 1, 7]")
    assert (devices(machine), devices(machine, "--gpus", "all")) == ("3", "3,1")
    assert "`devices` setting" in devices(machine, "--devices", "0")[1]


def test_a_detailed_reading_adds_fan_clocks_and_each_processs_share(machine):
    machine.driver.gpus("fan=40 throttle=0x4")
    machine.outsider("gpu=0 mem=100 util=30")
    machine.outsider("gpu=0 mem=100")
    code = """from gputop_lock.gpu.watchdog import NvmlSource
for detailed in (False, True):
    [gpu] = NvmlSource().read(detailed=detailed).gpus
    print(gpu.fan_percent, gpu.core_mhz, gpu.core_max_mhz, *sorted(str(each.util) for each in gpu.processes))"""
    assert machine.call(sys.executable, "-c", code).stdout == "None None None None None\n40 1200 1980 0 30\n"


def test_a_driver_that_is_always_slow_still_feeds_the_history(one_gpu):
    one_gpu.driver.faults("nvmlDeviceGetPowerUsage * hang 1500")
    one_gpu.start("run", "--", "simjob", "900", "77", "600")
    history = one_gpu.dir / "history.jsonl"
    wait_for(lambda: history.exists() and '"util":77' in history.read_text())


def test_a_mig_instance_that_has_gone_is_not_handed_out(machine):
    machine.driver.gpus("temp=40", "parent=0 total=20000")
    holder, waiter = machine.hold().running(), machine.hold().queued()
    machine.driver.gpus(1)
    holder.finish()
    assert waiter.process.wait() == 2 and "MIG mode" in waiter.process.stderr.read()


def test_every_gpus_lock_file_is_there_before_a_plain_flock_could_make_it(machine):
    machine.status(uid=ML1)
    assert [path.stat().st_mode & 0o7777 for path in machine.dir.glob("gpu-*.lock")] == [0o1666] * 4
