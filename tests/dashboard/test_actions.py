"""Changing, rerunning and opening real jobs and batches from the dashboard, in a real terminal."""

import json
import os

from tests.dashboard.machines import line_with
from tests.stored_queue.steps import dispatchers, jobs, kill, noting, order, state, submit
from tests.support import PATIENCE, need_root, wait_for
from tests.support.machine import ML2

DASHBOARD = "gpulock-tui --interval 0.2"


def choose(shell, key, *typed):
    """From the menu of the job under the cursor."""
    shell.press("a")
    shell.shows("leave it")
    shell.press(key, *typed)


def test_my_stored_jobs_are_held_reordered_and_extended_in_a_side_pane(one_gpu, terminal):
    holder = one_gpu.hold("--time", "1h").running()
    ids = [noting(one_gpu, word) for word in ("one", "two", "three", "four")]
    shell = terminal(DASHBOARD, 44, 40)
    shell.shows("four", "a actions")
    choose(shell, "e", "s", "o", "o", "n", "Enter")
    shell.shows("Not done", "--time")
    choose(shell, "e", "+", "3", "BSpace", "2", "h", "Enter")
    shell.shows("has a limit of 3h")
    shell.press("End")
    choose(shell, "f")
    shell.shows(f"{ids[3]} has priority 1", "▸#1")
    shell.press("Down")
    choose(shell, "h")
    shell.shows(f"{ids[0]} is on hold", "▸#4", "└ on hold")
    assert holder.finish() == 0
    wait_for(lambda: order(one_gpu) == ["four", "two", "three"])
    shell.shows("▸#1")
    choose(shell, "u")
    wait_for(lambda: order(one_gpu)[3:] == ["one"])


def test_an_ended_job_is_run_again_by_a_dispatcher_that_has_no_part_in_the_terminal(one_gpu, terminal):
    (script := one_gpu.work / "gone.sh").write_text("exit 3\n")
    first = submit(one_gpu, "--retries", "1", "--", "sh", "gone.sh")
    assert one_gpu.gpulock("wait", first).returncode == 3
    script.unlink()
    one_gpu.hold().running()
    wait_for(lambda: not dispatchers(one_gpu))
    shell = terminal(DASHBOARD, 120, 36)
    shell.shows("↻ you", "3, queued again")
    shell.press("Tab", "Tab")
    choose(shell, "r")
    screen = shell.shows("Queued again", "warning: ", "1 waiting")
    (again,) = (job_id for job_id, job in jobs(one_gpu).items() if job["state"] == "queued")
    assert f"Its new id is {again}" in screen and "gpulock: " not in screen
    (dispatcher,) = dispatchers(one_gpu)
    assert dispatcher.terminal() is None and os.readlink(f"/proc/{dispatcher.pid}/fd/2") == os.devnull
    shell.close()
    assert dispatcher.is_running() and state(one_gpu, again) == "queued"


def test_a_foreground_job_is_not_rerun(one_gpu, terminal):
    one_gpu.gpulock("run", "--", "true")
    submit(one_gpu, "--at", "tomorrow 23:00", "--", "true")
    submit(one_gpu, "--no-gpu", "--name", "mail", "--after-any", one_gpu.hold().running().id, "--", "true")
    shell = terminal(DASHBOARD, 120, 36)
    assert "job1" in line_with(shell.shows("not before", "mail"), "mail")
    shell.press("Tab", "Tab")
    choose(shell, "r")
    shell.shows("Not done", "is not stored")


def test_paused_jobs_are_resumed(one_gpu, terminal):
    one_gpu.hold().running()
    for _ in range(3):
        submit(one_gpu, "--", "true")
    kill(dispatchers(one_gpu))
    shell = terminal(DASHBOARD, 120, 36)
    shell.shows("paused")
    shell.press("End")
    choose(shell, "g")
    shell.shows("Resumed")
    wait_for(lambda: "paused" not in shell.screen())


