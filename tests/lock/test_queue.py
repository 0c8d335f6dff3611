"""The queue, with real processes."""

import os
import signal

import pytest

from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Job
from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2, ML3


def serve_all(jobs):
    """The names, in the order in which one GPU serves them."""
    order, left = [], list(jobs)
    while left:
        started = wait_for(lambda: [job for job in left if job.started], "the next job to start")
        assert len(started) == 1
        order.append(started[0].name)
        assert started[0].finish() == 0
        left.remove(started[0])
    return order


def test_each_job_gets_its_own_gpus_and_the_next_gets_what_is_freed(machine):
    pair, one, other = (machine.hold(*options).running() for options in (["--gpus", "2"], [], []))
    assert (pair.devices, one.devices, other.devices) == ("0,1", "2", "3")
    waiter = machine.hold().queued()
    assert "#1" in waiter.reason and "GPU 0-3 held by" in waiter.reason
    one.finish()
    assert waiter.devices == "2"
    waiter.finish()
    assert "starts on GPU 2 after" in waiter.process.stderr.read()


def test_one_users_jobs_run_in_the_order_they_came(one_gpu):
    jobs = [one_gpu.hold().running(), *(one_gpu.hold().queued() for _ in range(5))]
    assert [job["name"] for job in one_gpu.status()["waiting"]] == [job.name for job in jobs[1:]]
    assert serve_all(jobs) == [job.name for job in jobs]


def test_free_gpus_are_kept_for_a_large_job(machine):
    holder = machine.hold().running()
    large = machine.hold("--gpus", "all").queued()
    small = machine.hold().queued()
    reasons = [job["reason"] for job in machine.status()["waiting"]]
    assert reasons[0].startswith("needs 1 more GPU") and reasons[1] == "behind #1"
    assert "(needs 1 more GPU: GPU 0 held by" in machine.gpulock("run", "--wait", "0", "--", "true").stderr
    assert "kept for #1" in machine.gpulock().stdout
    holder.finish()
    assert large.devices == "0,1,2,3" and not small.started
    large.finish()
    small.running()


def test_a_later_job_takes_a_gpu_that_no_earlier_waiter_could_use(machine):
    machine.hold("--devices", "0").running()
    waiter = machine.hold("--devices", "0,1").queued()
    assert machine.hold().devices == "2"
    assert not waiter.started


def test_sharing_jobs_fill_a_gpu_up_to_the_cap(one_gpu):
    first, _ = (one_gpu.hold("--share", "--mem", "25g").running() for _ in range(2))
    assert not one_gpu.is_free()
    third = one_gpu.hold("--share", "--mem", "25g").queued()
    assert "under the 75% cap" in third.reason
    first.finish()
    third.running()


def test_a_sharing_job_counts_with_what_it_really_uses(one_gpu):
    greedy = one_gpu.hold("--share", "--mem", "2g").running()
    assert one_gpu.is_free("--share", "--mem", "20g")
    one_gpu.driver.process(greedy.pid, "gpu=0 mem=50000")
    assert not one_gpu.is_free("--share", "--mem", "20g")
    assert one_gpu.is_free("--share", "--mem", "8g")


def test_shared_mode_makes_sharing_the_default(one_gpu):
    one_gpu.settings('mode = "shared"')
    one_gpu.hold().running()
    assert one_gpu.is_free()
    assert not one_gpu.is_free("--exclusive")


def test_a_refusal_says_who_holds_what_since_when_and_what_to_do(one_gpu):
    one_gpu.hold(name="llama", uid=ML2).running()
    done = one_gpu.gpulock("run", "--wait", "0", "--", "touch", "ran", uid=ML1)
    assert (done.returncode, done.stdout) == (75, "")
    for part in (f"{ML2} holds GPU 0 since", "llama", "Leave out --wait"):
        assert part in done.stderr
    assert not (one_gpu.work / "ran").exists()
    assert [(event.kind, event.uid, event.cause) for event in one_gpu.events()] == [
        ("refused", ML1, f"GPU 0 held by {ML2}")
    ]


def test_a_wait_that_runs_out_leaves_the_queue(one_gpu):
    one_gpu.hold().running()
    done = one_gpu.gpulock("run", "--wait", "0.3", "--", "true")
    assert done.returncode == 75 and "gave up after 0.3s" in done.stderr
    assert os.listdir(one_gpu.dir / "waiting") == []


def test_impatient_jobs_that_arrive_together_all_get_a_free_gpu(machine):
    jobs = [machine.hold("--wait", "0") for _ in range(4)]
    assert sorted(job.devices for job in jobs) == ["0", "1", "2", "3"]


def test_the_gpu_is_free_by_the_time_run_returns(one_gpu):
    assert one_gpu.call("sh", "-ec", "for i in 1 2 3 4 5; do gpulock run --wait 0 -- true; done").returncode == 0


