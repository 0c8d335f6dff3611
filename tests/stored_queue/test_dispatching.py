import json
import os
import resource
import shutil
import signal
import stat
import time

import pytest

from tests.bench.chaos.stored import StoredChaos
from tests.remote.servers import script
from tests.stored_queue.steps import dispatchers, jobs, kill, noting, order, reboot, state, submit
from tests.support import PATIENCE, need, need_root, wait_for
from tests.support.machine import ML1, ML2, is_alive


def test_many_jobs_wait_as_files_and_run_once_each_in_order(one_gpu):
    holder = one_gpu.hold().running()
    ids = [noting(one_gpu, f"j{number}") for number in range(7)]
    waiting = one_gpu.status(uid=ML2)["waiting"]
    assert [job["id"] for job in waiting] == ids and {job["pid"] for job in waiting[2:]} == {None}
    assert len(dispatchers(one_gpu)) == 1 and len(one_gpu.processes("gpulock-stored")) <= 2
    holder.finish()
    assert one_gpu.gpulock("wait", "--all").returncode == 0
    assert order(one_gpu) == [f"j{number}" for number in range(7)]
    wait_for(lambda: not one_gpu.processes(), "the dispatcher to leave")
    assert not list(one_gpu.dir.glob("jobs/*")) and [each.job for each in one_gpu.events()][1:] == ids


def test_a_job_that_finds_a_free_gpu_needs_no_dispatcher(machine):
    job = submit(machine, "--", "sleep", "600")
    assert [each["id"] for each in machine.status()["running"]] == [job] and not dispatchers(machine)


def test_a_job_far_back_starts_on_a_gpu_that_the_earlier_ones_cannot_use(machine):
    machine.hold("--devices", "0").running()
    other = machine.hold("--devices", "1").running()
    for number in range(3):
        noting(machine, f"j{number}", "--devices", "0")
    last = noting(machine, "last", "--devices", "1")
    other.finish()
    assert machine.gpulock("wait", last).returncode == 0 and order(machine) == ["last"]


def test_a_colleague_leaves_gpus_to_stored_jobs_whose_turn_it_is(machine):
    machine.record(ML2, 36000)
    holder = machine.hold("--gpus", "4").running()
    ids = [submit(machine, "--", "sleep", "600", uid=ML1) for _ in range(4)]
    heavy = machine.hold(uid=ML2).queued()
    holder.finish()
    wait_for(lambda: len(machine.board().claims()) == 4)
    assert {each.job.id for each in machine.board().claims()} == set(ids) and not heavy.started


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_dispatcher_and_its_waiters_can_be_killed(one_gpu, number):
    running = submit(one_gpu, "-c", "until [ -e go ]; do sleep 0.02; done")
    ids = [noting(one_gpu, f"j{at}") for at in range(3)]
    fronts = wait_for(lambda: len(found := one_gpu.board().waiting()) == 2 and [each.job.pid for each in found])
    for pid in (victims := [dispatchers(one_gpu)[0].pid, *fronts]):
        os.kill(pid, number)
    wait_for(lambda: not any(map(is_alive, victims)))
    assert {job["reason_kind"] for job in one_gpu.status(uid=ML2)["waiting"]} == {"paused"}
    assert [job["id"] for job in one_gpu.status()["waiting"]] == ids and len(dispatchers(one_gpu)) == 1
    (one_gpu.work / "go").touch()
    assert one_gpu.gpulock("wait", running, *ids).returncode == 0 and order(one_gpu) == ["j0", "j1", "j2"]


def test_a_job_that_ends_replaces_a_killed_dispatcher_unasked(one_gpu):
    holder = one_gpu.hold().running()
    for at in range(4):
        noting(one_gpu, f"j{at}")
    kill(dispatchers(one_gpu))
    holder.finish()
    wait_for(lambda: order(one_gpu) == ["j0", "j1", "j2", "j3"])


def test_after_a_reboot_waiting_jobs_resume_and_the_running_one_is_lost(one_gpu):
    running = submit(one_gpu, "-c", "echo first >>order; sleep 600")
    wait_for((one_gpu.work / "order").exists)
    ids = [noting(one_gpu, f"j{at}") for at in range(3)]
    dependent = noting(one_gpu, "dependent", "--after", running)
    reboot(one_gpu)
    listed = one_gpu.gpulock("jobs")
    assert "`gpulock resume` starts them" in listed.stderr and not dispatchers(one_gpu)
    assert [job["state"] for job in jobs(one_gpu).values()] == ["lost", "queued", "queued", "queued", "queued"]
    assert one_gpu.gpulock("cancel", ids[1]).returncode == 0 and not dispatchers(one_gpu)
    assert one_gpu.gpulock("resume").returncode == 0
    wait_for(lambda: order(one_gpu) == ["first", "j0", "j2"])
    assert [one_gpu.gpulock("wait", job).returncode for job in (running, dependent)] == [125, 75]
    assert state(one_gpu, dependent) == "skipped" and jobs(one_gpu, "--all", uid=ML2)[running]["state"] == "lost"


