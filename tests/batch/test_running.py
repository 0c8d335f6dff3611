"""A manifest's tasks, run for real on simulated GPUs."""

import json
import os
from pathlib import Path

from tests.batch.runs import GATED, NOTED, gated, noted, reasons, states
from tests.support import wait_for
from tests.support.machine import is_alive


def test_tasks_take_turns_in_batches_and_each_has_a_log(runs, one_gpu):
    (runs.work / "sub").mkdir()
    first = {"id": "a/../b c", "cmd": 'echo "$SEED $PWD"; echo oops >&2', "env": {"SEED": 3}, "cwd": "sub"}
    report = runs.manifest(first, *(noted(f"t{n}") for n in range(6))).run("--output", "report.json")
    assert [batch["tasks"] for batch in report["batches"]] == [["a/../b c", "t0", "t1", "t2"], ["t3", "t4", "t5"]]
    assert runs.starts == [(f"t{n}", "0") for n in range(6)]
    counts = [report[f"{key}_count"] for key in ("task", "batch", "ready", "blocked", "executed", "failed")]
    assert counts == [7, 2, 7, 0, 7, 0]
    log = Path(report["tasks"][0]["log"])
    assert (log.parent, log.read_text()) == (runs.state / "logs", f"3 {runs.work}/sub\noops\n")
    assert json.loads((runs.work / "report.json").read_text()) == report
    assert [(event.kind, event.job) for event in one_gpu.events()] == [("ran", b["job"]) for b in report["batches"]]


def test_a_dry_run_gives_each_reason_and_touches_nothing(runs):
    (runs.work / "plain.sh").touch()
    report = runs.manifest(
        *(noted(f"t{n}") for n in range(5)),
        noted("large", mem="900g"),
        noted("many", gpus=5),
        noted("hungry", needs=["data.bin"]),
        {"id": "typo", "cmd": "SEED=1 pythn train.py --token=hunter2"},
        {"id": "script", "cmd": "./plain.sh"},
        noted("lost", cwd="nowhere"),
        noted("behind", after=["large"]),
        noted("fed", after=["t0"], needs=["made.bin"]),
    ).run("--dry-run", status=1)
    assert reasons(report) == {
        "large": "900.0G can never fit: a GPU here has at most 79.2G",
        "many": "asked for 5 GPUs, but this machine has 4",
        "hungry": "missing input: data.bin",
        "typo": "missing program: pythn",
        "script": "not executable: ./plain.sh",
        "lost": f"missing folder: {runs.work}/nowhere",
        "behind": "blocked dependency: large",
        "fed": "missing input: made.bin, unless a task before it makes that",
    }
    assert [batch["tasks"] for batch in report["batches"]] == [["t0", "t1", "t2", "t3"], ["t4"], ["fed"]]
    assert (report["ready_count"], report["blocked_count"], report["executed_count"]) == (6, 7, 0)
    assert report["runtime"]["gpu_count"] == 4
    assert "hunter2" not in json.dumps(report)
    assert not runs.started
    assert not runs.state.exists()
    text = runs.machine.gpulock("batch", "tasks.jsonl", "--dry-run").stdout
    assert "6 ready in 3 batches, 7 blocked" in text
    assert "missing program: pythn" in text


def test_dependencies_retries_and_failures(runs):
    report = runs.manifest(
        noted("use", after=["make"], needs=["made"]),
        {"id": "make", "cmd": f"{NOTED}; test -e tried && touch made || ! touch tried"},
        {"id": "broken", "cmd": "echo 'torch.OutOfMemoryError: CUDA out of memory.'; exit 3"},
        noted("next", after=["broken", "make"]),
        noted("last", after=["next"]),
        noted("unfed", after=["make"], needs=["never"]),
    ).run("--retries", "1", status=1)
    assert runs.started == ["make", "make", "use"]
    found = reasons(report)
    assert found.pop("broken").startswith("exit status 3: ")
    assert "out of memory" in report["tasks"][2]["reason"]
    assert found == {
        "next": "failed dependency: broken",
        "last": "blocked dependency: next",
        "unfed": "missing input: never",
    }
    assert [task["attempts"] for task in report["tasks"]] == [1, 2, 2, 0, 0, 0]


def test_a_time_limit_ends_only_its_task_with_all_its_processes(runs, one_gpu):
    one_gpu.settings('kill_grace = "0.2s"')
    stubborn = "trap '' TERM; setsid sleep 600 & echo $! >pid; sleep 600"
    report = runs.manifest({"id": "slow", "cmd": stubborn, "time": "1s"}, noted("next")).run(status=1)
    assert states(report) == {"slow": "failed", "next": "done"}
    assert (report["tasks"][0]["exit_status"], reasons(report)["slow"]) == (124, "time limit of 1s reached")
    assert not is_alive(int((runs.work / "pid").read_text()))