def test_a_colleagues_jobs_are_left_alone(one_gpu, terminal):
    need_root()
    one_gpu.gpulock("run", "--", "false", uid=ML2)
    submit(one_gpu, "--hold", "--", "true", uid=ML2)
    shell = terminal(DASHBOARD, 120, 36)
    shell.shows("on hold")
    shell.press("a")
    shell.shows("only they can change")
    shell.press("Tab", "Tab", "a")
    shell.shows("only they can run")


def write_tasks(machine, **commands):
    lines = (json.dumps({"id": name, "cmd": command}) for name, command in commands.items())
    (machine.work / "tasks.jsonl").write_text("\n".join(lines))


def test_a_detached_batch_is_one_row_that_opens_to_its_tasks_and_is_cancelled_and_rerun_whole(one_gpu, terminal):
    wait = "echo at the gate; until [ -e open ]; do sleep 0.05; done"
    write_tasks(one_gpu, good="true", bad="echo API_KEY=hunter2 is wrong; exit 4", slow=wait, last="true")
    runner = one_gpu.gpulock("batch", "tasks.jsonl", "--detach").stdout.strip()
    shell = terminal(DASHBOARD, 120, 36)
    screen = shell.shows("2/4", "1 failed", "1 running")
    assert runner not in screen
    shell.press("Enter")
    shell.shows("2 of 4", f"detached as {runner}", "● slow", "✓ good", "✗ bad", "Output of slow", "at the gate")
    shell.press("Down")
    shell.shows("Output of bad", "API_KEY=*** is wrong")
    shell.press("x")
    shell.shows("Cancel the whole batch?")
    shell.press("y")
    shell.shows("– cancelled", "✓ good")
    assert state(one_gpu, runner) == "cancelled" and one_gpu.is_free()
    (one_gpu.work / "open").touch()
    choose(shell, "r")
    shell.shows("Queued again")
    journal = one_gpu.work / "tasks.jsonl.gpulock/journal.jsonl"
    wait_for(lambda: '"task":"last"' in journal.read_text())


def test_tasks_without_a_name_or_a_gpu_go_by_their_commands(one_gpu, terminal):
    one_gpu.gpulock("batch", "-", "--detach", "--no-gpu", input="true --api-key hunter2\nsleep 600\n")
    shell = terminal(DASHBOARD, 120, 36)
    shell.shows("gpulock batch", "no GPU")
    shell.press("Enter")
    assert "hunter2" not in shell.shows("✓ true --api-key ***", "• sleep 600")


def test_a_foreground_sweep_opens_to_its_trials_and_all_its_workers_are_cancelled(machine, terminal):
    command = "echo loss {x}; [ ! -e ran ] || sleep 600; touch ran"
    spec = f'command = "{command}"\ncwd = "."\nsearch = "grid"\n[parameters]\nx = {{ low = 1, high = 6 }}\n'
    (machine.work / "sweep.toml").write_text(spec)
    sweep = machine.start("sweep", "sweep.toml", "--parallel", "1")
    shell = terminal(DASHBOARD, 80, 24)
    shell.shows("1/6")
    shell.press("Enter")
    assert "x=" in line_with(shell.shows("Sweep · sweep.toml", "● trial-1", "✓ trial-0", "value "), "✓ trial-0")
    shell.press("x", "y")
    assert sweep.wait(PATIENCE) != 0 and machine.is_free("--gpus", "all")


def test_my_job_without_a_gpu_is_listed_and_logged_and_holds_nothing(one_gpu, terminal):
    job_id = submit(one_gpu, "--no-gpu", "--name", "unpack", "-c", "echo begun; sleep 600")
    shell = terminal(DASHBOARD, 120, 36)
    assert "no GPU" in line_with(shell.shows("unpack", "0 of 1 held"), job_id)
    shell.press("Enter")
    shell.shows("begun")
    shell.press("x", "y")
    shell.shows("– cancelled")
    shell.press("Escape")
    shell.shows("– you unpack", "Nothing is running")
