"""The autopilot on real jobs."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import wait_for
from tests.support.machine import ML1, ML2

TRAIN = """
import sys, time
for step, loss in enumerate({losses}, 1):
    print(f"step {{step}} | loss {{loss}}")
{then}
"""
FALLING = "[2 - i / 100 for i in range(101)]"
DIVERGING = "[2 - i / 100 for i in range(100)] + [1.06 ** i for i in range(100)]"


def train(losses, then="time.sleep(600)"):
    return "--", sys.executable, "-c", TRAIN.format(losses=losses, then=then)


def kinds(machine, **options):
    return [alert["kind"] for alert in machine.status(**options)["alerts"]]


def test_step_loss_and_a_nan_reach_every_viewer_and_the_log_once(machine):
    front = machine.start("run", "--name", "sft", *train("[0.9, 0.8, 'nan']"))
    wait_for(lambda: kinds(machine, uid=ML1) == ["nan"])
    status = machine.status()
    [job], [alert] = status["running"], status["alerts"]
    assert (job["step"], job["loss"], alert["job"]) == (3, 0.8, job["id"])
    assert "loss is NaN" in alert["message"] and "sft" in alert["message"] and alert["severity"] >= 80
    history = machine.dir / "history.jsonl"
    wait_for(lambda: history.exists() and history.read_text().count('"nan:') >= 2)
    assert [event.kind for event in machine.events(alerts=True)] == ["alert"]
    assert "NAN! sft" in machine.gpulock("band").stdout and "NAN!" in machine.gpulock("band", "--line").stdout
    assert front.poll() is None, "by default the autopilot only advises"


@pytest.mark.parametrize(("kind", "losses"), [("nan", "[0.9, 'nan']"), ("diverging", DIVERGING)])
def test_stop_on_ends_the_job_says_why_and_frees_the_gpu(one_gpu, kind, losses):
    done = one_gpu.gpulock("run", "--stop-on", "nan,diverging", *train(losses))
    assert done.returncode == 123 and f"(--stop-on {kind})" in done.stderr
    assert one_gpu.is_free() and any(kind in event.cause and event.exit_status == 123 for event in one_gpu.events())


def test_stop_on_hang_goes_by_the_keepers_own_readings(machine):
    machine.driver.gpus("power=110")
    machine.settings("[alerts]\nhang_after = 2")
    done = machine.gpulock("run", "--stop-on", "hang", "--", "simjob", "9000", "100", "600")
    assert done.returncode == 123 and "seems hung" in done.stderr


def test_a_forged_history_shows_a_hang_but_stops_nothing(machine):
    machine.driver.gpus("power=110")
    machine.settings("[alerts]\nhang_after = 9")
    job = machine.hold("--stop-on", "hang").running()
    history = machine.dir / "history.jsonl"
    wait_for(lambda: history.exists() and history.read_text().count("\n") >= 6)
    os.kill(job.keeper, signal.SIGSTOP)
    history.write_text(history.read_text().replace('"util":0', '"util":100'))
    machine.driver.process(job.pid, "gpu=0 mem=100 util=100")
    assert kinds(machine) == ["hang"]
    os.kill(job.keeper, signal.SIGCONT)
    wait_for(lambda: '"hang:' in history.read_text())
    assert job.finish() == 0


def test_running_out_of_memory_becomes_the_cause_in_the_log(machine):
    crash = "sys.exit('torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.')"
    assert machine.gpulock("run", *train("[0.9]", crash)).returncode == 1
    assert machine.events()[-1].cause.startswith("out of memory")


def test_a_job_that_reported_a_loss_ends_with_a_summary(machine):
    use = "import os; open(f\"{os.environ['NVML_SIM']}/procs/{os.getpid()}\", 'w').write('gpu=0 mem=10240 util=80')"
    sampled = "while ':10240' not in os.popen('cat $GPULOCK_DIR/jobs/*.live 2>&1').read(): time.sleep(0.1)"
    done = machine.gpulock("run", "--mem", "40g", *train(FALLING, f"{use}\n{sampled}"))
    for part in (
        "101 steps",
        "loss 2 → 1 (-50%)",
        "mean utilisation",
        "peak memory 10.0G of 40.0G declared",
        "--mem 11g",
    ):
        assert part in done.stderr
    assert machine.gpulock("run", "--", "echo", "no loss here").stderr == ""


def test_no_watch_reads_nothing_and_a_setting_adds_a_pattern(machine):
    assert machine.gpulock("run", "--no-watch", *train(FALLING, "")).stderr == ""
    machine.settings("[alerts]\nloss_pattern = 'J=(\\S+)'")
    assert "loss 4 → 3" in machine.gpulock("run", "-c", "echo J=4; echo J=3").stderr


def test_trespass_by_a_colleague_and_by_a_job_outside_its_grant(machine):
    job = machine.hold(uid=ML1).running()
    machine.outsider("gpu=0 mem=500", uid=ML2)
    machine.driver.process(job.pid, "gpu=0 mem=500", "gpu=2 mem=500")
    alerts = machine.status()["alerts"]
    assert [(alert["kind"], alert["gpu"], alert["job"]) for alert in alerts] == [
        ("trespass", gpu, job.id) for gpu in (0, 2)
    ]


def test_an_idle_holder_is_a_warning_when_someone_waits(one_gpu):
    one_gpu.settings("[alerts]\nidle_after = 2")
    one_gpu.hold().running()
    one_gpu.hold().queued()
    [alert] = wait_for(lambda: one_gpu.status()["alerts"])
    assert (alert["kind"], alert["severity"]) == ("idle", 55) and "while 1 waits" in alert["message"]


def test_analyze_gives_a_verdict_and_a_plot_for_a_log(machine):
    log = machine.call(*train(DIVERGING, "")[1:]).stdout
    verdict = json.loads(machine.gpulock("analyze", "--json", "-", input=log).stdout)
    assert (verdict["verdict"], verdict["first_loss"], verdict["last_step"]) == ("diverging", 2, 200)
    assert "learning rate" in verdict["alerts"][0]["advice"]
    (machine.work / "log").write_text(log)
    text = machine.gpulock("analyze", "log").stdout
    assert text.startswith("verdict: diverging") and "┤" in text and "\x1b" not in text
    assert machine.gpulock("analyze", "/dev/null").stdout.startswith("no training loss")
    (machine.work / "log.gz").write_bytes(gzip.compress(log.encode()))
    assert "zcat" in machine.gpulock("analyze", "log.gz").stderr


def test_analyze_says_how_well_each_live_gpu_is_used(machine):
    machine.outsider("gpu=0 mem=60000 util=97", "gpu=1 mem=2000 util=12")
    assert [gpu["state"] for gpu in json.loads(machine.gpulock("analyze", "--json").stdout)["gpus"]] == [
        "well used",
        "underused",
        "free",
        "free",
    ]
    text = machine.gpulock("analyze").stdout
    assert "GPU 0 is well used" in text and "DataLoader workers" in text


def test_a_job_that_strays_from_its_grant_is_told_in_its_summary(machine):
    front = machine.start("run", "-c", 'echo "gpu=3 mem=3000" >$NVML_SIM/procs/$$; read -r _', stdin=subprocess.PIPE)
    wait_for(lambda: machine.events(alerts=True))
    assert "uses GPU 3, which is not in its grant" in front.communicate("\n")[1]


def test_the_summary_says_how_a_job_died_and_suggests_no_impossible_memory(one_gpu):
    line = 'echo "gpu=0 mem=80000" >$NVML_SIM/procs/$$; echo step 1 loss 2; read -r _; kill -9 $$'
    front = one_gpu.start("run", "-c", line, stdin=subprocess.PIPE)
    wait_for(lambda: any(claim.job.peak_mib for claim in one_gpu.board().live_claims()))
    said = front.communicate("\n")[1]
    assert "killed by signal 9" in said and "peak memory 78.1G" in said and "--mem" not in said
