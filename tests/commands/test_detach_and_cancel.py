import os
import signal
import stat
import time

import pytest

from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2, is_alive

TREE = "setsid sleep 600 & echo $!; sleep 600 & echo $!; echo $$; wait"


def detach(machine, *arguments, **options):
    done = machine.gpulock("run", "--detach", *arguments, **options)
    assert done.returncode == 0 and bool(done.stderr) == ("lock is off" in done.stderr)
    return done.stdout.strip()


def test_a_detached_job_queues_runs_and_leaves_its_output_and_status(one_gpu):
    holder = one_gpu.hold().running()
    job = detach(one_gpu, "-c", "echo out; echo err >&2; exit 6")
    assert [each["id"] for each in one_gpu.status()["waiting"]] == [job]
    follower, waiter = one_gpu.start("logs", "-f", job[:4]), one_gpu.start("wait", job[:4])
    holder.finish()
    assert waiter.wait(PATIENCE) == 6
    assert follower.communicate(timeout=PATIENCE)[0].endswith("out\nerr\n")
    assert one_gpu.gpulock("logs", job).stdout.endswith("out\nerr\n")
    assert one_gpu.gpulock("wait", job).returncode == 6
    assert stat.S_IMODE((one_gpu.work / f"state/gpulock/logs/{job}.log").stat().st_mode) == 0o600


def test_a_request_that_fails_at_once_is_not_detached(one_gpu):
    one_gpu.hold().running()
    for option, status in (("--gpus=9", 2), ("--wait=0", 75)):
        done = one_gpu.gpulock("run", "--detach", option, "--", "true")
        assert (done.returncode, done.stdout) == (status, "") and done.stderr
    assert list((one_gpu.work / "state/gpulock/logs").iterdir()) == []


def test_wait_gives_the_first_failure_among_several(machine):
    jobs = [detach(machine, "-c", f"exit {status}") for status in (0, 3, 4)]
    assert machine.gpulock("wait", *jobs).returncode == 3


def test_wait_works_on_a_colleagues_foreground_job_and_with_the_lock_off(one_gpu):
    holder = one_gpu.hold(uid=ML2).running()
    waiter = one_gpu.start("wait", holder.id, uid=ML1)
    os.kill(holder.pid, signal.SIGTERM)
    assert waiter.wait(PATIENCE) == 143
    one_gpu.gpulock("off")
    assert one_gpu.gpulock("wait", detach(one_gpu, "-c", "sleep 0.3; exit 5")).returncode == 5


def test_logs_older_than_thirty_days_go(machine):
    jobs = [detach(machine, "--", "true") for _ in range(2)]
    machine.gpulock("wait", *jobs)
    for job, days in zip(jobs, (31, 29), strict=True):
        wait_for((machine.work / f"state/gpulock/logs/{job}.exit").exists)
        for path in machine.work.glob(f"state/gpulock/logs/{job}.*"):
            os.utime(path, (time.time() - days * 86400,) * 2)
    wait_for(lambda: not machine.processes())
    detach(machine, "--", "true")
    assert [machine.gpulock("logs", job).returncode for job in jobs] == [2, 0]


@pytest.mark.parametrize("state", ["running", "stopped", "without its front", "without gpulock"])
def test_cancel_reaches_the_whole_tree(one_gpu, state):
    front = one_gpu.start("run", "-c", f"echo $PPID; {TREE}")
    keeper, *pids = (int(front.stdout.readline()) for _ in range(4))
    [job] = wait_for(lambda: [each["id"] for each in one_gpu.status()["running"] if each["pid"] == pids[-1]])
    if state == "stopped":
        os.killpg(front.pid, signal.SIGSTOP)
    for pid in {"without its front": [front.pid], "without gpulock": [front.pid, keeper]}.get(state, []):
        os.kill(pid, signal.SIGKILL)
    assert one_gpu.gpulock("cancel", job[:3]).returncode == 0
    assert not any(map(is_alive, pids)) and one_gpu.is_free()
    if state != "without gpulock":
        assert wait_for(lambda: [event.kind for event in one_gpu.events() if event.job == job]) == ["cancelled"]


def test_cancel_kills_a_job_that_ignores_term(one_gpu):
    one_gpu.settings("kill_grace = 0.5")
    job = detach(one_gpu, "-c", "trap '' TERM; touch ready; sleep 600")
    wait_for((one_gpu.work / "ready").exists)
    assert one_gpu.gpulock("cancel", job).returncode == 0
    assert one_gpu.gpulock("wait", job).returncode == 137


def test_cancelling_a_holder_and_its_waiters_starts_none_of_them(one_gpu):
    holder, *waiters = one_gpu.hold().running(), one_gpu.hold().queued(), one_gpu.hold().queued()
    waiters[0].process.send_signal(signal.SIGSTOP)
    assert one_gpu.gpulock("cancel", holder.id, *(job.id for job in waiters)).returncode == 0
    assert [job.process.wait(PATIENCE) for job in waiters] == [75, 75]
    assert not any(job.started for job in waiters)


def test_a_typo_in_the_settings_does_not_keep_a_job_from_being_cancelled(one_gpu):
    job = one_gpu.hold().running()
    one_gpu.settings("mod = 1")
    assert one_gpu.gpulock("cancel", job.id).returncode == 0 and one_gpu.board().claims() == []


def test_nobody_cancels_or_reads_a_colleagues_job(one_gpu):
    job = detach(one_gpu, "-c", "echo private; sleep 600", uid=ML1)
    for verb, uid in (("cancel", ML2), ("logs", ML2)):
        done = one_gpu.gpulock(verb, job, uid=uid, env={"XDG_STATE_HOME": str(one_gpu.work / f"state-{ML1}")})
        assert (done.returncode, done.stdout) == (2, "") and str(ML1) in done.stderr
    assert [each["id"] for each in one_gpu.status()["running"]] == [job]


