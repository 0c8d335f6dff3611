"""Cards that are busy unseen, slow, closed, lost or due for a reset, and views of only a part of the machine."""

import json
import os
import sys

import pytest

from gputop_lock.monitor.doctor import logout_kills_processes
from tests.support import PATIENCE, need, need_root, wait_for
from tests.support.driver import Driver, uuid
from tests.support.machine import ML1, ML2, as_user


def granted(machine, *options, **spawn_options):
    """The devices, or the exit status."""
    done = machine.gpulock("run", "--wait", "0", *options, "-c", "echo $CUDA_VISIBLE_DEVICES", **spawn_options)
    return done.returncode or done.stdout.strip()


def states(machine):
    return [line.split("  ")[-1] for line in machine.gpulock("status").stdout.splitlines() if "H100" in line]


def logged(machine):
    return [event.cause for event in machine.events(alerts=True) if event.kind == "alert"]


@pytest.mark.parametrize("how", ["unlisted", "list fails"])
def test_a_working_card_that_lists_no_process_is_taken(machine, how):
    machine.driver.gpus("base=30000 util=90" if how == "unlisted" else "temp=40", "temp=40")
    if how == "list fails":
        machine.outsider("gpu=0 mem=30000 util=90")
        machine.driver.faults("nvmlDeviceGetComputeRunningProcesses 0 error 4")
    assert states(machine) == ["not locked, but in use", "free"]
    assert (granted(machine), granted(machine, "--share"), granted(machine, "--devices", "0")) == ("1", "1", 75)
    assert granted(machine, "--devices", "0", "--ignore-busy") == "0"


def test_unlisted_memory_with_no_load_costs_only_itself_and_the_job_is_told(machine):
    machine.driver.gpus("base=30000", "temp=40")
    assert (granted(machine), granted(machine, "--gpus", "2")) == ("1", "0,1")
    assert granted(machine, "--devices", "0", "--mem", "60g") == 75
    told = machine.gpulock("run", "--devices", "0", "--", "true").stderr
    assert "GPU 0 has 50.4G free of 79.6G; in use: 29.3G by processes that the driver does not list" in told
    assert machine.gpulock("run", "--devices", "1", "--", "true").stderr == ""


def test_a_job_is_told_whose_the_used_memory_is(one_gpu):
    sharer = one_gpu.hold("--share", "--mem", "20g", uid=ML1).running()
    one_gpu.driver.process(sharer.pid, "gpu=0 mem=20480")
    outsider = one_gpu.outsider("gpu=0 mem=10240", uid=ML2)
    told = one_gpu.gpulock("run", "--share", "--", "true").stderr
    assert f"20.0G by {ML1}'s job {sharer.id}, 10.0G by {ML2} (pid {outsider.pid})" in told


def test_cards_that_are_slow_to_initialise_are_waited_for(machine):
    machine.driver.gpus(*["init=2000"] * 8)
    run, doctor = machine.start("run", "--gpus", "8", "-c", "echo $CUDA_VISIBLE_DEVICES"), machine.start("doctor")
    output, notices = run.communicate(timeout=3 * PATIENCE)
    assert output == "0,1,2,3,4,5,6,7\n" and "slow to answer" in notices and "one slot" not in notices
    assert "GPU 0-7 has no persistence mode" in doctor.communicate()[0] and doctor.returncode == 0


def test_a_driver_that_initialises_every_card_in_one_call_is_waited_for(machine):
    machine.driver.faults("nvmlInit * hang 12000")
    assert granted(machine, "--gpus", "2") == "0,1"


def test_a_prohibited_card_is_shown_and_never_granted(machine):
    machine.driver.gpus("mode=2", "mode=0")
    assert [gpu["compute_mode"] for gpu in machine.status()["gpus"]] == ["prohibited", "default"]
    assert states(machine) == ["prohibited by its compute mode", "free"]
    assert (granted(machine), granted(machine, "--gpus", "all"), granted(machine, "--devices", "0")) == ("1", "1", 2)
    machine.driver.faults("nvmlInit * error 18")
    assert granted(machine) == "1"


def test_a_card_in_exclusive_process_mode_is_shown_and_never_shared(one_gpu):
    one_gpu.driver.gpus("mode=3")
    assert states(one_gpu) == ["free (exclusive process)"]
    first = one_gpu.hold("--share").running()
    assert one_gpu.call("flock", "-ns", one_gpu.dir / f"gpu-{uuid(0)}.lock", "true").returncode == 1
    second = one_gpu.hold("--share").queued()
    assert "admits one process" in second.reason
    first.finish()
    assert second.finish() == 0
    one_gpu.outsider("gpu=0 mem=300")
    assert granted(one_gpu, "--ignore-busy") == 75


