"""`--signal` and `--grace` say how a job is stopped, whatever stops it."""

import signal

import pytest

from gputop_lock.errors import UsageError
from gputop_lock.jobs.stopping import Stopping, parse_signal
from tests.lifecycle.scenes import add_saver, all_but, job_of, kill_together, read, started, touch, write
from tests.support import PATIENCE, wait_for


@pytest.fixture
def machine(machine):
    add_saver(machine)
    write(machine, "launcher.py", "import subprocess\nsubprocess.run(['python', 'saver.py', 'exit=0'])\n")
    return machine


@pytest.mark.parametrize("text", ["USR1", "sigusr1", " SigUsr1", "-USR1", str(int(signal.SIGUSR1))])
def test_a_signal_is_read_as_people_write_it(text):
    assert parse_signal(text) == signal.SIGUSR1


@pytest.mark.parametrize("text", ["", "0", "SIG", "USR3", "STOP", "CHLD", "99", "1.5"])
def test_what_would_not_stop_a_job_is_refused(text):
    with pytest.raises(UsageError, match="USR1"):
        parse_signal(text)


def test_the_grace_by_default_and_at_most(machine):
    graces = [each.grace_under(7) for each in (Stopping(), Stopping(preemptible=True), Stopping(15, 0, True))]
    assert graces == [7, 120, 0]
    done = machine.gpulock("run", "--preemptible", "--grace", "61m", "--", "true")
    assert done.returncode == 2 and "at most 1h" in done.stderr


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("USR1", "python saver.py exit=0 forks | cat; touch next"),
        ("USR1", "python launcher.py; touch next"),
        ("USR1", "trap 'kill -USR1 $!; exit' USR1; python saver.py exit=0 & wait; touch next"),
        ("INT", "python saver.py exit=0; touch next"),
    ],
)
def test_the_working_program_alone_gets_the_signal_once(machine, name, line):
    machine.start("run", "--signal", name, "--grace", "5m", "-c", line)
    assert machine.gpulock("cancel", job_of(machine, "saver")).returncode == 0
    assert read(machine, "signals") == f"saver SIG{name}\n" and not (machine.work / "next").exists()


@pytest.mark.parametrize("name", ["USR1", "INT"])
def test_a_script_that_traps_it_saves_at_the_time_limit(machine, name):
    line = f"trap 'echo saved; exit' {name}; while :; do sleep 0.1; done"
    done = machine.gpulock("run", "--signal", name, "--time", "0.3", "-c", line)
    assert (done.returncode, done.stdout) == (124, "saved\n")


def test_a_program_that_saves_and_goes_on_is_killed_after_the_grace(machine):
    machine.settings("kill_grace = 600")
    front = machine.start("run", "--signal", "USR1", "--grace", "0.5", "--", "python", "saver.py")
    assert machine.gpulock("cancel", job_of(machine, "saver")).returncode == 0
    assert (front.wait(PATIENCE), read(machine, "signals")) == (-signal.SIGKILL, "saver SIGUSR1\n")


@pytest.mark.parametrize("state", ["without gpulock", "with the lock off"])
def test_cancel_keeps_to_the_jobs_own_signal_and_grace(machine, state):
    machine.settings("kill_grace = 0")
    if state == "with the lock off":
        machine.gpulock("off")
    options = "--detach", "--signal", "USR1", "--grace", "5m"
    job = machine.gpulock("run", *options, "--", "python", "saver.py", "held").stdout.strip()
    saver = started(machine, "saver")
    if state == "without gpulock":
        kill_together(all_but(machine, saver))
    canceller = machine.start("cancel", job)
    assert wait_for(lambda: read(machine, "signals")) == "saver SIGUSR1\n"
    if state == "without gpulock":
        assert f"waiting for {job}, which has 5m" in canceller.stderr.readline()
    touch(machine, "saved.go")
    assert canceller.wait(PATIENCE) == 0