def test_a_task_lasts_as_long_as_what_it_left_running_and_may_kill_its_own_group(runs, one_gpu):
    report = runs.manifest(
        {"id": "parent", "cmd": f"(sleep 0.3; {NOTED}) &"},
        {"id": "tidy", "cmd": f"trap : TERM; {NOTED}; kill 0"},
        noted("next"),
    ).run()
    assert runs.started == ["parent", "tidy", "next"]
    assert report["batch_count"] == 1


def test_a_few_tasks_spread_over_the_visible_gpus_and_show_their_progress(runs, machine):
    runner = runs.manifest(*(gated(f"t{n}", cmd=f"echo step 7 loss 0.5; {GATED}") for n in range(3))).start(
        env={"CUDA_VISIBLE_DEVICES": "1,3"}
    )
    runs.await_starts(2)
    assert sorted(runs.starts) == [("t0", "1"), ("t1", "3")]
    wait_for(lambda: [job["loss"] for job in machine.status()["running"]] == [0.5, 0.5])
    assert "task 2 of 3" in machine.gpulock("status").stdout
    assert {job["name"] for job in machine.status()["running"]} == {"tasks.jsonl"}
    runs.let_go()
    runs.end(runner)
    assert runs.starts[2][1] in ("1", "3")


def test_sharing_tasks_run_side_by_side_and_those_without_a_gpu_take_none(runs, one_gpu):
    shared = [gated(f"t{n}", share=True, mem="25g") for n in range(3)]
    runner = runs.manifest(*shared, gated("cpu", gpus=0)).start()
    runs.await_starts(3)
    assert sorted(runs.starts) == [("cpu", ""), ("t0", "0"), ("t1", "0")]
    assert len(one_gpu.board().claims()) == 2
    runs.let_go()
    runs.end(runner)


def test_a_task_that_has_to_wait_holds_back_none_that_fits(runs, machine):
    colleague = machine.hold().running()
    runner = runs.manifest(
        noted("wide", gpus=4), gated("cpu", gpus=0), *(gated(n, after=["cpu"]) for n in "abc")
    ).start()
    wait_for(machine.board().waiting, "the wide task's ticket")
    runs.let_go("cpu")
    runs.await_starts(4)
    assert sorted(runs.started) == ["a", "b", "c", "cpu"]
    runs.let_go()
    colleague.finish()
    runs.end(runner)
    assert runs.starts[-1] == ("wide", "0,1,2,3")


def test_a_colleague_waits_for_one_batch_of_a_thousand_tasks(runs, one_gpu):
    runs.manifest(gated("first"), *(noted(f"t{n}") for n in range(3)), *(gated(f"u{n}") for n in range(996))).start()
    runs.await_starts(1)
    colleague = one_gpu.hold().queued()
    runs.let_go("first")
    colleague.running()
    assert runs.started == ["first", "t0", "t1", "t2"]
    assert len(wait_for(one_gpu.board().waiting)) == 1
    colleague.finish()
    runs.await_starts(5)


def overlapping(count):
    """Each fails if another is running."""
    return [{"id": f"t{n}", "cmd": f"{NOTED}; mkdir busy && sleep 0.1 && rmdir busy"} for n in range(count)]


def test_a_machine_without_gpus_is_one_slot(runs, no_gpu):
    assert runs.manifest(*overlapping(3)).run()["executed_count"] == 3
    assert "one slot" in runs.stderr


def test_with_the_lock_off_tasks_run_one_at_a_time_and_unlocked(runs, one_gpu):
    one_gpu.hold().running()
    one_gpu.gpulock("off")
    assert runs.manifest(*overlapping(5)).run()["executed_count"] == 5
    assert "the lock is off" in runs.stderr


def test_inside_a_job_tasks_run_in_its_grant(runs, machine):
    runs.manifest(*overlapping(3))
    done = machine.gpulock("run", "--devices", "2", "--", "gpulock", "batch", "tasks.jsonl")
    assert done.returncode == 0, done.stderr
    assert runs.starts == [(f"t{n}", "2") for n in range(3)]


def test_a_terminal_shows_a_bar_with_an_estimate_and_obeys_ctrl_c(runs, one_gpu, terminal):
    runs.manifest(noted("a"), gated("b"), gated("c"))
    os.rename(runs.work / "tasks.jsonl", runs.work / "gpu_tasks.jsonl")
    shell = terminal()
    shell.type("gpulock batch .")
    shell.shows("████████░░░░░░░░░░░░░░░░ 1/3 tasks · 1 running · about")
    shell.press("C-c")
    assert "█" not in shell.shows("3 tasks: 1 done, 2 unfinished")


def test_a_task_that_exits_with_0_after_a_nan_is_done_with_a_warning(runs):
    report = runs.manifest({"id": "a", "cmd": "echo step 1 loss 2; echo step 2 loss nan"}, noted("b")).run()
    assert [(task["state"], task["reason"]) for task in report["tasks"]] == [
        ("done", "loss is NaN at step 2"),
        ("done", None),
    ]
    assert "a exited with 0, but: loss is NaN" in runs.stderr