def test_jobs_stay_queued_while_the_driver_is_not_up_after_a_reboot(one_gpu):
    one_gpu.hold().running()
    job = noting(one_gpu, "job")
    reboot(one_gpu)
    for path in one_gpu.dir.glob("records/*/inventory*"):
        path.unlink()
    one_gpu.driver.faults("nvmlInit * error 18")
    one_gpu.gpulock("resume")
    wait_for(lambda: "can't join the queue" in str(jobs(one_gpu)[job]["reason"]))
    one_gpu.driver.faults("")
    assert one_gpu.gpulock("wait", job).returncode == 0 and order(one_gpu) == ["job"]


def test_a_typo_in_the_settings_fails_no_stored_job(one_gpu):
    job = noting(one_gpu, "job", "--at", "+2s")
    one_gpu.settings("mod = 1")
    wait_for(lambda: _is_in_trouble(one_gpu))
    one_gpu.settings("")
    assert one_gpu.gpulock("wait", job).returncode == 0


def _is_in_trouble(machine):
    board = machine.board()
    board.waiting()
    return any(job.delay and job.delay.kind == "trouble" for job in board.stored()[0])


def test_turning_the_lock_off_starts_no_stored_job(one_gpu):
    holder = one_gpu.hold().running()
    one_gpu.gpulock("off")
    job = noting(one_gpu, "job", "--at", "now")
    wait_for(lambda: one_gpu.board().waiting())
    assert order(one_gpu) == [] and holder.finish() == 0 and one_gpu.gpulock("wait", job).returncode == 0


def test_a_job_and_its_rerun_get_the_context_that_they_were_given(one_gpu):
    holder = one_gpu.hold().running()
    noting(one_gpu, "first")
    (folder := one_gpu.work / "a b").mkdir()

    def limited():
        os.nice(3)
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, 654))

    line = 'echo "$PWD|$SECRET|$(umask)|$(nice)|$(ulimit -Sn)|$(ulimit -Hn)|$GPULOCK_ATTEMPT|${OTHER-}"'
    job = submit(one_gpu, "-c", line, cwd=folder, env={"SECRET": "s3\ncr'et"}, umask=0o027, preexec_fn=limited)
    holder.finish()
    assert one_gpu.gpulock("wait", job).returncode == 0
    again = one_gpu.gpulock("rerun", job, env={"SECRET": "another", "OTHER": "1"}).stdout.strip()
    assert again != job and one_gpu.gpulock("wait", again).returncode == 0
    for each in (job, again):
        assert one_gpu.gpulock("logs", each).stdout.endswith(f"{folder}|s3\ncr'et|0027|{os.nice(0) + 3}|321|654|1|\n")


def test_a_dispatcher_that_was_started_with_less_is_replaced(one_gpu):
    holder = one_gpu.hold(uid=ML2).running()
    noting(one_gpu, "first", uid=ML1, preexec_fn=lambda: os.nice(5))
    job = submit(one_gpu, "--", "nice", uid=ML1)
    holder.finish()
    assert one_gpu.gpulock("wait", job, uid=ML1).returncode == 0
    assert one_gpu.gpulock("logs", job, uid=ML1).stdout.splitlines()[-1] == str(os.nice(0))


def test_only_its_owner_can_read_what_is_stored(one_gpu):
    one_gpu.hold().running()
    job = submit(one_gpu, "--hold", "--", "true", "--hf-token", "hunter2", env={"KEY": "hunter3"}, uid=ML1, umask=0)
    for path in (each for each in one_gpu.root.rglob("*") if each.is_file() and b"hunter" in each.read_bytes()):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600 and stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert jobs(one_gpu, "--all", uid=ML2)[job]["cmd"] == "true --hf-token ***" and jobs(one_gpu, uid=ML2) == {}


def test_hosts_that_share_a_home_keep_separate_queues(machine):
    need_root()
    job = submit(machine, "--hold", "--", "true")
    elsewhere = need("unshare"), "-u", "sh", "-c", 'echo other >/proc/sys/kernel/hostname && exec "$@"', "sh"
    done = machine.call(*elsewhere, "gpulock", "resume")
    assert "no stored job of yours waits on this host" in done.stderr and state(machine, job) == "held"


