"""Fair share, lending, the policy and drains, with real processes and several users."""

import json
import os
import shutil
import time

import pytest

from gputop_lock.locks.owned_ticket import OwnedTicket
from gputop_lock.locks.tickets import Ticket, waiting_name
from gputop_lock.model import Job
from gputop_lock.scheduling.turns import Turn
from tests.support import wait_for
from tests.support.driver import uuid
from tests.support.machine import ML1, ML2, ML3


def alerts(machine, kind="blocked"):
    return [alert["message"] for alert in machine.status()["alerts"] if alert["kind"] == kind]


def test_use_in_a_ledger_of_0_1_0_counts_and_the_policys_shares_reach_those_who_wait(one_gpu):
    one_gpu.record(ML1, seconds=300)
    one_gpu.record(ML2, seconds=200)
    holder, first, second = one_gpu.hold().running(), one_gpu.hold(uid=ML1).queued(), one_gpu.hold(uid=ML2).queued()
    assert "#1 in the queue" in second.reason
    one_gpu.policy(f"[shares]\n{ML1} = 2")
    holder.finish()
    assert first.finish() == 0 and second.finish() == 0


def test_a_kept_gpu_is_lent_on_a_commands_past_runs_and_status_shows_the_guess(machine):
    machine.record(ML2, seconds=120, cmd="true")
    machine.record(ML2, seconds=7200, cmd="echo")
    blocker, wide = machine.hold("--time", "1h").running(), machine.hold("--gpus", "4", uid=ML1).queued()
    assert machine.is_free(uid=ML2) and not machine.is_free(uid=ML3)
    slow = machine.start("run", "--", "echo", uid=ML2)
    assert "is waiting" in slow.stderr.readline()
    first, second = machine.status()["waiting"]
    assert (second["length"], second["length_by"]) == (7200, "history") and "lent for only 59m" in second["reason"]
    assert first["starts_by"] == "limit" and first["starts_at"] == pytest.approx(time.time() + 3600, abs=120)
    assert [gpu["state"] for gpu in machine.status()["gpus"]] == ["held", "kept", "kept", "kept"]
    assert "~2h" in machine.gpulock("status").stdout
    assert (blocker.finish(), wide.finish()) == (0, 0)


def test_once_only_a_borrower_is_in_the_way_no_guess_is_trusted(machine):
    machine.record(ML2, seconds=60)
    blocker, wide = machine.hold("--time", "1h").running(), machine.hold("--gpus", "4", uid=ML1).queued()
    borrower = machine.hold(uid=ML2).running()
    blocker.finish()
    assert not machine.is_free(uid=ML2)
    assert (borrower.finish(), wide.finish()) == (0, 0)


def test_sharing_jobs_pack_and_leave_whole_cards_free(machine):
    assert [machine.hold("--share", "--mem", "25g").devices for _ in range(3)] == ["0", "0", "1"]


def test_a_waiter_behind_an_outside_process_halts_nobody_and_raises_blocked(machine, released):
    outsider = machine.outsider("gpu=0 mem=30000 util=90", uid=ML3)
    wide = machine.hold("--gpus", "4", name="wide", uid=ML1).queued()
    assert machine.is_free(uid=ML2) and machine.hold(program=released, uid=ML2).finish() == 0
    assert alerts(machine) == [f"wide ({ML1}) is blocked: pid {outsider.pid} of {ML3} has GPU 0, outside the lock"]
    assert machine.status()["waiting"][0]["reason_kind"] == "blocked"
    outsider.kill()
    outsider.wait()
    assert wide.devices == "0,1,2,3"


def test_a_wide_waiter_is_not_passed_for_the_load_that_its_last_blocker_left(machine):
    blocker, wide = machine.hold().running(), machine.hold("--gpus", "4", uid=ML1).queued()
    narrow = machine.hold(uid=ML2).queued()
    left = machine.outsider("gpu=0 mem=30000 util=90", uid=ML3)
    blocker.finish()
    assert not machine.is_free(uid=ML3)
    left.kill()
    left.wait()
    assert wide.running() and not narrow.started


def test_a_gpu_that_its_rightful_taker_leaves_goes_to_the_next(one_gpu):
    one_gpu.folders.prepare()
    idle = Ticket(Job("k3", gpus=(uuid(0),)), waiting_name(Turn(0, 1), "k3"))
    ticket = OwnedTicket(one_gpu.folders.waiting, idle)
    waiter = one_gpu.hold(uid=ML1).queued()
    assert "behind a job of root" in waiter.reason
    wait_for(lambda: ticket.touch() or waiter.started)