def test_the_user_with_least_use_goes_next_and_a_job_that_has_just_ended_counts(one_gpu):
    jobs = [one_gpu.hold(name="a0", uid=ML1).running()]
    arrivals = [("a1", ML1), ("a2", ML1), ("b1", ML2), ("c1", ML3)]
    jobs += [one_gpu.hold(name=name, uid=uid).queued() for name, uid in arrivals]
    waiting = one_gpu.status()["waiting"]
    assert [job["name"] for job in waiting] == ["b1", "c1", "a1", "a2"]
    assert waiting[2]["reason"] == "behind #1, whose user has had less GPU time lately"
    assert waiting[2]["recent_gpu_seconds"] > waiting[0]["recent_gpu_seconds"] == 0
    assert serve_all(jobs) == ["a0", "b1", "c1", "a1", "a2"]


def test_with_backfill_set_a_short_job_borrows_only_while_the_first_blocker_runs(machine):
    machine.settings('backfill = "10m"')
    blocker = machine.hold().running()
    large = machine.hold("--gpus", "4").queued()
    assert not machine.is_free("--time", "11m")
    borrower = machine.hold("--time", "5m").running()
    blocker.finish()
    assert not machine.is_free("--time", "5m")
    borrower.finish()
    large.running()


def test_the_waiters_own_setting_bounds_what_it_lends(machine):
    machine.settings('backfill = "10m"')
    machine.hold().running()
    machine.hold("--gpus", "4").queued()
    (machine.work / "greedy.toml").write_text('backfill = "2d"')
    assert not machine.is_free("--time", "1d", env={"GPULOCK_CONFIG": str(machine.work / "greedy.toml")})


def test_a_killed_waiter_loses_its_place_at_once(one_gpu):
    holder, killed, last = one_gpu.hold().running(), one_gpu.hold(uid=ML2).queued(), one_gpu.hold(uid=ML1).queued()
    killed.process.kill()
    killed.process.wait()
    assert [job["name"] for job in one_gpu.status(uid=ML1)["waiting"]] == [last.name]
    holder.finish()
    last.running()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_waiter_leaves_quietly_by_that_signal(one_gpu, number):
    one_gpu.hold().running()
    waiter = one_gpu.hold().queued()
    waiter.process.send_signal(number)
    assert waiter.process.wait(PATIENCE) == -number
    assert waiter.process.stderr.read() == ""
    assert os.listdir(one_gpu.dir / "waiting") == []
    assert [event.kind for event in one_gpu.events()] == ["cancelled"]


def test_a_stopped_waiter_is_passed_over_and_regains_its_place(one_gpu):
    holder, stopped, second, third = one_gpu.hold().running(), *(one_gpu.hold().queued() for _ in range(3))
    stopped.process.send_signal(signal.SIGSTOP)
    holder.finish()
    second.running()
    assert "stopped" in one_gpu.status()["waiting"][0]["reason"]
    stopped.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not one_gpu.board().waiting()[0].job.stalled)
    assert serve_all([second, third, stopped]) == [second.name, stopped.name, third.name]


def test_without_a_gpu_the_machine_is_one_slot(no_gpu):
    status = no_gpu.status()
    assert (status["driver"]["state"], status["gpus"]) == ("none", [])
    holder = no_gpu.hold("--share").running()
    assert holder.devices == ""
    waiter = no_gpu.hold("--share", "--gpus", "2").queued()
    assert "the machine is held by" in waiter.reason
    holder.finish()
    assert waiter.finish() == 0
    assert "one slot" in waiter.process.stderr.read()


def test_the_switch_is_one_users_and_is_remembered(one_gpu):
    one_gpu.hold(uid=ML3).running()
    assert one_gpu.gpulock("off", uid=ML1).returncode == 0
    assert (one_gpu.status(uid=ML1)["enabled"], one_gpu.status(uid=ML2)["enabled"]) == (False, True)
    done = one_gpu.gpulock("run", "--", "sh", "-c", "echo ran; exit 4", uid=ML1)
    assert (done.returncode, done.stdout) == (4, "ran\n")
    assert done.stderr.count("\n") == 1 and "lock is off" in done.stderr
    assert one_gpu.events()[-1].unlocked
    assert not one_gpu.is_free(uid=ML2)
    one_gpu.gpulock("on", uid=ML1)
    assert not one_gpu.is_free(uid=ML1)


def test_a_claim_that_is_published_again_under_its_name_is_read_again(machine):
    machine.folders.prepare()
    board, seen = machine.board(), []
    for gpu in ("GPU-a", "GPU-b"):
        claim = OwnedTicket(machine.folders.jobs, Ticket(Job("k3", gpus=(gpu,)), "k3.json"))
        seen += board.claims()[0].job.gpus
        claim.withdraw()
    assert seen == ["GPU-a", "GPU-b"]
