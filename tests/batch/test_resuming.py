"""Whatever ends a run, the same command goes on from there."""

import json
import os
import shutil
import signal

import filelock
import psutil

from tests.batch.runs import GATED, NOTED, gated, noted, reasons, states
from tests.support import wait_for
from tests.support.machine import ML1


def test_only_changed_new_and_failed_tasks_run_again(runs, one_gpu):
    unnamed = {"cmd": NOTED}
    runs.manifest(noted("same"), noted("edited"), noted("roomier"), unnamed, {"id": "bad", "cmd": "false"}).run(
        status=1
    )
    (runs.work / "starts").unlink()
    tasks = (
        noted("new"),
        noted("same"),
        noted("edited", env={"A": "1"}),
        noted("roomier", mem="2g"),
        unnamed,
        noted("bad"),
    )
    assert runs.manifest(*tasks).run("--dry-run")["skipped_count"] == 3
    assert runs.run()["executed_count"] == 3
    assert runs.started == ["new", "edited", "bad"]
    assert runs.run("--fresh")["executed_count"] == 6
    assert (runs.state / "earlier-1/logs/same.log").exists()


def test_ctrl_c_stops_tasks_and_counts_none_of_them_as_done(runs, one_gpu):
    runner = runs.manifest(noted("a"), gated("b", cmd=f"trap 'exit 0' TERM; {GATED}"), noted("c")).start()
    runs.await_starts(2)
    runner.send_signal(signal.SIGINT)
    assert states(runs.end(runner, -signal.SIGINT)) == {"a": "done", "b": "ready", "c": "ready"}
    assert one_gpu.is_free()
    runs.let_go()
    runs.run()
    assert runs.started == ["a", "b", "b", "c"]


def test_a_second_ctrl_c_kills(runs, machine):
    machine.settings('kill_grace = "1h"')
    runner = runs.manifest(gated("deaf", cmd=f"trap 'touch heard' TERM; {GATED}")).start()
    runs.await_starts(1)
    runner.send_signal(signal.SIGINT)
    wait_for((runs.work / "heard").exists)
    runner.send_signal(signal.SIGINT)
    runs.end(runner, -signal.SIGINT)


def test_tasks_outlive_a_killed_runner_with_their_gpus_and_their_results(runs, machine):
    machine.driver.gpus(2)
    runner = runs.manifest(gated("early"), gated("late"), noted("next", after=["late"]), noted("other")).start()
    runs.await_starts(2)
    runner.kill()
    runner.communicate()
    assert not machine.is_free()
    runs.let_go("early")
    wait_for(lambda: len(machine.board().claims()) == 1)
    runs.run("--fresh", status=75)
    second = runs.start()
    runs.await_starts(3)
    runs.let_go("late")
    assert states(runs.end(second)) == {"early": "skipped", "late": "done", "next": "done", "other": "done"}
    assert sorted(runs.started) == ["early", "late", "next", "other"]


def test_a_task_that_outlives_every_gpulock_process_never_runs_twice_at_once(runs, one_gpu):
    runner = runs.manifest(gated("a", cmd=f"exec >/dev/null 2>&1; mkdir busy || exit; {GATED}; rmdir busy")).start()
    runs.await_starts(1)
    workers = psutil.Process(runner.pid).children()
    for process in (runner, *workers):
        process.kill()
    runner.wait()
    assert not one_gpu.is_free()
    one_gpu.driver.gpus(2)
    (runs.state / "journal.jsonl").unlink()  # the lock on its log is enough
    second = runs.start()
    runs.await_line(second, "left running")
    runs.let_go()
    assert states(runs.end(second)) == {"a": "done"}
    assert runs.started == ["a", "a"]


def test_ctrl_c_also_stops_what_an_earlier_runner_left(runs, one_gpu):
    runner = runs.manifest(gated("a")).start()
    runs.await_starts(1)
    runner.kill()
    runner.wait()
    second = runs.start()
    runs.await_line(second, "left running")
    second.send_signal(signal.SIGINT)
    runs.end(second, -signal.SIGINT)
    wait_for(one_gpu.is_free)


def test_a_killed_worker_fails_its_task_once_that_has_ended(runs, one_gpu):
    runner = runs.manifest(gated("a"), noted("b")).start()
    runs.await_starts(1)
    psutil.Process(runner.pid).children()[0].kill()
    runs.let_go()
    report = runs.end(runner, 1)
    assert states(report) == {"a": "failed", "b": "done"}
    assert "exit status is lost" in reasons(report)["a"]