def test_a_user_at_the_limit_waits_alone_until_the_policy_changes(machine):
    machine.policy("max_gpus_per_user = 2")
    refused = machine.gpulock("run", "--gpus", "3", "--", "true", uid=ML1)
    assert refused.returncode == 2 and "max_gpus_per_user is 2" in refused.stderr
    machine.hold("--gpus", "2", uid=ML1).running()
    third = machine.hold(uid=ML1).queued()
    assert "allows a user 2 GPUs" in third.reason and machine.is_free("--gpus", "2", uid=ML2) and not alerts(machine)
    machine.policy("max_gpus_per_user = 3")
    third.running()


def test_max_time_is_announced_enforced_and_reaches_a_job_that_already_waits(one_gpu):
    one_gpu.policy('max_time = "3d"')
    assert one_gpu.gpulock("run", "--time", "4d", "--", "true").returncode == 2
    holder, long = one_gpu.hold().running(), one_gpu.hold("--time", "2d", name="long", uid=ML2).queued()
    assert "limits this job to 3d" in holder.process.stderr.readline()
    assert "limits this job to 3d" in one_gpu.gpulock("run", "--detach", "--", "true").stderr
    plain = one_gpu.hold(uid=ML1).queued()
    one_gpu.policy('max_time = "0.5s"')
    assert alerts(one_gpu) == [f"long ({ML2}) is blocked: it asks for more than the policy now allows"]
    holder.finish()
    assert plain.process.wait(30) == 124 and "limits this job to 0.5s" in plain.process.stderr.read()
    assert not long.started


def test_short_cards_are_for_short_jobs(machine):
    machine.policy('[short]\ndevices = [3]\ntime = "30m"')
    assert machine.hold("--time", "30m").devices == "3"
    refused = machine.gpulock("run", "--devices", "3", "--", "true")
    assert refused.returncode == 2 and "give --time 30m or less" in refused.stderr


def test_a_broken_policy_is_named_with_its_line_and_stops_no_job(machine):
    machine.policy('half_life = "1d"\nmax_time = 3d\n')
    done, doctor = machine.gpulock("run", "--", "true"), machine.gpulock("doctor")
    assert (done.returncode, doctor.returncode) == (0, 1)
    assert all(
        "policy.toml" in text and "line 2" in text
        for text in (done.stderr, doctor.stdout, machine.status()["problems"][0])
    )
    machine.policy("max_gpu_per_user = 1")
    doctor = machine.gpulock("doctor")
    assert (
        doctor.returncode == 0
        and "did you mean max_gpus_per_user?" in doctor.stdout
        and "belongs to root" in doctor.stdout
    )


def test_a_colleagues_policy_file_is_ignored(machine):
    os.chown(machine.policy("max_gpus_per_user = 1"), ML1, ML1)
    assert machine.is_free("--gpus", "2") and "is ignored" in machine.gpulock("doctor").stdout


def test_a_drain_lets_jobs_finish_keeps_waiters_waiting_and_outlasts_a_reboot(machine):
    machine.policy(f"admins = [{ML1}]")
    holder, pinned = machine.hold().running(), machine.hold("--devices", "0,1", name="pinned", uid=ML2).queued()
    refused = machine.gpulock("drain", "0", uid=ML2)
    assert refused.returncode == 2 and f"only an admin may drain or undrain a GPU: root, {ML1}" in refused.stderr
    assert "1 running job may finish" in machine.gpulock("drain", "0", "--reason", "fan\x1b[2J", uid=ML1).stderr
    assert holder.finish() == 0
    gpu = machine.status(uid=ML3)["gpus"][0]
    assert gpu["state"] == "drained" and gpu["drain_reason"].startswith("fan") and "\x1b" not in gpu["drain_reason"]
    assert "drained: fan" in machine.gpulock("status").stdout and "GPU 0 is drained (fan" in alerts(machine)[0]
    assert machine.is_free("--gpus", "3", uid=ML3) and not pinned.started
    for name in ("jobs", "waiting"):
        shutil.rmtree(machine.dir / name)
    assert not machine.is_free("--devices", "0")
    assert machine.gpulock("undrain", "0").returncode == 0
    assert pinned.devices == "0,1"


