"""Runs the real-GPU checks on the simulated driver, and breaks it to see that they can fail."""

import json
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from gputop_lock.model import Gpu
from tests.gpu.costs import LIMIT_MS, readings_of
from tests.gpu.readings import REFERENCES, agrees
from tests.support import wait_for
from tests.support.driver import uuid

ROOT = Path(__file__).parents[2]
IDLE, BUSY = "reserved=480", "reserved=480 base=30000 util=90"


def start(machine, *scenes, **options):
    only = [f"--only={scene}" for scene in scenes]
    return machine.spawn(sys.executable, "-m", "tests.gpu", machine.work / "out", *only, cwd=ROOT, **options)


class Checked:
    def __init__(self, machine, *scenes, **options):
        process = start(machine, *scenes, **options)
        self.printed = "".join(process.communicate())
        self.status, self.out = process.returncode, machine.work / "out"
        self.result = json.loads((self.out / "result.json").read_text()) if self.status != 2 else {"rows": []}

    def having(self, verdict):
        return {row["check"]: row["seen"] for row in self.result["rows"] if row["verdict"] == verdict}

    def differences(self):
        assert self.status == bool(self.having("DIFFERS")), self.printed
        return self.having("DIFFERS")


def replayed(machine, library, recording, *arguments):
    env = {"LD_LIBRARY_PATH": str(library / "replay"), "NVML_REPLAY": str(recording), "NVML_SIM": "/nonexistent"}
    return machine.gpulock(*arguments, env=env).stdout


@pytest.mark.timeout(450)
def test_every_check_passes_beside_a_busy_card_and_its_recordings_replay(machine, driver_library):
    machine.driver.gpus(BUSY, f"{IDLE} fan=41")
    machine.driver.cuda("linger=1000")
    checked = Checked(machine)
    assert checked.differences() == {} and checked.having("skipped") == {}
    assert checked.result["card"]["uuid"] == uuid(1) and checked.result["simulated"]
    report = (checked.out / "report.txt").read_text().splitlines()
    assert "SIMULATED" in report[0] and "SIMULATED" in report[-1]
    assert len(Image.open(checked.out / "dashboard.png").getcolors(1 << 24)) > 50
    assert not machine.dir.exists(), "the checks have folders of their own"
    wait_for(lambda: not machine.processes(), "all its processes to be gone")

    recorded = checked.result["recorded"]
    assert [len(recorded[name]["gpus"][1]["processes"]) for name in ("idle.nvml", "busy.nvml")] == [0, 1]
    for name, readings in recorded.items():
        status = json.loads(replayed(machine, driver_library, checked.out / name, "status", "--json"))
        assert readings_of(status) == readings
    assert '"fan_percent":41' in replayed(machine, driver_library, checked.out / "busy.nvml", "stream", "--once")


def test_a_replay_gives_errors_and_mig_instances_too(machine, driver_library):
    machine.driver.gpus(IDLE, "temp=71 name=Other_card", IDLE, "parent=0 total=9984", "parent=0 total=20096")
    machine.driver.faults("* 2 error 15", "nvmlDeviceGetTemperatureV * error 13", "nvmlDeviceGetPowerUsage 1 error 999")
    machine.outsider("gpu=4 mem=700", "gpu=1 mem=-1")
    recording = machine.work / "odd.nvml"
    done = machine.call(sys.executable, "-m", "tests.gpu.recorder", recording, "status", "--json", cwd=ROOT)
    readings = readings_of(json.loads(done.stdout))
    assert [gpu["temp_c"] for gpu in readings["gpus"]] == [35, 71, None, None, None] and readings["gpus"][2]["error"]
    assert readings_of(json.loads(replayed(machine, driver_library, recording, "status", "--json"))) == readings


def test_every_reading_has_a_reference():
    compared_apart = {"processes", "minor", "slowdown_c", "split"}
    no_readings = {"error", "closed", "processes_failed", "instance", "unified", "drain"}
    assert set(Gpu._fields) - set(REFERENCES) == compared_apart | no_readings


@pytest.mark.parametrize(
    ("ours", "before", "after", "tolerance", "expected"),
    [
        (300, 100, 600, 5, True),
        (94, 100, 600, 5, False),
        (2, 1, 4, 0, False),  # a bit mask
        (None, 0, 0, 5, False),
        (0, None, None, 5, False),
        (None, None, None, 5, True),
    ],
)
def test_what_counts_as_agreeing(ours, before, after, tolerance, expected):
    assert agrees(ours, before, after, tolerance) == expected