def test_the_queue_outlives_a_wiped_state_folder(one_gpu):
    holder = one_gpu.hold().running()
    ids = [noting(one_gpu, f"j{at}") for at in range(4)]
    for path in [*one_gpu.dir.glob("jobs/*"), *one_gpu.dir.glob("waiting/*")]:
        path.unlink(missing_ok=True)
    wait_for(lambda: len(one_gpu.status(uid=ML2)["waiting"]) == 4)
    holder.finish()
    assert one_gpu.gpulock("wait", *ids).returncode == 0 and order(one_gpu) == ["j0", "j1", "j2", "j3"]


def test_a_full_disk_refuses_a_submission_whole(machine):
    need_root()
    line = (
        'mount -t tmpfs -o size=64k none "$XDG_STATE_HOME" && gpulock run --detach --hold -- true >first && '
        'cat /dev/zero >"$XDG_STATE_HOME/filler" 2>&-; gpulock run --detach "$@" -- touch ran; echo "status $?"; '
        'gpulock jobs --json | grep -o \'"id"\' | wc -l; find "$XDG_STATE_HOME" -path "*/drafts/[a-z][0-9]*" | wc -l; '
        "gpulock cancel --all"
    )
    (machine.work / "state").mkdir()
    for options in ((), ("--wait", "0")):
        done = machine.call(need("unshare"), "-m", "sh", "-c", line, "sh", *options)
        assert done.stdout.split() == ["status", "125", "1", "0"], done.stderr
        assert "not queued" in done.stderr and "No space left" in done.stderr and not (machine.work / "ran").exists()
        wait_for(lambda: not machine.processes())
        for path in machine.dir.glob("records/*/events*"):
            path.unlink()


def test_root_cancels_a_job_that_has_no_process(one_gpu):
    one_gpu.hold().running()
    ids = [noting(one_gpu, f"j{at}", uid=ML1) for at in range(4)]
    assert one_gpu.gpulock("cancel", ids[3], uid=ML2).returncode == 2
    assert one_gpu.gpulock("cancel", ids[3], ids[0]).returncode == 0
    assert one_gpu.gpulock("wait", ids[0], ids[3], uid=ML1).returncode == 75
    mine = jobs(one_gpu, uid=ML1)
    assert [mine[each]["state"] for each in ids] == ["cancelled", "queued", "queued", "cancelled"]
    assert "cancelled by root" in mine[ids[3]]["cause"] and not list(one_gpu.dir.glob("jobs/*.cancel"))


def test_a_stored_job_gives_up_after_its_wait(one_gpu):
    one_gpu.hold().running()
    for at in range(3):
        noting(one_gpu, f"j{at}")
    job = noting(one_gpu, "late", "--wait", "0.5")
    waiter = one_gpu.start("wait", job, uid=ML2)
    assert one_gpu.gpulock("wait", job).returncode == 75 and state(one_gpu, job) == "failed"
    assert waiter.wait(PATIENCE) == 75 and "gave up waiting" in one_gpu.gpulock("jobs").stdout


def test_a_job_whose_folder_has_gone_fails_and_says_why(machine):
    (folder := machine.work / "gone").mkdir()
    job = submit(machine, "--hold", "--", "true", cwd=folder)
    folder.rmdir()
    machine.gpulock("update", job, "--unhold")
    assert machine.gpulock("wait", job).returncode == 125 and "can't enter" in jobs(machine)[job]["cause"]


def test_the_line_that_doctor_gives_for_cron_resumes_the_queue(one_gpu):
    one_gpu.hold().running()
    noting(one_gpu, "job")
    line = one_gpu.gpulock("doctor").stdout.partition("@reboot ")[2].splitlines()[0]
    reboot(one_gpu)
    assert one_gpu.call("env", "-u", "GPULOCK_DIR", "-u", "XDG_STATE_HOME", "HOME=.", "sh", "-c", line).returncode == 0
    wait_for(lambda: order(one_gpu) == ["job"])