def test_only_an_admins_drain_counts(machine):
    machine.policy(f"admins = [{ML1}]")
    machine.gpulock("drain", "0-3", uid=ML1)
    assert json.loads((machine.dir / f"records/{ML1}/drains.json").read_text())["gpus"] and not machine.is_free()
    machine.policy("")
    assert machine.is_free()


def test_two_waiters_who_defer_to_each_other_settle_it_without_the_time_out(one_gpu):
    for uid in (ML1, ML2):  # each remembers heavy use of its own, of which the other knows nothing
        one_gpu.record(uid, seconds=1)
        total = {"halfLife": 86400.0, "used": 1e6, "at": time.time()}
        (one_gpu.dir / f"records/{uid}/past-{uid}.json").write_text(json.dumps(total))
    holder = one_gpu.hold().running()
    first, second = (
        one_gpu.hold(uid=uid, env={"PYTHONPATH": with_endless_patience(one_gpu)}).queued() for uid in (ML1, ML2)
    )
    assert "#2" in second.reason
    holder.finish()
    wait_for(lambda: first.started or second.started)


def with_endless_patience(machine):
    (folder := machine.work / "patient").mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text("import gputop_lock.locks.start_attempt as it; it._UNTAKEN_SECONDS = 1e9")
    return f"{folder}:{machine.staged()}"


def test_a_batch_fails_only_the_task_that_the_policy_could_never_grant(machine):
    machine.policy("max_gpus_per_user = 2")
    tasks = [{"id": "wide", "cmd": "true", "gpus": 3}, {"id": "narrow", "cmd": "true"}]
    (machine.work / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    done = machine.gpulock("batch", "tasks.jsonl", "--json")
    assert json.loads(done.stdout)["tasks"][1]["state"] == "done" and "max_gpus_per_user is 2" in done.stdout


def test_all_cards_can_be_drained_at_once(machine):
    assert machine.gpulock("drain", "all").returncode == 0 and not machine.is_free()
    assert machine.gpulock("undrain", "ALL").returncode == 0 and machine.is_free("--gpus", "4")


def test_a_drain_without_a_reason_keeps_that_of_a_card_that_is_drained_already(machine):
    machine.gpulock("drain", "1,2", "--reason", "fan")
    machine.gpulock("undrain", "2")
    machine.gpulock("drain", "all")
    assert [gpu["drain_reason"] for gpu in machine.status()["gpus"]] == ["by root", "fan", "by root", "by root"]


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_doctor_tells_root_of_a_policy_that_only_root_can_read(machine, mode):
    path = machine.policy("max_gpus_per_user = 1")
    path.chmod(mode)
    assert machine.is_free("--gpus", "2", uid=ML1)
    doctor = machine.gpulock("doctor")
    assert doctor.returncode == 1 and f"chmod a+r {path}" in doctor.stdout


def test_a_few_bare_seconds_in_the_policy_get_a_warning(machine):
    machine.policy("max_time = 3")
    assert "max_time = 3 means 3 seconds" in machine.gpulock("doctor").stdout


def test_undrain_names_and_logs_only_the_cards_that_were_drained(machine):
    assert machine.gpulock("drain", "2").returncode == 0
    assert machine.gpulock("undrain", "all").stderr == "gpulock: GPU 2 back in service\n"
    again = machine.gpulock("undrain", "2")
    assert (again.returncode, again.stderr) == (0, "gpulock: none of those GPUs was drained\n")
    assert [each.cause for each in machine.events(alerts=True) if "back" in each.cause] == [
        "root put GPU 2 back in service"
    ]


def test_a_waiters_place_leaves_out_those_who_are_not_ready_as_status_does(one_gpu):
    one_gpu.record(ML2, seconds=9000)
    one_gpu.hold(uid=ML3).running()
    assert one_gpu.gpulock("run", "--detach", "--hold", "--", "true", uid=ML1).returncode == 0
    wait_for(lambda: one_gpu.status()["waiting"])
    waiter = one_gpu.hold(uid=ML2).queued()
    assert one_gpu.status()["waiting"][0]["name"] == waiter.name and "#1 in the queue" in waiter.reason


def test_jobs_reads_no_driver_and_so_does_not_promise_a_start_on_a_gpu_that_is_used_outside(machine):
    machine.driver.gpus(2)
    machine.outsider("gpu=1 mem=9000 util=90", uid=ML1)
    machine.hold().running()
    machine.hold(name="next").queued()
    assert "starting, unless a process outside the lock" in machine.gpulock("jobs", "next").stdout
