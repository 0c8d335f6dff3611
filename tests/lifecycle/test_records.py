"""What is left to read after a job: its row in the report, its log, and the cause of a failure of gpulock's own."""

import json
import stat
import time

import pytest

from tests.lifecycle.scenes import kill_together, launch, read, sabotage, started, touch
from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2


def rows(machine, **options):
    """The report without the jobs that only probe the lock."""
    done = machine.gpulock("report", "--json", **options)
    assert done.returncode == 0, done.stderr
    return [row for row in json.loads(done.stdout)["jobs"] if row["job"] != "true"]


def kill_everything_after(machine, seconds, **options):
    """Returns the least and the most seconds that the job may be counted with."""
    [job] = wait_for(lambda: machine.status(**options)["running"])
    wait_for(lambda: time.time() > job["since"] + seconds)
    everyone = machine.processes()
    least = time.time() - job["since"] - 2
    kill_together(everyone)
    # A child that was forked since the listing has the locks too.
    wait_for(lambda: kill_together(machine.processes()) or not machine.board().claims())
    return least, time.time() - job["since"] + 0.2


def assert_counted_once(found, least, most):
    assert [(row["runs"], row["running"], row["failed"]) for row in found] == [(1, 0, 1)]
    assert least <= found[0]["gpu_hours"] * 3600 <= most


@pytest.mark.parametrize("way", ["run", "detach", "acquire", "batch", "reserve"])
def test_a_job_whose_processes_were_all_killed_counts_until_then(machine, way):
    if way == "reserve":
        machine.gpulock("reserve", "--time", "1h")
    else:
        launch(machine, way, "./stay job")
    span = kill_everything_after(machine, 4)
    assert_counted_once(rows(machine), *span)
    assert machine.is_free()  # the next job clears away what is left
    assert_counted_once(rows(machine), *span)


def test_colleagues_see_a_killed_job_before_and_after_its_owner_is_back(machine):
    machine.hold(uid=ML1).running()
    span = kill_everything_after(machine, 4, uid=ML2)
    assert_counted_once(rows(machine, uid=ML2), *span)
    for uid in (ML2, 0, ML1):
        assert machine.is_free(uid=uid)
        assert_counted_once(rows(machine, uid=ML2), *span)
    assert_counted_once(rows(machine, uid=ML1), *span)
    assert [row["user"] for row in rows(machine)] == [row["user"] for row in rows(machine, uid=ML1)]


def test_jobs_that_find_a_killed_one_together_count_it_once(machine):
    machine.driver.gpus(4)
    machine.hold().running()
    span = kill_everything_after(machine, 2)
    finders = [machine.start("run", "--", "true") for _ in range(4)]
    assert [each.wait(PATIENCE) for each in finders] == [0] * 4
    assert_counted_once(rows(machine), *span)


def test_a_job_that_outlives_its_front_and_keeper_counts_once(machine):
    job = machine.hold().running()
    wait_for(lambda: machine.status()["running"])
    kill_together([each for each in machine.processes() if each.pid != job.pid])
    assert [(row["runs"], row["running"]) for row in rows(machine)] == [(1, 1)]
    job.let_go()
    wait_for(machine.is_free)
    assert [(row["runs"], row["running"]) for row in rows(machine)] == [(1, 0)]


REOPENING = "echo one; echo two >/dev/stderr; echo three >&2; echo four >/dev/stdout; echo score 5 | tee /dev/stderr"
LOGS = {"batch": "tasks.jsonl.gpulock/logs/task.log", "sweep": "sweep.toml.gpulock/trials/0000/trial.log"}


@pytest.mark.parametrize("way", ["batch", "sweep", "detach", "detach unwatched"])
def test_a_log_is_whole_after_the_job_has_reopened_its_output(machine, way):
    process = launch(machine, way, REOPENING)
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    if way in LOGS:
        log = read(machine, LOGS[way])
    else:
        assert machine.gpulock("wait", output.strip()).returncode == 0
        log = machine.gpulock("logs", output.strip()).stdout
    lines = [line for line in log.splitlines() if not line.startswith("gpulock")]
    assert lines == ["one", "two", "three", "four", "score 5", "score 5"]