def test_the_last_release_works_beside_stored_jobs(one_gpu, released):
    holder = one_gpu.hold(program=released, uid=ML2).running()
    ids = [noting(one_gpu, f"j{at}", uid=ML1) for at in range(4)]
    later = one_gpu.hold(program=released, uid=ML2).queued()
    seen = json.loads(one_gpu.call(released, "status", "--json", uid=ML2).stdout)["waiting"]
    assert ids[0] in [job["id"] for job in seen]
    holder.finish()
    assert later.finish() == 0 and one_gpu.gpulock("wait", *ids, uid=ML1).returncode == 0
    assert order(one_gpu) == ["j0", "j1", "j2", "j3"]
    assert one_gpu.call(released, "wait", ids[3], uid=ML1).returncode == 0
    assert ids[3] in one_gpu.call(released, "logs", uid=ML1).stdout


def test_every_job_ends_in_one_state_under_kills_and_a_reboot(machine):
    need_root()
    acts = {"dispatcher kills": 4, "waiter kills": 7, "submitter kills": 11, "cancels": 13, "reboots": 16}
    result = StoredChaos(machine, seed=1).run(30, acts)
    assert result["faults"] == {} and result["states"]["done"] and result["reboots"] == 1


def test_a_damaged_or_stray_file_fails_one_job_and_keeps_no_dispatcher_busy(machine):
    damaged, sound = (noting(machine, word, "--hold") for word in ("damaged", "sound"))
    kill(dispatchers(machine))
    (path,) = machine.work.glob(f"state/gpulock/queues/*/waiting/{damaged}")
    path.write_bytes(path.read_bytes()[:40])
    path.with_suffix(".swp").touch()
    path.with_name("folder").mkdir()
    assert machine.gpulock("update", sound, "--unhold").returncode == 0
    assert [machine.gpulock("wait", job).returncode for job in (damaged, sound)] == [125, 0]
    wait_for(lambda: not machine.processes() and not machine.processes(), "the dispatcher to leave for good")
    assert "damaged" in machine.gpulock("logs", damaged).stdout and order(machine) == ["sound"]
    assert state(machine, damaged) == "failed"


def test_a_job_with_broken_settings_of_its_own_holds_up_no_other(one_gpu):
    (own := one_gpu.work / "own.toml").touch()
    first = noting(one_gpu, "first", "--hold", env={"GPULOCK_CONFIG": str(own)})
    second = noting(one_gpu, "second", "--hold")
    own.write_text("mod = 1")
    one_gpu.gpulock("update", first, second, "--unhold")
    assert one_gpu.gpulock("wait", second).returncode == 0 and state(one_gpu, first) == "queued"


def test_following_a_log_replaces_a_killed_dispatcher(machine):
    holder = machine.hold().running()
    job = submit(machine, "--after", holder.id, "--", "echo", "ran")
    (machine.work / "state/gpulock/logs").mkdir(exist_ok=True)
    (machine.work / f"state/gpulock/logs/{job}.log").write_text("following\n")
    follower = machine.start("logs", "-f", job)
    assert follower.stdout.readline() == "following\n"
    kill(dispatchers(machine))
    holder.finish()
    assert follower.communicate(timeout=PATIENCE)[0].endswith("ran\n")


def test_the_first_job_after_a_reboot_is_not_paused_between_its_attempts(one_gpu):
    one_gpu.gpulock("cancel", submit(one_gpu, "--hold", "--", "true"))
    reboot(one_gpu)
    submit(one_gpu, "--retries", "1", "-c", "until [ -e go ]; do sleep 0.02; done; false")
    colleague = one_gpu.hold(uid=ML2).queued()
    (one_gpu.work / "go").touch()
    colleague.running()
    wait_for(lambda: dispatchers(one_gpu))
    assert "paused" not in one_gpu.gpulock("jobs").stderr


def test_a_colleagues_forged_index_hides_no_job_of_mine(machine):
    need_root()
    job = submit(machine, "--hold", "--", "true")
    (index,) = machine.dir.glob("jobs/*.queue")
    (forged := index.with_name("forged.queue")).write_bytes(index.read_bytes())
    os.chown(forged, ML2, ML2)
    assert machine.gpulock("update", job, "--priority", "1").returncode == 0
    assert machine.gpulock("cancel", "--all").returncode == 0 and state(machine, job) == "cancelled"


