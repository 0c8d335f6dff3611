"""A preemptible job gives way to a regular one, and then runs again under the same id."""

import json
import os
import signal

import psutil
import pytest

from gputop_lock.base import procfs
from gputop_lock.jobs.run.signals import Interruption, standing_interruption
from tests.lifecycle.scenes import add_saver, await_end, job_of, read, started, touch, write
from tests.support import PATIENCE, wait_for

PREEMPTIBLE = "run", "--preemptible", "--name", "filler"


@pytest.fixture
def machine(machine):
    add_saver(machine)
    return machine


def kinds(machine, job):
    return [event.kind for event in machine.events() if event.job == job]


def told_to_yield(machine):
    """Brings a regular job, and returns it once the saver has had its signal."""
    started(machine, "saver")
    regular = machine.hold(name="urgent")
    wait_for(lambda: read(machine, "signals"), "the saver's signal")
    return regular


def test_it_saves_before_the_regular_job_starts_and_runs_again_after_it(machine):
    front = machine.start(*PREEMPTIBLE, "--wait", "0", "--", "python", "saver.py", "held", "exit=3")
    job, regular = job_of(machine, "saver"), told_to_yield(machine)
    [claim] = machine.board().live_claims()
    assert (claim.job.id, claim.job.yielding, regular.started) == (job, True, False)
    waiter, urgent = machine.start("wait", "filler"), regular.id
    touch(machine, "saved.go")
    regular.running()
    wait_for(machine.board().waiting)
    assert regular.finish() == 0
    stdout, stderr = front.communicate(timeout=PATIENCE)
    assert (front.returncode, waiter.wait(PATIENCE), stdout) == (0, 0, "attempt 1\nattempt 2\n")
    assert f"{job} was preempted by root's {urgent} (urgent)".replace("root", claim.job.user) in stderr
    assert read(machine, "signals") == "saver SIGTERM\n" and read(machine, "saver.started").count(job) == 2
    first, last = (event for event in machine.events() if event.job == job)
    assert (first.kind, first.gpus, first.exit_status, last.kind) == ("preempted", ("0",), 3, "ran")
    [tally] = [
        each for each in json.loads(machine.gpulock("report", "--json").stdout)["jobs"] if "filler" in each.values()
    ]
    assert (tally["runs"], tally["failed"]) == (1, 0) and tally["gpu_hours"] > last.seconds / 3600
    assert os.listdir(machine.dir / "jobs") == []


def test_a_detached_job_has_one_log_and_one_end_however_often_it_gives_way(machine, released):
    job = machine.gpulock(*PREEMPTIBLE, "--detach", "--", "python", "saver.py", "always", "exit=0").stdout.strip()
    follower, waiter, old_waiter = (
        machine.start("logs", "-f", job),
        machine.start("wait", job),
        machine.spawn(released, "wait", job),
    )
    for attempts in ("1\n", "1\n2\n"):
        wait_for(lambda attempts=attempts: read(machine, "attempts") == attempts)
        assert machine.gpulock("run", "--", "true").returncode == 0
    wait_for(lambda: read(machine, "attempts") == "1\n2\n3\n")
    assert machine.gpulock("cancel", "filler").returncode == 0
    assert (waiter.wait(PATIENCE), old_waiter.wait(PATIENCE)) == (143, 143)
    log = follower.communicate(timeout=PATIENCE)[0].splitlines()
    assert [line for line in log if line.startswith("attempt")] == ["attempt 1", "attempt 2", "attempt 3"]
    assert kinds(machine, job) == ["preempted", "preempted", "cancelled"]


@pytest.mark.parametrize(("by", "status"), [("cancel", 143), ("interrupt", -signal.SIGINT), ("limit", 124)])
def test_a_job_that_is_ended_while_it_gives_way_is_not_run_again(machine, by, status):
    limit = ("--time", "3") if by == "limit" else ()
    front = machine.start(*PREEMPTIBLE, *limit, "--", "python", "saver.py", "held")
    job, regular = job_of(machine, "saver"), told_to_yield(machine)
    if by == "cancel":
        machine.start("cancel", job)
        wait_for(lambda: not (machine.dir / "jobs" / f"{job}.json").stat().st_mode & 0o200)
    elif by == "interrupt":
        os.killpg(front.pid, signal.SIGINT)
    else:
        began = machine.board().claims()[0].job.uptime
        wait_for(lambda: procfs.uptime() > began + 3)
    touch(machine, "saved.go")
    assert (front.wait(PATIENCE), read(machine, "attempts")) == (status, "1\n")
    assert kinds(machine, job)[-1] == ("failed" if by == "limit" else "cancelled") and regular.finish() == 0