def test_a_retry_that_reopens_its_output_keeps_the_earlier_attempt(machine):
    task = {"id": "task", "cmd": "echo attempt >/dev/stderr; exit 1"}
    (machine.work / "tasks.jsonl").write_text(json.dumps(task))
    assert machine.gpulock("batch", "tasks.jsonl", "--retries", "1").returncode == 1
    assert read(machine, LOGS["batch"]).splitlines().count("attempt") == 2


# The function fails for as long as the file `broken` is there.
BREAK = """import os, {module}
sound = {function}
def unsound(*arguments, **options):
    if os.path.exists({flag!r}):
        raise ZeroDivisionError("a planted fault")
    return sound(*arguments, **options)
{function} = unsound
"""


@pytest.fixture
def failures(machine):
    """The log of swallowed failures, which these tests alone may cause."""
    path = machine.work / "state/gpulock/failures.log"
    yield path
    kill_together(machine.processes())
    path.unlink(missing_ok=True)


def breaking(machine, function):
    flag = str(machine.work / "broken")
    return sabotage(machine, BREAK.format(module=function.partition(".")[0], function=function, flag=flag))


def test_a_detached_job_that_crashes_while_it_waits_has_the_cause_in_its_log(machine, failures):
    machine.hold().running()
    job = machine.gpulock("run", "--detach", "--", "true", env=breaking(machine, "os.utime")).stdout.strip()
    touch(machine, "broken")
    assert machine.start("wait", job).wait(15) == 125
    assert "a planted fault" in machine.gpulock("logs", job).stdout


def test_a_detached_job_that_crashes_as_it_starts_has_the_cause_in_its_log(machine, failures):
    holder = machine.hold().running()
    job = machine.gpulock("run", "--detach", "--", "true", env=breaking(machine, "os.fork")).stdout.strip()
    touch(machine, "broken")
    holder.finish()
    assert machine.start("wait", job).wait(15) == 125
    assert "a planted fault" in machine.gpulock("logs", job).stdout
    assert machine.is_free()


def test_a_detached_job_that_crashes_before_it_is_accepted_tells_its_caller_the_cause(machine, failures):
    touch(machine, "broken")
    done = machine.gpulock("run", "--detach", "--", "true", env=breaking(machine, "signal.getsignal"))
    assert (done.returncode, done.stdout) == (125, "")
    assert "a planted fault" in done.stderr


def fail_at_bookkeeping(machine, way, failures):
    """Returns the job's process once the failure has been logged and the job has ended."""
    process = launch(machine, way, "./stay job", env=breaking(machine, "json.JSONEncoder.encode"), umask=0)
    started(machine, "job")
    touch(machine, "broken")
    wait_for(lambda: failures.exists() and "a planted fault" in failures.read_text(), "the failure's record", 10)
    (machine.work / "broken").unlink()
    touch(machine, "job.go")
    process.wait(PATIENCE)
    return process


@pytest.mark.parametrize("way", ["run", "acquire", "batch"])
def test_a_failure_in_bookkeeping_spares_the_job_and_leaves_its_traceback(machine, failures, way):
    process = fail_at_bookkeeping(machine, way, failures)
    assert process.returncode == 0 and "Traceback" not in process.stderr.read()
    assert "Traceback" in failures.read_text() and "in unsound" in failures.read_text()
    assert stat.S_IMODE(failures.stat().st_mode) == 0o600
    assert str(failures) in machine.gpulock("doctor").stdout


@pytest.mark.parametrize("way", ["run", "acquire", "batch"])
def test_a_job_whose_progress_cannot_be_published_from_its_start_keeps_its_status(machine, failures, way):
    env = sabotage(machine, "from gputop_lock.locks import held_locks\nheld_locks.encode_live = lambda _: 1 / 0")
    assert launch(machine, way, "true", env=env).wait(PATIENCE) == 0
    assert "ZeroDivisionError" in failures.read_text()


def test_the_log_of_failures_stays_small(machine, failures):
    failures.parent.mkdir(parents=True)
    failures.touch(0o600)
    failures.write_text("an old failure\n" * 200_000)
    fail_at_bookkeeping(machine, "run", failures)
    assert failures.stat().st_size < 1 << 20


def test_where_nothing_has_failed_doctor_mentions_no_log(machine, failures):
    assert machine.is_free()
    assert "failures.log" not in machine.gpulock("doctor").stdout and not failures.exists()