@pytest.mark.parametrize("fault", ["* 0 error 15", "* * error 15"])
def test_waiters_keep_their_places_through_an_outage(one_gpu, fault):
    holder = one_gpu.hold().running()
    waiters = [one_gpu.hold().queued() for _ in range(3)]
    one_gpu.driver.faults(fault)
    holder.finish()
    wait_for(lambda: [each.job.blocked for each in one_gpu.board().waiting()] == [True] * 3)
    waiters.append(one_gpu.hold().queued())
    status = one_gpu.status()
    assert [job["name"] for job in status["waiting"]] == [job.name for job in waiters]
    assert "lost" in status["waiting"][0]["reason"] and not status["running"]
    wait_for(lambda: any("GPU 0 is lost" in cause for cause in logged(one_gpu)))
    one_gpu.driver.faults()
    waiters[0].running()
    wait_for(lambda: "GPU 0 is back" in logged(one_gpu))
    for at, job in enumerate(waiters):
        assert job.devices == "0" and not any(later.started for later in waiters[at + 1 :])
        assert job.finish() == 0


def test_with_no_inventory_nothing_starts_while_the_gpus_are_lost(machine):
    machine.driver.faults("* * error 15")
    job = machine.hold().queued()
    assert "lost" in job.reason
    machine.driver.faults()
    assert job.finish() == 0


def test_a_waiter_that_lacks_a_lost_card_keeps_no_others_and_keeps_its_place(machine):
    holder = machine.hold().running()
    large, small = machine.hold("--gpus", "4").queued(), machine.hold().queued()
    machine.driver.faults("* 3 error 15")
    assert small.devices == "1"
    machine.driver.faults()
    assert not machine.is_free()
    holder.finish(), small.finish()
    assert large.devices == "0,1,2,3"


def test_a_card_that_was_lost_when_a_job_came_can_be_its_once_it_is_back(machine):
    machine.driver.gpus(2)
    machine.hold().running()
    machine.driver.faults("* 1 error 15")
    waiter = machine.hold().queued()
    machine.driver.faults()
    assert waiter.devices == "1"


def only_card_3(machine, driver_library):
    view = Driver(driver_library, machine.root / "partial")
    view.gpus("card=3")
    return view.environment


@pytest.mark.parametrize("writer", [ML1, ML2])
def test_a_partial_view_never_stands_for_the_machine(machine, driver_library, writer):
    machine.status(uid=ML1)
    assert granted(machine, uid=writer, env=only_card_3(machine, driver_library)) == "0"
    machine.driver.faults("nvmlInit * error 18")
    assert len(machine.status(uid=ML1)["gpus"]) == 4
    assert granted(machine, "--devices", "3", uid=ML1) == ("3" if writer == ML2 else uuid(3))


def test_a_colleagues_partial_view_is_no_inventory_at_all(machine, driver_library):
    machine.status(uid=ML2, env=only_card_3(machine, driver_library))
    machine.driver.faults("nvmlInit * error 18")
    assert machine.status(uid=ML1)["gpus"] == []


def test_a_view_of_the_first_card_alone_is_known_to_be_partial_by_the_others(machine, driver_library):
    machine.status()
    view = Driver(driver_library, machine.root / "partial")
    view.gpus(1)
    machine.status(env=view.environment)
    assert len(json.loads((machine.dir / "records/0/inventory.json").read_text())["gpus"]) == 4


def test_indexes_that_only_a_colleague_has_seen_are_not_exported(machine):
    machine.status(uid=ML2)
    machine.driver.faults("nvmlInit * error 18")
    assert granted(machine, "--devices", "2", uid=ML1) == uuid(2)


@pytest.mark.parametrize("error", [4, 15])
def test_cards_after_one_that_cuda_may_skip_go_by_uuid(machine, error):
    machine.driver.faults(f"* 1 error {error}")
    assert (granted(machine), granted(machine, "--gpus", "2")) == ("0", f"{uuid(0)},{uuid(2)}")


def test_a_card_that_is_lost_while_a_job_waits_counts_too(machine):
    holder = machine.hold("--devices", "2").running()
    waiter = machine.hold("--devices", "2").queued()
    machine.driver.faults("* 0 error 15")
    holder.finish()
    assert waiter.devices == uuid(2)


def test_inherited_indexes_count_only_the_cards_that_are_open_to_me(machine):
    machine.driver.faults("* 0 error 4", "* 1 error 4")
    assert granted(machine, env={"CUDA_VISIBLE_DEVICES": "1"}) == uuid(3)