def test_between_two_attempts_it_can_be_waited_for_and_cancelled(machine):
    front = machine.start(*PREEMPTIBLE, "--", "python", "saver.py", "exit=0")
    job = job_of(machine, "saver")
    wait_for((machine.dir / "jobs" / f"{job}.bridge").exists)
    front.send_signal(signal.SIGSTOP)  # so that it stays in the gap
    assert machine.gpulock("run", "--", "true").returncode == 0
    assert wait_for(lambda: kinds(machine, job)) == ["preempted"]
    assert machine.board().waiting() + machine.board().claims() == []
    waiter = machine.start("wait", job)
    assert machine.gpulock("cancel", "filler").returncode == 0
    assert (front.wait(PATIENCE), waiter.wait(PATIENCE), read(machine, "attempts")) == (75, 75, "1\n")


def test_what_an_ended_command_has_left_is_stopped_and_not_run_again(machine):
    assert machine.gpulock(*PREEMPTIBLE, "-c", "./stay left >/dev/null 2>&1 &").returncode == 0
    job = job_of(machine, "left")
    assert machine.gpulock("run", "--", "true").returncode == 0
    await_end(started(machine, "left"))
    assert machine.gpulock("wait", job).returncode == 143 and kinds(machine, job) == ["cancelled"]


def test_a_scripts_own_kill_0_is_no_interruption_and_its_input_is_read_again(machine):
    script = write(machine, "input", "trap 'trap \"\" TERM; kill 0; exit' TERM\npython saver.py exit=0\n")
    with script.open() as stdin:
        front = machine.start(*PREEMPTIBLE, "--", "bash", "-s", stdin=stdin)
    started(machine, "saver")
    assert machine.gpulock("run", "--", "true").returncode == 0
    assert (front.wait(PATIENCE), read(machine, "attempts")) == (0, "1\n2\n")


def test_piped_input_is_warned_of(machine):
    done = machine.call("bash", "-c", "echo data | gpulock run --preemptible -- cat")
    assert done.stdout == "data\n" and "piped input is gone if it is run again" in done.stderr


def test_only_a_recent_signal_from_outside_stands():
    old, own, typed = Interruption(2, 0, at=5.0), Interruption(15, 77, at=20.0), Interruption(3, 0, at=20.0)
    assert standing_interruption([old, own], {77}, since=10) is None
    assert standing_interruption([old, own, typed], {77}, since=10) == 3


@pytest.mark.parametrize("victim", ["keeper", "front"])
def test_it_gives_way_after_a_kill_and_runs_again_if_its_front_lives(machine, victim):
    front = machine.start(*PREEMPTIBLE, "--", "python", "saver.py", "exit=0")
    job = job_of(machine, "saver")
    os.kill(front.pid if victim == "front" else psutil.Process(started(machine, "saver")).ppid(), signal.SIGKILL)
    assert machine.gpulock("run", "--", "true").returncode == 0
    status, recorded = (143, ["cancelled"]) if victim == "front" else (0, ["preempted", "ran"])
    assert (machine.gpulock("wait", job).returncode, kinds(machine, job)) == (status, recorded)


def test_a_nested_job_goes_only_with_its_host(machine):
    host = machine.start("run", "--", "gpulock", *PREEMPTIBLE, "--", "./stay", "guest")
    started(machine, "guest")
    assert machine.gpulock("run", "--wait", "1.5", "--", "true").returncode == 75
    touch(machine, "guest.go")
    assert host.wait(PATIENCE) == 0


def test_the_next_attempt_has_the_terminal(machine, terminal):
    write(machine, "ask", '#!/bin/sh\necho "asking $GPULOCK_ATTEMPT"; read -r word; echo "got $word"\n')
    shell = terminal()
    shell.type("gpulock run --preemptible -- ./ask; echo status $?")
    shell.shows("asking 1")
    assert machine.gpulock("run", "--", "true").returncode == 0
    shell.shows("was preempted", "asking 2")
    shell.type("hello")
    shell.shows("got hello", "status 0")


def test_the_ledger_has_a_jobs_last_step_and_loss(machine):
    machine.gpulock("run", "-c", "echo 'step 1 loss 2.5'; echo 'step 7 loss 0.125'")
    assert [(event.step, event.loss) for event in machine.events()] == [(7, 0.125)]
