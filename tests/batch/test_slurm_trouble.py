"""Outages, limits and kills, on the real Slurm."""

import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gputop_lock.batch.executors.srun.submissions import Submissions
from tests.batch.runs import GATED, NOTED, Runs, gated, noted, reasons, states
from tests.support import wait_for
from tests.support.machine import name_of

# Needs a moment to save. Its shell dies of TERM at once.
SAVER = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.5)
    open(os.environ["GPULOCK_TASK"] + ".saved", "a").write("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
open("starts", "a").write(os.environ["GPULOCK_TASK"] + "\\n")
time.sleep(600)
"""


@pytest.fixture
def runs(machine, cluster):
    (machine.work / "saver.py").write_text(SAVER)
    return Runs(machine, cluster.inside)


def saver(name, **keys):
    return {"id": name, "cmd": "python saver.py; echo next line"} | keys


def kill_at_once(processes):
    """All are stopped first, so that none can clean up after another.

    Children go before their parents: the kernel wakes a stopped process group, with HUP, when it is orphaned.
    """
    processes = sorted(processes, key=lambda process: len(process.parents()), reverse=True)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def test_tasks_wait_out_an_outage_and_one_that_ended_in_it_gives_its_gpus_back(runs, cluster):
    runner = runs.manifest(*(gated(f"t{n}", gpus=2) for n in range(4))).start(
        "--slurm", "--parallel=2", env=cluster.impatient
    )
    runs.await_starts(2)
    cluster.stop_controller()
    runs.let_go()
    runs.await_line(runner, "the rest wait: Unable to contact slurm controller")
    cluster.start_controller()  # which believes that the first two still hold every GPU
    report = runs.end(runner)
    assert [(task["state"], task["attempts"]) for task in report["tasks"]] == [("done", 1)] * 4
    assert sorted(runs.started) == ["t0", "t1", "t2", "t3"]
    assert report["batch_count"] == 4
    assert not any("Unable to" in Path(task["log"]).read_text() for task in report["tasks"][2:])
    assert not cluster.jobs("PENDING,RUNNING")


def test_a_sweep_that_begins_in_an_outage_loses_no_trial(runs, cluster):
    runs.spec("""
        command = "echo result {x}"
        trials = 3
        parameters.x = { low = 1, high = 100 }
        metric.pattern = '\\d+'
    """)
    cluster.stop_controller()
    runner = runs.start("--slurm", env=cluster.impatient)
    runs.await_line(runner, "can't check the jobs beforehand")
    runs.await_line(runner, "the rest wait")
    cluster.start_controller()
    trials = runs.end(runner)["trials"]
    assert [(trial["state"], trial["value"]) for trial in trials] == [("complete", t["params"]["x"]) for t in trials]
    assert sorted(path.name for path in runs.state.glob("trials/*")) == ["0000", "0001", "0002"]


def test_in_an_outage_a_stop_waits_to_give_its_term(runs, cluster, machine):
    machine.settings("kill_grace = 30")
    (scancel := runs.work / "scancel").write_text(f'#!/bin/sh\n{shutil.which("scancel")} "$@" || touch "$WORK/failed"')
    scancel.chmod(0o755)
    env = cluster.impatient | {"PATH": f"{runs.work}:{machine.env['PATH']}"}
    runner = runs.manifest(saver("a")).start("--slurm", env=env)
    runs.await_starts(1)
    cluster.stop_controller()
    runner.send_signal(signal.SIGINT)
    wait_for((runs.work / "failed").exists)
    cluster.start_controller()
    assert states(runs.end(runner, -signal.SIGINT)) == {"a": "ready"}
    assert (runs.work / "a.saved").read_text() == "saved"


def test_a_job_is_cancelled_even_if_the_outage_outlasts_the_run(runs, cluster, machine):
    runner = runs.manifest(gated("a")).start("--slurm", env=cluster.impatient)
    runs.await_starts(1)
    cluster.stop_controller()
    runs.let_go()
    assert states(runs.end(runner)) == {"a": "done"}
    assert "yet to confirm the end of 1 job" in runs.stderr
    cluster.start_controller()
    wait_for(lambda: not machine.processes("gpu-cleaner"))
    assert not cluster.jobs("RUNNING")


@pytest.mark.parametrize("cluster", ["MaxSubmitJobs=2 MaxWall=60 Flags=DenyOnLimit"], indirect=True)
def test_tasks_wait_under_a_submit_limit_but_not_under_one_that_they_can_never_meet(runs):
    tasks = (gated(f"t{n}") for n in range(8))
    runner = runs.manifest(*tasks, noted("long", time="999m")).start("--slurm")
    runs.await_line(runner, "the rest wait: QOSMaxSubmitJobPerUserLimit")
    runs.let_go()
    report = runs.end(runner, 1)
    assert [(task["state"], task["attempts"]) for task in report["tasks"]] == [("done", 1)] * 8 + [("failed", 1)]
    assert reasons(report)["long"].startswith("Slurm refuses it: QOSMaxWallDurationPerJobLimit")


def test_a_stopped_task_gets_its_term_and_its_grace_and_then_kill(runs, cluster, machine):
    machine.settings("kill_grace = 3")
    deaf = {"id": "deaf", "cmd": f"trap '' TERM; echo $$ >deaf.pid; {GATED}"}
    runner = runs.manifest(saver("a"), deaf).start("--slurm")
    runs.await_starts(2)
    runner.send_signal(signal.SIGINT)
    assert set(states(runs.end(runner, -signal.SIGINT)).values()) == {"ready"}
    assert (runs.work / "a.saved").read_text() == "saved"
    assert "next line" not in (runs.state / "logs/a.log").read_text()
    wait_for(lambda: not psutil.pid_exists(int((runs.work / "deaf.pid").read_text())))
    assert not cluster.jobs("RUNNING")


def test_the_job_of_a_killed_srun_is_cancelled_before_its_task_is_tried_again(runs, cluster, machine):
    cmd = f"[ $GPULOCK_ATTEMPT = 2 ] && exec cat a.saved; {saver('a')['cmd']}"
    runner = runs.manifest({"id": "a", "cmd": cmd}).start("--slurm", "--retries=1", "--", "--comment=mine")
    runs.await_starts(1)
    wait_for(lambda: Submissions(str(runs.state)).read()[0].job)  # which alone leads to a job with the user's comment
    kill_at_once(
        [each for each in psutil.Process(runner.pid).children(True) if name_of(each) in ("srun", "gpu-cleaner")]
    )
    assert states(runs.end(runner)) == {"a": "done"}
    assert "its srun was killed" in runs.stderr
    assert not cluster.jobs("RUNNING")


def test_after_a_kill_of_everything_the_next_run_cancels_what_is_left_and_then_runs_it(runs, cluster):
    cmd = f"{NOTED}; [ -e again ] && exec cat a.saved; {saver('a')['cmd']}"
    runner = runs.manifest({"id": "a", "cmd": cmd}).start("--slurm")
    runs.await_starts(2)
    kill_at_once([psutil.Process(runner.pid), *psutil.Process(runner.pid).children(recursive=True)])
    runner.wait()
    assert list(cluster.jobs("RUNNING")) == ["tasks.jsonl:a"]
    (runs.work / "again").touch()
    assert states(runs.run("--slurm")) == {"a": "done"}
    assert not cluster.jobs("RUNNING")
    assert not list(runs.state.glob("slurm/*.json"))


def test_a_job_is_not_forgotten_because_squeue_has_failed(runs, cluster, machine):
    once = f'#!/bin/sh\nmkdir "$WORK/failed" 2>/dev/null && exit 1\nexec {shutil.which("squeue")} "$@"'
    (runs.work / "squeue").write_text(once)
    (runs.work / "squeue").chmod(0o755)
    runner = runs.manifest(gated("a")).start("--slurm", env={"PATH": f"{runs.work}:{machine.env['PATH']}"})
    wait_for(lambda: any(each.job for each in Submissions(str(runs.state)).read()))
    kill_at_once([each for each in psutil.Process(runner.pid).children(True) if name_of(each) == "srun"])
    assert states(runs.end(runner, 1)) == {"a": "failed"}
    wait_for(lambda: not cluster.jobs("RUNNING"))
    assert (runs.work / "failed").exists()


def test_the_step_of_a_killed_srun_leaves_its_gpu_to_the_next(machine, cluster):
    runs = Runs(machine, (*cluster.inside, "salloc", "--quiet", "--gpus=1"))
    runner = runs.manifest(gated("a"), noted("b")).start("--slurm", "--parallel=1")
    runs.await_starts(1)
    wait_for(lambda: Submissions(str(runs.state)).read()[0].job)
    kill_at_once([each for each in psutil.Process(runner.pid).children(True) if name_of(each) == "srun"])
    assert states(runs.end(runner, 1)) == {"a": "failed", "b": "done"}