def test_under_mps_cards_go_by_uuid(machine):
    assert granted(machine, env={"CUDA_MPS_PIPE_DIRECTORY": str(machine.work)}) == uuid(0)


def test_a_hardware_slowdown_is_a_fault_only_if_it_lasts(one_gpu):
    one_gpu.driver.gpus("throttle=0x8")
    assert one_gpu.status()["alerts"] == []
    one_gpu.hold().running()
    wait_for(lambda: any("hardware slowdown" in alert["message"] for alert in one_gpu.status()["alerts"]))


@pytest.mark.parametrize(("action", "needs"), [(1, "reset"), (2, "reboot"), (4, "reset")])
def test_a_card_that_needs_a_reset_is_withheld(machine, action, needs):
    machine.driver.gpus("temp=40", f"recovery={action}")
    [alert] = machine.status()["alerts"]
    assert alert["message"] == f"GPU 1 is due for a {needs}" and "holds open" in alert["advice"]
    assert (granted(machine, "--gpus", "all"), granted(machine, "--devices", "1")) == ("0", 2)
    doctor = machine.gpulock("doctor")
    assert doctor.returncode == 1 and ("holds the driver open" in doctor.stdout) == (needs == "reset")


def test_the_slowdown_point_is_found_without_the_call_that_is_being_withdrawn(one_gpu):
    one_gpu.driver.gpus("temp=61")
    one_gpu.driver.faults("nvmlDeviceGetTemperatureThreshold * error 3")
    code = "import gputop_lock; print(gputop_lock.snapshot().gpus[0].slowdown_c)"
    assert one_gpu.call(sys.executable, "-c", code).stdout == "89\n"


@pytest.mark.parametrize("how", ["hidepid", "container", "list fails"])
def test_a_sharer_that_cant_be_traced_counts_once(one_gpu, how):
    need_root()
    sharer = one_gpu.hold("--share", "--mem", "20g", uid=ML2).running()
    within = []
    if how == "hidepid":
        one_gpu.driver.process(sharer.pid, "gpu=0 mem=20480 ghost=1")
        within = [need("unshare"), "--mount", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"', "sh"]
    else:
        one_gpu.driver.gpus("base=20480")
        if how == "container":
            within = [need("unshare"), "--pid", "--fork", "--mount-proc"]
        else:
            one_gpu.driver.faults("nvmlDeviceGetComputeRunningProcesses * error 999")
    staged = one_gpu.staged()

    def fits(mem):
        run = *within, *as_user(ML1), staged / "gpulock", "run", "--wait", "0", "--share", "--mem", mem, "--", "true"
        return one_gpu.call(*run, env={"PYTHONPATH": str(staged)}).returncode

    assert (fits("39g"), fits("41g")) == (0, 75)  # the cap is 59.7G


def test_a_sharing_job_holds_jax_to_its_declaration_unless_its_user_has(one_gpu):
    def fraction(*options, **env):
        return one_gpu.gpulock("run", *options, "-c", "echo $XLA_PYTHON_CLIENT_MEM_FRACTION", env=env).stdout.strip()

    assert fraction("--share", "--mem", "8g") == "0.1"
    assert fraction("--share", "--mem", "8g", XLA_PYTHON_CLIENT_MEM_FRACTION=".3") == ".3"
    assert fraction("--share", "--mem", "8g", XLA_CLIENT_MEM_FRACTION=".3") == ""
    assert fraction("--share") == fraction("--mem", "8g") == ""


def test_doctor_reads_whether_logout_ends_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: ML1)
    (tmp_path / "logind.conf").write_text("[Login]\n#KillUserProcesses=yes\n")
    assert not logout_kills_processes([tmp_path])
    (tmp_path / "logind.conf.d").mkdir()
    (tmp_path / "logind.conf.d/10-site.conf").write_text("[Login]\nKillUserProcesses = yes\n")
    assert logout_kills_processes([tmp_path])
    (tmp_path / "logind.conf.d/20-mine.conf").write_text(f"[Login]\nKillExcludeUsers=root {ML1}\n")
    assert not logout_kills_processes([tmp_path])


def test_a_waiter_gives_a_killed_holders_unlisted_memory_time_to_go(one_gpu):
    holder = one_gpu.hold().running()
    waiter = one_gpu.spawn("gpulock", "run", "--", "gpulock", "status", "--json")
    assert "is waiting" in waiter.stderr.readline()
    one_gpu.driver.gpus("base=70000")
    holder.finish()
    one_gpu.driver.gpus(1)
    assert "in use" not in waiter.communicate(timeout=PATIENCE)[1]
