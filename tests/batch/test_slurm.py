import signal
from pathlib import Path

import pytest

from tests.batch.runs import GATED, NOTED, Runs, gated, noted, reasons, states
from tests.support import wait_for


@pytest.fixture
def runs(machine, cluster):
    return Runs(machine, cluster.inside)


def test_a_manifest_fills_both_nodes_and_leaves_the_local_lock_out(runs, machine):
    where = f'echo "$SLURMD_NODENAME/$CUDA_VISIBLE_DEVICES" >>places; {GATED}'
    (runs.work / "sub dir").mkdir()
    runs.manifest(
        *(gated(f"t{n}", cmd=where) for n in range(4)),
        {"id": "pair", "cmd": f'{NOTED}; echo "$A in $PWD"', "gpus": 2, "after": ["t0"]}
        | {"env": {"A": "x, 'y'"}, "cwd": "sub dir", "time": "90s"},
        {"id": "bad", "cmd": "exit 7", "after": ["t0"], "gpus": 0},
        {"id": "typo", "cmd": "pyhton train.py", "after": ["t0"]},
        noted("huge", gpus=3),
    )
    runner = runs.start("--slurm")
    runs.await_starts(4)
    assert sorted((runs.work / "places").read_text().split()) == ["n1/0", "n1/1", "n2/0", "n2/1"]
    assert not machine.board().claims()
    runs.let_go()
    report = runs.end(runner, 1)
    others = {"pair": "done", "bad": "failed", "typo": "failed", "huge": "blocked"}
    assert states(report) == {f"t{n}": "done" for n in range(4)} | others
    assert reasons(report)["typo"].endswith("pyhton: command not found")
    assert reasons(report)["bad"] == "exit status 7"
    assert reasons(report)["huge"].startswith("Slurm refuses it")
    assert ("pair", "0,1") in runs.starts
    assert f"x, 'y' in {runs.work}/sub dir" in Path(report["tasks"][4]["log"]).read_text()


def test_a_sweep_runs_with_the_sites_options(runs):
    runs.spec("""
        command = "echo $SLURM_JOB_PARTITION $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES >where; echo $(({x} * 2))"
        trials = 4
        direction = "maximize"
        parameters.x = { low = 1, high = 100 }
        metric.pattern = '\\d+'
    """)
    report = runs.run("--slurm", "--", "--partition=second", "-c", "1")
    assert [trial["value"] for trial in report["trials"]] == [2 * trial["params"]["x"] for trial in report["trials"]]
    places = [path.read_text() for path in runs.state.glob("trials/*/where")]
    assert len(places) == 4
    assert set(places) <= {"second n2 0\n", "second n2 1\n"}
    runs.run("--slurm", "--", "--partition=nowhere", status=2)
    assert "invalid partition" in runs.stderr.lower()


def test_ctrl_c_cancels_running_and_pending_jobs(runs, cluster):
    runner = runs.manifest(*(gated(f"t{n}", gpus=2) for n in range(3))).start("--slurm")
    runs.await_starts(2)
    wait_for(lambda: cluster.jobs("PENDING"))
    runner.send_signal(signal.SIGINT)
    assert set(states(runs.end(runner, -signal.SIGINT)).values()) == {"ready"}
    wait_for(lambda: not cluster.jobs(), cluster.jobs)
    assert len(runs.started) == 2


def test_a_cancelled_job_is_no_success_even_if_it_exits_with_0(runs, cluster):
    polite = f"trap 'exit 0' TERM; {GATED}"
    runner = runs.manifest(*(gated(f"t{n}", cmd=polite, gpus=2) for n in range(3))).start("--slurm")
    runs.await_starts(2)
    cluster.call("scancel", *wait_for(lambda: cluster.jobs("PENDING")).values())
    cluster.call("scancel", cluster.jobs()[f"tasks.jsonl:{runs.started[0]}"])
    runs.let_go(runs.started[1])
    report = runs.end(runner, 1)
    assert [name for name, state in states(report).items() if state == "done"] == [runs.started[1]]
    assert ["cancelled or lost" in reason for reason in reasons(report).values()] == [True, True]


def test_a_job_outlives_a_killed_runner_and_is_not_submitted_twice(runs):
    runner = runs.manifest(gated("a")).start("--slurm")
    runs.await_starts(1)
    runner.kill()
    runner.wait()
    second = runs.start("--slurm")
    runs.await_line(second, "left running")
    runs.let_go()
    assert states(runs.end(second)) == {"a": "done"}
    assert runs.started == ["a"]


def test_a_lost_node_and_a_time_limit_fail_their_tasks(runs, cluster):
    where = f"echo $SLURMD_NODENAME >node; {GATED}"
    runner = runs.manifest(gated("lost", cmd=where, gpus=2), gated("slow", gpus=2, time="1s")).start("--slurm")
    wait_for(lambda: "lost" in runs.started and len(cluster.jobs()) == 1)
    cluster.call("scontrol", "update", f"nodename={(runs.work / 'node').read_text().strip()}", "state=down", "reason=x")
    found = reasons(runs.end(runner, 1))
    assert found["slow"] == "time limit of 1s reached"
    assert "cancelled or lost" in found["lost"]
