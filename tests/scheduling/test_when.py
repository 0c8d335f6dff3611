"""Telling people when: `--dry-run`, expected starts, `overrun` and `update --time`, with real processes."""

import json
import shutil
import subprocess
import time

import pytest

from gputop_lock.model import Booking
from gputop_lock.scheduling.limits import ceiling_of
from tests.scheduling.servers import HOUR, NOW, THIRD, holder
from tests.scheduling.servers import machine as made_up
from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2, ML3

# A step each 50 ms, of so many that it would take over an hour.
SLOW = 'i=0; while :; do i=$((i+1)); echo "step $i/100000 loss 0.5"; sleep 0.05; done'


def limit_of(machine, name):
    status = machine.status()
    return next(job["time_limit"] for job in status["running"] + status["waiting"] if job["name"] == name)


def test_a_dry_run_says_when_and_who_is_in_the_way_and_queues_nothing(machine):
    assert machine.gpulock("run", "--dry-run", "--gpus", "2").stdout == "would start now on GPU 0,1\n"
    first = machine.hold("--gpus", "2", "--time", "2h", name="llama", uid=ML1).running()
    machine.hold("--gpus", "2", name="open", uid=ML2).running()
    waiter = machine.hold("--gpus", "2", "--time", "1h", name="next", uid=ML3).queued()
    assert ", starts by " in waiter.reason
    done = machine.gpulock("run", "--dry-run", "--gpus", "2", "--", "touch", "ran")
    head, *rest = done.stdout.splitlines()
    assert done.returncode == 0 and head.startswith("would start by ") and head.endswith("on GPU 0,1")
    assert [line.split()[0] for line in rest[2:]] == [first.id, waiter.id]
    unknown = machine.gpulock("run", "--dry-run", "--gpus", "4").stdout
    assert "no start time is known" in unknown and f"open ({ML2}) runs on GPU 2,3; its end is not known" in unknown
    assert machine.gpulock("run", "--dry-run", "--gpus", "5").returncode == 2
    assert not (machine.work / "ran").exists() and not machine.events()


def test_a_dry_run_does_not_say_that_a_preemptible_job_is_making_way(one_gpu):
    job = one_gpu.hold("--preemptible").running()
    head, label, row = one_gpu.gpulock("run", "--dry-run").stdout.splitlines()
    assert (head, label) == ("would start once preemptible jobs have made way", "in the way:") and job.id in row


def test_a_waiter_that_is_passed_over_is_not_shown_as_a_rival(one_gpu):
    one_gpu.hold().running()
    held = one_gpu.gpulock("run", "--detach", "--hold", "--name", "later", "--", "true").stdout.strip()
    then = one_gpu.gpulock("run", "--detach", "--after", held, "--name", "then", "--", "true").stdout.strip()
    wait_for(lambda: len(one_gpu.status()["waiting"]) == 2)
    _, first, second = one_gpu.gpulock("band", "--width", "200").stdout.splitlines()
    assert first.endswith("  on hold") and second.endswith("  not ready")
    refusal = one_gpu.gpulock("run", "--wait", "0", "--", "true").stderr
    assert f"later [{held}] (on hold)" in refusal and f"then [{then}] (not ready)" in refusal
    dry = one_gpu.gpulock("run", "--dry-run").stdout
    assert "no start time is known" in dry and held not in dry and then not in dry


def test_a_start_shows_in_status_the_band_and_both_refusals(one_gpu):
    one_gpu.record(0, seconds=3000, cmd="sleep 600")
    one_gpu.start("run", "--", "sleep", "600")
    wait_for(lambda: one_gpu.status()["running"])
    one_gpu.hold("--time", "1h", uid=ML1).queued()
    status = one_gpu.status()
    [running], [waiting] = status["running"], status["waiting"]
    assert running["ends_by"] == waiting["starts_by"] == "history"
    assert (
        running["ends_at"] == pytest.approx(waiting["starts_at"], abs=1) == pytest.approx(time.time() + 3000, abs=120)
    )
    assert "starts ~" in one_gpu.gpulock("band", "--width", "200").stdout
    assert "mine ~" in one_gpu.gpulock("band", "--line", "--width", "200", uid=ML1).stdout
    assert "queued now, it would start by " in one_gpu.gpulock("run", "--wait", "0", "--", "true").stderr
    call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "torchrun train.py"}}
    assert "queued now, it would start by " in one_gpu.gpulock("hook", input=json.dumps(call)).stdout


def test_overrun_tells_the_owner_the_command_that_mends_it(one_gpu):
    job = one_gpu.start("run", "--time", "10m", "--name", "slow", "-c", SLOW, stdout=subprocess.DEVNULL)
    warning = job.stderr.readline()
    assert "warning: slow (root) needs about" in warning and "reaches its limit in 9m" in warning
    assert [alert["kind"] for alert in one_gpu.status()["alerts"] if alert["severity"] >= 80] == ["overrun"]
    assert one_gpu.call("sh", "-c", warning.rpartition(": ")[2]).returncode == 0
    assert limit_of(one_gpu, "slow") > 5000 and one_gpu.status()["running"][0]["ends_by"] == "progress"