def test_the_name_of_an_ended_job_is_its_id_unless_that_is_ambiguous(machine):
    other = machine.hold().running()
    assert machine.gpulock("run", "--name", "eval", "-c", "exit 3").returncode == 3
    assert machine.gpulock("wait", "eval").returncode == 3
    for name, said in (("eval", "the last to end was"), (other.id[:2], "could mean several ids")):
        assert machine.gpulock("run", "--name", name, "--", "true").returncode == 0
        for verb in ("cancel", "wait"):
            done = machine.gpulock(verb, name)
            assert done.returncode == 2 and said in done.stderr and machine.events()[-1].job in done.stderr
    assert other.finish() == 0


def test_my_live_jobs_go_by_their_names_too(machine):
    assert machine.gpulock("wait", detach(machine, "--name", "eval", "--", "echo", "earlier")).returncode == 0
    live = detach(machine, "--name", "eval", "-c", "echo live; sleep 600")
    wait_for(lambda: machine.gpulock("logs", "eval").stdout == "live\n")
    twin = machine.hold(name="eval").running()
    assert "could mean several ids" in machine.gpulock("cancel", "eval").stderr and twin.finish() == 0
    assert f"cancelled {live}" in machine.gpulock("cancel", "eval").stderr


def test_a_colleagues_job_does_not_go_by_its_name(machine):
    machine.hold(name="train", uid=ML1).running()
    for verb in ("wait", "logs", "cancel"):
        assert "and none of yours has that name" in machine.gpulock(verb, "train", uid=ML2).stderr


def test_an_unknown_or_ambiguous_id_is_an_error(machine):
    logs = machine.work / "state/gpulock/logs"
    logs.mkdir(parents=True)
    (logs / "a2bbbb.log").touch()
    (logs / "a2cccc.log").touch()
    assert "could mean several ids: a2bbbb, a2cccc" in machine.gpulock("logs", "A2").stderr
    for verb in ("logs", "wait", "cancel"):
        for prefix in ("zzz", "", "../x"):
            assert machine.gpulock(verb, prefix).returncode == 2


def test_a_waiter_that_is_cancelled_while_the_driver_hangs_never_starts(one_gpu):
    holder, waiter = one_gpu.hold().running(), one_gpu.hold().queued()
    one_gpu.driver.faults("nvmlDeviceGetCount * hang 5000")
    holder.finish()
    assert one_gpu.gpulock("cancel", waiter.id).returncode == 0
    assert waiter.process.wait(PATIENCE) == 75 and not waiter.started


def test_a_detached_job_can_be_cancelled_with_the_lock_off(machine):
    machine.gpulock("off")
    job = detach(machine, "-c", "touch ready; sleep 600")
    wait_for((machine.work / "ready").exists)
    assert machine.gpulock("cancel", job).returncode == 0
    assert machine.gpulock("wait", job).returncode == 143


def test_my_detached_jobs_are_listed_and_all_of_mine_can_be_cancelled_at_once(one_gpu):
    failed = detach(one_gpu, "--name", "first", "-c", "exit 3", uid=ML1)
    one_gpu.gpulock("wait", failed, uid=ML1)
    theirs = one_gpu.hold(uid=ML2).running()
    queued = [detach(one_gpu, "--", "true", uid=ML1) for _ in range(2)]
    rows = {line.split()[0]: line for line in one_gpu.gpulock("logs", uid=ML1).stdout.splitlines()[1:]}
    assert rows.keys() == {failed, *queued}
    assert rows[failed].endswith("exit status 3  first") and "waiting" in rows[queued[0]]
    assert one_gpu.gpulock("cancel", "--all", uid=ML1).returncode == 0
    status = one_gpu.status()
    assert ([job["name"] for job in status["running"]], status["waiting"]) == ([theirs.name], [])


def test_an_ended_batch_goes_by_its_name_which_its_workers_share(machine):
    (machine.work / "tasks.txt").write_text("true\nexit 3\n")
    first = machine.gpulock("batch", "tasks.txt", "--detach", "--max-batch-size", "1").stdout.strip()
    assert machine.gpulock("wait", first).returncode == 1
    assert "1 done, 1 failed" in machine.gpulock("logs", "tasks.txt").stdout
    second = machine.gpulock("rerun", "tasks.txt").stdout.strip()
    assert machine.gpulock("wait", second).returncode == 1
    said = machine.gpulock("logs", "tasks.txt").stderr
    assert f"2 ended jobs of yours were named 'tasks.txt'; the last to end was {second}" in said


def test_the_last_of_a_name_to_end_need_not_be_the_last_that_was_submitted(machine):
    first = detach(machine, "--no-gpu", "--name", "twin", "--hold", "--", "true")
    second = detach(machine, "--no-gpu", "--name", "twin", "--", "true")
    assert machine.gpulock("wait", second).returncode == 0
    machine.gpulock("update", first, "--unhold")
    assert machine.gpulock("wait", first).returncode == 0
    assert f"the last to end was {first}" in machine.gpulock("logs", "twin").stderr


@pytest.mark.parametrize(
    ("option", "words"), [("--all", "nothing of yours"), ("--waiting", "no job of yours is waiting")]
)
def test_cancel_says_so_when_it_finds_nothing(machine, option, words):
    done = machine.gpulock("cancel", option)
    assert done.returncode == 0 and words in done.stderr