def test_a_killed_runner_leaves_the_queue_and_keeps_a_second_one_out_only_while_it_lives(runs, one_gpu):
    colleague = one_gpu.hold().running()
    runner = runs.manifest(noted("a")).start()
    runs.await_line(runner, "waiting: GPU 0 held by")
    runs.run(status=75)
    assert "another gpulock is at work" in runs.stderr
    wait_for(one_gpu.board().waiting)
    runner.kill()
    wait_for(lambda: not one_gpu.board().waiting())
    colleague.finish()
    runs.run()
    assert runs.started == ["a"]


def test_cancelling_one_job_stops_its_task_and_lets_the_others_finish(runs, machine):
    machine.driver.gpus(2)
    runner = runs.manifest(gated("a"), gated("b"), noted("c")).start()
    runs.await_starts(2)
    job = next(job["id"] for job in machine.status()["running"] if job["gpus"] == [int(dict(runs.starts)["a"])])
    assert machine.gpulock("cancel", job).returncode == 0
    runs.await_line(runner, "a was cancelled")
    runs.let_go()
    assert states(runs.end(runner, 1)) == {"a": "ready", "b": "done", "c": "ready"}
    assert sorted(event.kind for event in machine.events()) == ["cancelled", "ran"]


def test_root_can_cancel_a_users_batch_and_the_same_command_resumes_it(runs, one_gpu):
    shutil.copytree(filelock.__path__[0], one_gpu.root / "packages/filelock")  # which other users' gpulock lacks
    as_user = {"uid": ML1, "env": {"PYTHONPATH": f"{one_gpu.staged()}:{one_gpu.root}/packages"}}
    runner = runs.manifest(gated("a"), noted("b")).start(**as_user)
    runs.await_starts(1)
    [claim] = one_gpu.board().claims()
    assert one_gpu.gpulock("cancel", claim.job.id, env={"SUDO_USER": "ana"}).returncode == 0
    assert states(runs.end(runner, 1)) == {"a": "ready", "b": "ready"}
    assert "a was cancelled by root (ana)" in runs.stderr
    assert [(event.uid, event.kind) for event in one_gpu.events() if event.name] == [(ML1, "cancelled")]
    runs.let_go()
    assert states(runs.run(**as_user)) == {"a": "done", "b": "done"}


def test_cancelling_the_waiting_job_ends_the_run(runs, one_gpu):
    one_gpu.hold().running()
    runner = runs.manifest(noted("a")).start()
    one_gpu.gpulock("cancel", wait_for(one_gpu.board().waiting)[0].job.id)
    assert states(runs.end(runner, 1)) == {"a": "ready"}


def test_a_torn_line_costs_only_itself_and_a_newer_journal_is_refused(runs, one_gpu):
    runs.manifest(noted("a"), noted("b")).run()
    journal = runs.state / "journal.jsonl"
    os.truncate(journal, journal.stat().st_size - 20)
    assert states(runs.run()) == {"a": "skipped", "b": "done"}
    assert runs.run()["skipped_count"] == 2
    journal.write_text(journal.read_text() + json.dumps({"version": 2}) + "\n")
    runs.run(status=125)
    assert "newer gpulock" in runs.stderr


def test_a_journal_of_version_1_still_counts(runs):
    runs.manifest({"id": "a", "cmd": "false"}).state.mkdir()
    record = {"version": 1, "event": "end", "task": "a", "digest": "3deabc6fac7cfe61", "state": "done", "new key": 1}
    (runs.state / "journal.jsonl").write_text(json.dumps(record) + "\n")
    assert states(runs.run("--dry-run")) == {"a": "skipped"}


def test_however_often_the_runner_is_killed_each_task_runs_exactly_once(runs):
    tasks = [noted(f"t{n}", cmd=f"{NOTED}; sleep 0.0{n % 9}", gpus=1 + n % 3 // 2) for n in range(90)]
    runs.manifest(*tasks)
    for starts in range(5, 80, 12):
        runner = runs.start()
        runs.await_starts(starts)
        runner.kill()
        runner.wait()
    runs.run()
    assert sorted(runs.started) == sorted(task["id"] for task in tasks)