def test_a_job_that_has_ended_is_not_told_to_extend_its_limit(one_gpu):
    job = one_gpu.start("run", "--time", "10m", "--name", "slow", "-c", SLOW, stdout=subprocess.DEVNULL)
    assert "can extend it" in job.stderr.readline()
    one_gpu.gpulock("cancel", "slow")
    summary = job.stderr.read()
    assert " ran " in summary and "can extend it" not in summary


def test_a_limit_can_be_extended_and_shortened_and_outlasts_a_wipe(one_gpu):
    job = one_gpu.hold("--time", "1h", name="job", uid=ML1).running()
    assert "has a limit of 1h30m, until" in one_gpu.gpulock("update", "job", "--time", "+30m", uid=ML1).stderr
    assert limit_of(one_gpu, "job") == 5400
    assert one_gpu.gpulock("update", job.id, "--time", "9h", uid=ML2).returncode == 2
    assert "has run for" in one_gpu.gpulock("update", "job", "--time", "0.01", uid=ML1).stderr
    claim = one_gpu.dir / "jobs" / f"{job.id}.json"
    for _ in range(2):  # so that one whole tick lies between
        beat = claim.stat().st_mtime_ns
        wait_for(lambda: claim.stat().st_mtime_ns != beat)  # noqa: B023
    shutil.rmtree(one_gpu.dir / "jobs")
    wait_for(claim.exists)
    assert limit_of(one_gpu, "job") == 5400
    wait_for(lambda: one_gpu.gpulock("update", "job", "--time", str(age_of(one_gpu) + 3), uid=ML1).returncode == 0)
    assert job.process.wait(PATIENCE) == 124
    assert not list((one_gpu.dir / "jobs").iterdir())


def age_of(machine):
    return round(time.time() - machine.status()["running"][0]["since"])


def test_a_reservation_lasts_as_long_as_it_is_extended(one_gpu):
    job_id = one_gpu.gpulock("reserve", "--time", "1h", "--name", "notebook").stdout.strip()
    assert (
        one_gpu.gpulock("update", "notebook", "--time", "+1h").returncode == 0 and limit_of(one_gpu, "notebook") == 7200
    )
    wait_for(lambda: one_gpu.gpulock("update", job_id, "--time", str(age_of(one_gpu) + 3)).returncode == 0)
    assert one_gpu.gpulock("wait", job_id).returncode == 0


def test_a_waiter_that_is_given_a_short_limit_borrows_but_is_not_extended_past_its_loan(machine):
    machine.policy('max_time = "1d"')
    blocker, wide = machine.hold("--time", "1h").running(), machine.hold("--gpus", "4", uid=ML1).queued()
    machine.hold(uid=ML2).queued()
    second = machine.hold(name="second", uid=ML2).queued()
    assert "max_time is 1d" in machine.gpulock("update", "second", "--time", "2d", uid=ML2).stderr
    assert machine.gpulock("update", "second", "--time", "10m", uid=ML2).returncode == 0
    assert second.running() and limit_of(machine, "second") == 600
    assert machine.gpulock("update", "second", "--time", "30m", uid=ML2).returncode == 0
    refused = machine.gpulock("update", "second", "--time", "2h", uid=ML2)
    assert refused.returncode == 2 and f"borrowed its GPU from a waiter of {ML1}" in refused.stderr
    machine.gpulock("cancel", wide.id, uid=ML1)
    assert machine.gpulock("update", "second", "--time", "2h", uid=ML2).returncode == 0 and blocker.finish() == 0


def test_a_job_of_0_1_0_takes_no_new_limit(one_gpu, released):
    job = one_gpu.hold("--time", "1h", program=released, uid=ML1).running()
    assert "gpulock 0.1.0" in one_gpu.gpulock("update", job.id, "--time", "2h", uid=ML1).stderr
    assert (
        "gpulock 0.1.0" in one_gpu.gpulock("status").stdout and f"in use by {ML1}" in one_gpu.gpulock("doctor").stdout
    )


def test_no_limit_is_extended_into_someones_booking():
    state = made_up(bookings=[Booking("b1", THIRD, "ml3", "", NOW + HOUR, HOUR, ("a",))])
    assert ceiling_of(holder("ab", age=600), state)[:3] == (HOUR + 600, "booking", "ml3")
    assert ceiling_of(holder("b"), state) is ceiling_of(holder("a", uid=THIRD), state) is None


def test_a_booking_is_extended_up_to_the_next(one_gpu):
    mine = one_gpu.gpulock("reserve", "--at", "+2h", "--time", "1h", uid=ML1).stdout.strip()
    one_gpu.gpulock("reserve", "--at", "+4h", "--time", "1h", uid=ML2)
    assert one_gpu.gpulock("update", mine, "--time", "+30m", uid=ML1).returncode == 0
    refused = one_gpu.gpulock("update", mine, "--time", "3h", uid=ML1)
    assert refused.returncode and str(ML2) in refused.stderr
    assert [each["time_limit"] for each in one_gpu.status()["bookings"]] == [5400, 3600]


def test_long_commands_that_differ_only_at_their_end_have_their_own_pasts(one_gpu):
    start = "run", "--", "true", "x" * 300
    one_gpu.gpulock(*start, "steps=10")
    one_gpu.hold(uid=ML1).running()
    for steps in ("steps=10", "steps=99999"):
        assert "is waiting" in one_gpu.start(*start, steps).stderr.readline()
    assert [job["length_by"] for job in one_gpu.status()["waiting"]] == ["history", "user"]
