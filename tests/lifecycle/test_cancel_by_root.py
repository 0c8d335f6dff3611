"""Root can cancel anyone's job, whose owner is told. A ticket aims root's signals at its owner's processes alone."""

import json
import signal

import pytest

from gputop_lock.base.procfs import pid_namespace, process, start_of
from tests.lifecycle.scenes import all_but, await_end, job_of, kill_together, started, write
from tests.support import PATIENCE, need, wait_for
from tests.support.machine import ML1, ML2, as_user, is_alive, open_python


def causes(machine):
    return wait_for(lambda: [event.cause for event in machine.events() if event.uid == ML1])


def test_a_holder_and_a_waiter_are_told_who_it_was(machine):
    holder, waiter = machine.hold(uid=ML1).running(), machine.hold(uid=ML1).queued()
    assert machine.gpulock("cancel", "--all").returncode == 0 and machine.events(alerts=True) == []
    assert machine.gpulock("cancel", holder.id, waiter.id, env={"SUDO_USER": "ana"}).returncode == 0
    assert (holder.process.wait(PATIENCE), waiter.process.wait(PATIENCE)) == (-signal.SIGTERM, 75)
    assert all("cancelled by root (ana)" in job.process.stderr.read() for job in (holder, waiter))
    assert sorted(causes(machine)) == ["cancelled by root (ana)", "cancelled by root (ana) while waiting"]


@pytest.mark.parametrize("way", ["reserve", "acquire"])
def test_so_is_the_owner_of_a_grant_without_a_command(machine, way):
    if way == "reserve":
        machine.gpulock("reserve", "--time", "1h", uid=ML1)
    else:
        script = write(machine, "hold.py", "import time, gputop_lock\ngputop_lock.acquire()\ntime.sleep(600)\n")
        machine.spawn(open_python((3, 10)), script, uid=ML1)
    [claim] = wait_for(machine.board().claims)
    assert machine.gpulock("cancel", claim.job.id, env={"SUDO_USER": ""}).returncode == 0
    assert causes(machine) == ["cancelled by root"]


def test_a_job_of_0_1_0_obeys_and_the_log_names_root(machine, released):
    holder = machine.hold(uid=ML1, program=released).running()
    assert machine.gpulock("cancel", holder.id).returncode == 0
    assert holder.process.wait(PATIENCE) == -signal.SIGTERM
    assert any("cancelled by root" in each.cause and each.owner_uid == ML1 for each in machine.events(alerts=True))


def test_a_job_whose_gpulock_was_killed_is_stopped_too(machine):
    machine.start("run", "--", "./stay", "job", uid=ML1)
    kill_together(all_but(machine, started(machine, "job")))
    assert machine.gpulock("cancel", job_of(machine, "job")).returncode == 0
    await_end(started(machine, "job"))


def test_a_forged_ticket_reaches_only_its_forgers_processes(machine):
    assert machine.is_free(uid=ML1)
    # The first is the forger's own, and has a child of root's.
    parent = machine.spawn("bash", "-c", f"./stay child & exec {' '.join(as_user(ML2))} ./stay forger")
    child, colleague = started(machine, "child"), machine.spawn("./stay", "other", uid=ML1, env={"GPULOCK_JOB": "f4ke"})
    started(machine, "forger"), started(machine, "other")
    colleague.send_signal(signal.SIGSTOP)
    victims, own = [[pid, start_of(pid)] for pid in (child, colleague.pid)], [parent.pid, start_of(parent.pid)]
    forged = {
        "gpulock": 1,
        "roots": [own, *victims],
        "supervisors": victims,
        "namespace": pid_namespace(),
        "grace": 0.1,
    }
    line = f'umask 022; echo "$0" >"$1"; exec {need("flock")} -F "$1" env GPULOCK_JOB=f4ke sleep 600'
    machine.spawn("bash", "-c", line, json.dumps(forged), machine.dir / "jobs" / "f4ke.json", uid=ML2)
    wait_for(machine.board().claims)
    assert machine.gpulock("cancel", "f4ke").returncode == 0
    assert parent.wait(PATIENCE) < 0 and is_alive(child) and process(colleague.pid).stopped