@pytest.mark.parametrize("setback", ["hold", "priority", "kill"])
def test_a_job_gets_its_place_among_my_own_back(one_gpu, setback):
    def in_line():
        return [each.job.id for each in one_gpu.board().waiting()]

    holder = one_gpu.hold().running()
    ids = [noting(one_gpu, f"j{at}") for at in range(4)]
    wait_for(lambda: in_line() == ids[:2])
    if setback == "kill":
        os.kill(pid := one_gpu.board().waiting()[0].job.pid, signal.SIGKILL)
        wait_for(lambda: any(each.job.id == ids[0] and each.job.pid != pid for each in one_gpu.board().waiting()))
    else:
        away, back = ("--hold", "--unhold") if setback == "hold" else ("--priority=-1", "--priority=0")
        one_gpu.gpulock("update", ids[0], away)
        wait_for(lambda: ids[2] in in_line())
        one_gpu.gpulock("update", ids[0], back)
    holder.finish()
    assert one_gpu.gpulock("wait", *ids).returncode == 0 and order(one_gpu) == ["j0", "j1", "j2", "j3"]


def test_a_waiter_whose_log_is_deleted_gets_no_twin(one_gpu):
    holder = one_gpu.hold().running()
    first = noting(one_gpu, "first")
    shutil.rmtree(one_gpu.work / "state/gpulock/logs")
    one_gpu.gpulock("update", first, "--priority", "1")
    second = noting(one_gpu, "second")
    wait_for(lambda: second in [each.job.id for each in one_gpu.board().waiting()])
    assert [each.job.id for each in one_gpu.board().waiting()] == [first, second]
    assert holder.finish() == 0 and one_gpu.gpulock("wait", first, second).returncode == 0


def test_no_job_is_preempted_for_a_stored_job_behind_a_blocked_waiter(one_gpu):
    """By the settings of the preemptible job's user, the outside process is in nobody's way."""
    one_gpu.outsider("gpu=0 mem=2000 util=90", uid=ML2)
    filler, board = one_gpu.hold("--preemptible", "--ignore-busy", uid=ML1).running(), one_gpu.board()
    for gib in range(1, 6):  # one more than get a process
        submit(one_gpu, "--mem", f"{gib}g", "--", "true")
    wait_for(lambda: [each.job.blocked for each in board.waiting()] == [True] * 4)
    script = (
        "import sys; from gputop_lock.base.folders import Folders; from gputop_lock.config import Settings;"
        "from gputop_lock.monitor.monitor import Monitor;"
        "print(Monitor(Settings(busy_memory=4096), Folders.locate()).preemptor(sys.argv[1]))"
    )
    assert one_gpu.call("python", "-c", script, filler.id).stdout == "None\n"


def test_a_job_from_far_back_keeps_its_place_while_a_preemptible_one_makes_way(machine):
    machine.driver.gpus(2)
    machine.hold("--devices", "0", uid=ML2).running()
    machine.start("run", "--preemptible", "--grace", "8", "-c", 'trap "" TERM; touch up; sleep 600', uid=ML1)
    wait_for((machine.work / "up").exists)
    for _ in range(3):
        submit(machine, "--devices", "0", "--", "true")
    job = submit(machine, "--devices", "1", "--", "true")
    assert machine.gpulock("wait", job).returncode == 0
    assert machine.gpulock("logs", job).stdout.count("making way") == 1


def test_a_lost_job_counts_until_its_last_output(one_gpu):
    job = submit(one_gpu, "-c", "touch began; sleep 600")
    wait_for((one_gpu.work / "began").exists)
    started = jobs(one_gpu)[job]["started"]
    reboot(one_gpu)
    os.utime(one_gpu.work / f"state/gpulock/logs/{job}.log", (last := time.time(), last))
    assert state(one_gpu, job) == "lost"
    assert [(each.gpus, each.seconds) for each in one_gpu.events()] == [
        (("0",), pytest.approx(last - started, abs=0.01))
    ]


@pytest.mark.parametrize(("system", "ending"), [("stopping", "lost"), ("running", "failed")])
def test_a_job_that_a_shutdown_ends_is_lost(machine, system, ending):
    script(machine.work / "bin/systemctl", f"echo {system}")
    job = submit(machine, "-c", "kill $$", env={"PATH": f"{machine.work}/bin:{machine.env['PATH']}"})
    assert machine.gpulock("wait", job).returncode and state(machine, job) == ending


def test_a_job_that_waits_for_a_booking_is_told_so_at_once_and_in_the_list(one_gpu):
    booking = one_gpu.gpulock("reserve", "--at", "+3h", "--time", "1h", uid=ML2).stdout.strip()
    assert booking in one_gpu.gpulock("run", "--dry-run").stdout
    done = one_gpu.gpulock("run", "--detach", "--", "true")
    assert "a --time that ends by then" in done.stderr
    wait_for(lambda: [each for each in one_gpu.board().waiting() if each.job.blocked])
    assert "a --time that ends by then" in jobs(one_gpu)[done.stdout.strip()]["reason"]