def test_wrong_readings_and_slow_or_failing_calls_differ(one_gpu):
    one_gpu.driver.faults(
        "nvmlDeviceGetMemoryInfo_v2 * error 13",  # the older call counts the driver's reserve as used
        "nvmlDeviceGetPowerUsage * error 999",
        f"nvmlDeviceGetFanSpeed * hang {LIMIT_MS + 10}",
    )
    differences = Checked(one_gpu, "idle").differences()
    assert set(differences) == {"used_mib", "power_w", "nvmlDeviceGetPowerUsage", "nvmlDeviceGetFanSpeed"}
    assert differences["used_mib"] == "480; nvidia-smi 0"


def test_a_job_that_cuda_sends_to_another_card_differs_and_leaves_it_alone(machine):
    machine.driver.gpus(BUSY, IDLE)
    machine.driver.cuda("reversed=1")
    assert uuid(0) in Checked(machine, "job").differences()["CUDA sees the granted UUID alone"]
    assert not list(machine.driver.state.glob("procs/*"))


def test_memory_and_load_that_are_not_attributed_differ(one_gpu):
    one_gpu.driver.faults("nvmlDeviceGetComputeRunningProcesses * error 3")
    expected = {"first's memory is attributed to it", "first's load is attributed to it", "processes"}
    assert set(Checked(one_gpu, "job").differences()) >= expected


def test_a_job_that_does_not_wait_for_an_outside_process_differs(one_gpu):
    one_gpu.driver.faults("nvmlDeviceGetUtilizationRates * error 3")  # so it passes for my own idle notebook
    assert Checked(one_gpu, "outsider").differences()["a job waits for it"] == "it ran"


def test_an_heir_that_starts_before_the_memory_is_free_differs(one_gpu):
    one_gpu.driver.cuda("linger=30000")
    one_gpu.driver.faults("nvmlDeviceGetMemoryInfo * error 999", "nvmlDeviceGetComputeRunningProcesses * error 3")
    assert "OUT_OF_MEMORY" in Checked(one_gpu, "hand_off").differences()["of the job, to one with --mem"]


@pytest.mark.parametrize(("pids", "scene"), [("foreign", "sharers"), ("none", "job")])
def test_what_a_container_hides_is_skipped(one_gpu, pids, scene):
    one_gpu.driver.cuda(f"pids={pids}")
    checked = Checked(one_gpu, scene)
    assert checked.differences() == {} and any("memory is attributed" in check for check in checked.having("skipped"))


def test_a_card_that_takes_one_process_gets_only_one(one_gpu):
    one_gpu.driver.gpus(f"{IDLE} mode=3 init=1")
    checked = Checked(one_gpu, "idle", "sharers", "screenshot")
    assert checked.differences() == {} and list(checked.having("skipped")) == ["two run at once"]
    assert checked.having("pass")["compute_mode"] == "exclusive; nvidia-smi exclusive"
    assert checked.having("pass")["persistence"] == "False; nvidia-smi False"


def test_a_small_card_that_drives_a_desktop_will_do(one_gpu):
    one_gpu.driver.gpus("total=4096 reserved=200 base=550")
    one_gpu.driver.cuda("context=150")
    one_gpu.outsider("mem=25")
    checked = Checked(one_gpu, "sharers", "outsider")
    assert checked.differences() == {} and checked.having("skipped") == {}


def test_it_refuses_every_card_that_it_could_disturb_or_cannot_use(machine):
    machine.driver.gpus(BUSY, IDLE, "base=600 util=40", "mode=2", "total=2048", IDLE, IDLE, "parent=6 total=9984")
    machine.outsider("gpu=1 mem=300")
    checked = Checked(machine, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert checked.status == 2
    assert re.findall(r"GPU \d (\w+ \w+ \w+)", checked.printed) == [
        *("is in use", "has processes computing", "is in use", "allows no CUDA"),
        *("has under 3000", "is not visible", "is in MIG"),
    ]


def test_without_a_driver_it_says_so(no_gpu):
    checked = Checked(no_gpu)
    assert checked.status == 2 and "couldn't communicate with the NVIDIA driver" in checked.printed


def test_nothing_stays_on_the_gpu_when_it_is_killed(one_gpu):
    process = start(one_gpu, "job", env={"TMPDIR": str(one_gpu.work)})
    wait_for(lambda: one_gpu.status()["gpus"][0]["processes"], "its job")
    process.kill()
    wait_for(lambda: not one_gpu.processes(), lambda: f"these to end: {one_gpu.processes()}")


@pytest.mark.parametrize(
    ("visible", "lines"), [("2,0", [2, 0]), (f"{uuid(3)},{uuid(1)[:12]}", [3, 1]), ("1,9,0", [1]), ("GPU-a", [])]
)
def test_the_simulated_libcuda_honours_visible_devices(machine, visible, lines):
    done = machine.call(sys.executable, "-m", "tests.gpu.workload", cwd=ROOT, env={"CUDA_VISIBLE_DEVICES": visible})
    assert done.stdout.split() == [uuid(line) for line in lines] and ("NO_DEVICE" in done.stderr) == (not lines)
