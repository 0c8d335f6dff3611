import json
import signal
import subprocess
import time

import pytest

from gputop_lock.model import Job, JobRecord
from gputop_lock.render.job_list import jobs_text
from tests.stored_queue.steps import dispatchers, jobs, noting, order, state, submit
from tests.support import PATIENCE, wait_for
from tests.support.machine import ML1, ML2, is_alive

GATE = "until [ -e go ]; do sleep 0.02; done"


def test_after_waits_for_success_and_after_any_for_an_end(machine):
    good, bad = submit(machine, "-c", GATE), submit(machine, "-c", f"{GATE}; exit 3")
    second = noting(machine, "second", "--after", good[:4])
    skipped = noting(machine, "skipped", "--after", f"{good},{bad}")
    chained = noting(machine, "chained", "--after", skipped)
    cleanup = noting(machine, "cleanup", "--after-any", f"{chained},{second}", "--no-gpu")
    assert {job["reason_kind"] for job in machine.status()["waiting"]} == {"after", "after_any"}
    assert machine.is_free("--gpus", "2") and order(machine) == []
    (machine.work / "go").touch()
    assert machine.gpulock("wait", cleanup).returncode == 0 and order(machine) == ["second", "cleanup"]
    listed = jobs(machine)
    assert [listed[each]["state"] for each in (bad, skipped, chained)] == ["failed", "skipped", "skipped"]
    assert bad in listed[skipped]["cause"] and listed[bad]["exit_status"] == 3

    (machine.work / "go").unlink()
    again = machine.gpulock("rerun", skipped, bad).stdout.split()
    assert jobs(machine)[again[1]]["after"] == [again[0]]


def test_a_job_can_come_after_a_colleagues_foreground_job(machine):
    theirs = machine.hold(uid=ML2).running()
    stored = noting(machine, "stored", "--after", theirs.id)
    foreground = machine.hold("--after", stored).queued()
    assert stored in foreground.reason and not foreground.started
    theirs.finish()
    assert foreground.finish() == 0 and order(machine) == ["stored"]


def test_a_foreground_job_that_is_not_ready_is_skipped_or_cancelled(machine):
    failed = submit(machine, "--", "false")
    done = machine.gpulock("run", "--after", failed, "--", "true")
    assert done.returncode == 75 and "skipped" in done.stderr
    later = machine.hold("--at", "+1h").queued()
    assert machine.gpulock("cancel", "--waiting").returncode == 0 and later.process.wait(PATIENCE) == 75


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--after", "zz9"), "zz9"),
        (("--after", ""), "needs the id"),
        (("--at", "03/04"), "ambiguous"),
        (("--at", "+1h", "--gpus", "9"), "asked for 9"),
        (("--priority", "high"), "whole number"),
        (("--no-gpu", "--gpus", "1"), "contradicts"),
        (("--gpus", "0"), "--no-gpu"),
    ],
)
def test_a_bad_option_is_refused_at_once(machine, options, said):
    done = machine.gpulock("run", "--detach", *options, "--", "true")
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr and jobs(machine) == {}


def test_at_keeps_no_gpu_and_starts_no_sooner(one_gpu):
    began = time.time()
    done = one_gpu.gpulock("run", "--detach", "--at", "+3s", "--", "true")
    job = done.stdout.strip()
    assert "no sooner than" in done.stderr and one_gpu.gpulock("wait", job).returncode == 0
    assert jobs(one_gpu)[job]["started"] >= int(began) + 3
    submit(one_gpu, "--at", "+1h", "--", "true")
    assert one_gpu.is_free()


def test_priority_and_hold_order_my_own_jobs(one_gpu):
    holder = one_gpu.hold().running()
    ids = {name: noting(one_gpu, name) for name in ("lowered", "held", "plain", "raised")}
    noting(one_gpu, "urgent", "--priority", "5")
    for change in ("raised --priority 2", "lowered --priority -1", "held --hold"):
        assert one_gpu.gpulock("update", *change.split()).returncode == 0
    waiting = {job["name"]: job["priority"] for job in one_gpu.status(uid=ML2)["waiting"]}
    assert list(waiting.items()) == [("urgent", 5), ("raised", 2), ("plain", 0), ("lowered", -1), ("held", 0)]
    holder.finish()
    assert one_gpu.gpulock("wait", ids["lowered"]).returncode == 0 and order(one_gpu) == list(waiting)[:4]
    assert state(one_gpu, ids["held"]) == "held" and one_gpu.is_free()
    assert one_gpu.gpulock("update", "held", "--unhold").returncode == 0
    assert one_gpu.gpulock("wait", "--all").returncode == 0 and order(one_gpu) == list(waiting)


def test_priority_and_hold_work_on_foreground_jobs_and_pass_no_colleague(one_gpu):
    holder = one_gpu.hold().running()
    theirs = one_gpu.hold(uid=ML2).queued()
    first, second = one_gpu.hold(uid=ML1).queued(), one_gpu.hold(uid=ML1).queued()
    third = one_gpu.hold("--priority", "9", uid=ML1).queued()
    assert one_gpu.gpulock("update", first.name, "--hold", uid=ML1).returncode == 0
    assert one_gpu.gpulock("update", holder.name, "--hold").returncode == 2
    for job in (holder, theirs, third, second):
        assert job.finish() == 0
    assert one_gpu.is_free() and not first.started
    assert one_gpu.gpulock("update", first.name, "--unhold", uid=ML1).returncode == 0 and first.finish() == 0


def test_a_stored_job_takes_a_new_limit(one_gpu):
    job = submit(one_gpu, "--hold", "--time", "1h", "--", "sleep", "600")
    assert one_gpu.gpulock("update", job, "--time", "0.5s", "--unhold").returncode == 0
    assert one_gpu.gpulock("wait", job).returncode == 124
    without_gpu = submit(one_gpu, "--no-gpu", "--", "sleep", "600")
    assert one_gpu.gpulock("update", without_gpu, "--time", "3s").returncode == 0
    assert one_gpu.gpulock("wait", without_gpu).returncode == 124


@pytest.mark.parametrize("options", [("--detach",), (), ("--detach", "--no-gpu")])
def test_retries_follow_failures(one_gpu, options):
    line = "echo $GPULOCK_ATTEMPT >>order; [ $GPULOCK_ATTEMPT = 3 ] || exit 4"
    for retries, status, attempts in (("1", 4, "12"), ("5", 0, "123")):
        (one_gpu.work / "order").write_text("")
        done = one_gpu.gpulock("run", *options, "--retries", retries, "-c", line)
        done = one_gpu.gpulock("wait", done.stdout.strip()) if options else done
        assert (done.returncode, "".join(order(one_gpu))) == (status, attempts)
    assert [(job["state"], job["attempts"]) for job in jobs(one_gpu).values()] == [("failed", 2), ("done", 3)]


@pytest.mark.parametrize(
    ("options", "line", "status"),
    [
        (("--time", "0.3"), "", 124),
        (("--stop-on", "nan"), "echo step 1 loss 1.0; echo step 2 loss nan;", 123),
        ((), "", 143),
        (("--no-gpu",), "", 143),
    ],
)
def test_a_job_that_was_stopped_is_not_retried(one_gpu, options, line, status):
    job = submit(one_gpu, "--retries", "3", *options, "-c", f"echo ran >>order; {line} sleep 600")
    if status == 143:
        wait_for((one_gpu.work / "order").exists)
        assert one_gpu.gpulock("cancel", job).returncode == 0 and state(one_gpu, job) == "cancelled"
    assert one_gpu.gpulock("wait", job).returncode == status and order(one_gpu) == ["ran"]


def test_a_job_without_a_gpu_runs_on_a_full_machine_and_can_ask_for_one(one_gpu):
    holder = one_gpu.hold().running()
    job = submit(
        one_gpu, "--no-gpu", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"; gpulock run -- printenv CUDA_VISIBLE_DEVICES'
    )
    wait_for(lambda: one_gpu.board().waiting())
    holder.finish()
    assert one_gpu.gpulock("wait", job).returncode == 0
    lines = one_gpu.gpulock("logs", job).stdout.splitlines()
    assert (lines[0], lines[-1]) == ("[]", "0") and job not in [event.job for event in one_gpu.events()]


def test_cancel_waiting_spares_the_running(one_gpu):
    running = submit(one_gpu, "-c", GATE)
    ids = [noting(one_gpu, "a"), noting(one_gpu, "b"), noting(one_gpu, "c", "--hold")]
    ids.append(noting(one_gpu, "d", "--after", ids[0]))
    assert one_gpu.gpulock("cancel", "--waiting").returncode == 0 and one_gpu.status(uid=ML2)["waiting"] == []
    (one_gpu.work / "go").touch()
    assert one_gpu.gpulock("wait", running).returncode == 0 and order(one_gpu) == []
    assert [state(one_gpu, each) for each in ids] == ["cancelled"] * 4
    assert sorted(event.job for event in one_gpu.events()) == sorted([running, *ids])


def test_detach_inside_a_job_nests_and_says_so(one_gpu):
    done = one_gpu.gpulock("run", "-c", "gpulock wait $(gpulock run --detach -- printenv CUDA_VISIBLE_DEVICES)")
    assert done.returncode == 0 and "runs inside job" in done.stderr
    outer, inner = jobs(one_gpu).values()
    assert (inner["state"], inner["inside"]) == ("done", outer["id"])
    again = one_gpu.gpulock("rerun", inner["id"]).stdout.strip()
    assert one_gpu.gpulock("wait", again).returncode == 0 and one_gpu.events()[-1].job == again


def test_a_job_that_resubmits_itself_takes_turns_with_a_colleague(one_gpu):
    script = "echo $1 >>order; until [ -e go ]; do sleep 0.02; done\n"
    script += "[ $1 = 2 ] || gpulock run --detach --separate -- sh again.sh $(($1 + 1))\n"
    (one_gpu.work / "again.sh").write_text(script)
    (one_gpu.work / "again.sh").chmod(0o644)
    (one_gpu.work / "order").touch()
    (one_gpu.work / "order").chmod(0o666)
    submit(one_gpu, "--", "sh", "again.sh", "1", uid=ML1)
    noting(one_gpu, "colleague", uid=ML2)
    (one_gpu.work / "go").touch()
    assert one_gpu.gpulock("wait", "--all", uid=ML1).returncode == 0 and order(one_gpu) == ["1", "colleague", "2"]


def test_what_a_job_submits_outlives_its_limit_and_is_not_tied_to_its_gpu(machine):
    line = "gpulock run --detach --hold --gpus 4 -- printenv CUDA_VISIBLE_DEVICES >id; touch submitted; sleep 600"
    outer = machine.start("run", "--name", "outer", "-c", line)
    wait_for((machine.work / "submitted").exists)
    [dispatcher] = dispatchers(machine)
    assert machine.gpulock("cancel", "outer").returncode == 0 and outer.wait(PATIENCE)
    assert is_alive(dispatcher.pid) and machine.is_free("--gpus", "4")
    job = (machine.work / "id").read_text().strip()
    machine.gpulock("update", job, "--unhold")
    assert machine.gpulock("wait", job).returncode == 0 and machine.gpulock("logs", job).stdout.endswith("0,1,2,3\n")


def test_in_runs_beside_my_own_job_only(machine):
    host = machine.hold("--devices", "2", uid=ML1).running()
    done = machine.gpulock("run", "--in", host.name, "--", "printenv", "CUDA_VISIBLE_DEVICES", uid=ML1)
    assert done.stdout == "2\n"
    assert [machine.gpulock("run", "--in", host.id, "--", "true", uid=uid).returncode for uid in (ML2, None)] == [2, 2]
    guest = machine.hold("--in", host.id, uid=ML1).running()
    machine.driver.process(guest.pid, "gpu=2 mem=500")
    assert [each["job"] for each in machine.status(uid=ML2)["gpus"][2]["processes"]] == [host.id]
    assert machine.gpulock("cancel", host.id, uid=ML1).returncode == 0
    assert guest.process.wait(PATIENCE) and "was stopped" in guest.process.stderr.read()


def test_jobs_says_why_a_job_failed_and_logs_gives_its_end(machine):
    line = "seq 100000; echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1"
    job = submit(machine, "--name", "big", "-c", line)
    assert machine.gpulock("wait", "big").returncode == 1
    assert "out of memory" in machine.gpulock("jobs").stdout.splitlines()[1]
    whole = machine.gpulock("logs", job).stdout.splitlines(keepends=True)
    for count in (0, 1, 3, 50_000, 200_000):
        assert machine.gpulock("logs", "--tail", str(count), "big").stdout == "".join(
            whole[max(0, len(whole) - count) :]
        )
    assert json.loads(machine.gpulock("jobs", "--json", "--since", "0").stdout)["jobs"] == []


def test_a_job_records_its_commit_and_a_script_that_changed(machine):
    (script := machine.work / "train.py").write_text("print('old')")
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-C", machine.work
    for words in (("init", "-q"), ("add", "train.py"), ("commit", "-qm", "a")):
        subprocess.run([*git, *words], check=True)
    job = submit(machine, "--hold", "--", "python", "train.py")
    script.write_text("print('new')")
    machine.gpulock("update", job, "--unhold")
    assert machine.gpulock("wait", job).returncode == 0
    assert jobs(machine)[job]["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert "train.py has changed" in machine.gpulock("logs", job).stdout
    assert "train.py changed while it waited" in machine.gpulock("jobs").stdout


def test_a_batch_from_a_pipe_runs_in_the_background(machine):
    done = machine.gpulock("batch", "-", "--detach", input=f"{GATE}; echo a >>order\n{GATE}; echo b >>order\n")
    job = done.stdout.strip()
    wait_for(lambda: machine.board().claims())
    assert state(machine, job) == "running"
    (machine.work / "go").touch()
    assert machine.gpulock("wait", job).returncode == 0 and sorted(order(machine)) == ["a", "b"]
    assert machine.gpulock("batch", "missing.txt", "--detach").returncode == 2


def test_a_detached_batch_can_be_cancelled_and_goes_on_in_its_rerun(one_gpu):
    (one_gpu.work / "tasks.txt").write_text(f"echo a >>order\ntouch waits; {GATE}; echo b >>order\n")
    job = one_gpu.gpulock("batch", "tasks.txt", "--detach").stdout.strip()
    wait_for((one_gpu.work / "waits").exists)
    assert one_gpu.gpulock("cancel", job).returncode == 0 and one_gpu.is_free()
    (one_gpu.work / "go").touch()
    assert one_gpu.gpulock("wait", one_gpu.gpulock("rerun", job).stdout.strip()).returncode == 0
    assert order(one_gpu) == ["a", "b"]


def test_a_sweep_runs_in_the_background(machine):
    spec = 'command = "echo {x} >>order; echo loss={x}"\ntrials = 3\ncwd = "."\nparameters.x = [1, 2, 3]\n'
    (machine.work / "sweep.toml").write_text(spec)
    job = machine.gpulock("sweep", "sweep.toml", "--detach").stdout.strip()
    assert machine.gpulock("wait", job).returncode == 0 and sorted(order(machine)) == ["1", "2", "3"]


def test_in_gets_all_of_the_jobs_gpus_unless_it_asks_for_fewer(machine):
    host = machine.hold("--devices", "1,3").running()
    for options, seen in (((), {"1,3"}), (("--gpus", "1"), {"1", "3"}), (("--devices", "3"), {"3"})):
        done = machine.gpulock("run", "--in", host.id, *options, "--", "printenv", "CUDA_VISIBLE_DEVICES")
        assert done.stdout.strip() in seen, done.stderr


def test_after_follows_a_job_that_only_a_log_tells_of_and_refuses_one_that_it_cannot_follow(machine, released):
    line = f'id=$({released} run --detach -- true); {released} wait "$id"; echo "$id"'
    nested = machine.call(released, "run", "-c", line).stdout.strip()
    job = submit(machine, "--after", nested, "--", "true")
    assert machine.gpulock("wait", job).returncode == 0
    theirs = submit(machine, "--no-gpu", "--hold", "--", "true", uid=ML2)
    done = machine.gpulock("run", "--detach", "--after", theirs, "--", "true")
    assert done.returncode == 2 and "takes no GPU" in done.stderr


def test_jobs_names_the_job_ahead_and_cuts_no_note_on_a_narrow_terminal(one_gpu):
    one_gpu.hold().running()
    first, second = (submit(one_gpu, "--", "true") for _ in range(2))
    assert f"({first})" in jobs(one_gpu)[second]["reason"]
    cause = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    record = JobRecord(Job("k3f2ab", cmd="python train.py --config configs/large.yaml"), "failed", 0, 0, 9, 1, 1, cause)
    lines = jobs_text([record._replace(changed=("train.py",))], 9, 80, False).splitlines()
    assert max(map(len, lines)) <= 80 and "configs/large" in lines[1]
    assert " ".join(map(str.strip, lines[2:])) == f"{cause} (status 1) · train.py changed while it waited"


def test_a_stored_job_that_the_policy_rules_out_between_two_attempts_stays_queued(machine):
    job = submit(machine, "--gpus", "2", "--retries", "1", "-c", f"{GATE}; [ $GPULOCK_ATTEMPT = 2 ]")
    policy = machine.policy("max_gpus_per_user = 1")
    (machine.work / "go").touch()
    wait_for(lambda: (now := jobs(machine)[job])["ended"] or "max_gpus_per_user" in (now["reason"] or ""))
    assert state(machine, job) == "queued"
    policy.unlink()
    assert machine.gpulock("wait", job).returncode == 0


def test_a_delayed_foreground_job_without_a_gpu_is_listed_as_running_and_can_be_cancelled(machine):
    job = machine.hold("--no-gpu", "--at", "+2s").queued().running()
    assert [each["state"] for each in jobs(machine).values()] == ["running"]
    assert machine.gpulock("cancel", "--waiting").stderr == "gpulock: no job of yours is waiting\n"
    assert machine.gpulock("cancel", job.name).returncode == 0 and job.process.wait(PATIENCE) == -signal.SIGTERM


def test_the_end_of_a_foreground_job_without_a_gpu_is_known(machine):
    assert machine.gpulock("run", "--no-gpu", "--name", "prep", "-c", "exit 3").returncode == 3
    assert machine.gpulock("wait", "prep").returncode == 3
    assert [job["state"] for job in jobs(machine).values()] == ["failed"]
    assert json.loads(machine.gpulock("report", "--json").stdout)["gpu_hours"] == 0


def test_rerun_says_what_it_leaves_of_a_chain_and_jobs_can_be_picked(machine):
    good, first = noting(machine, "good"), submit(machine, "--", "false")
    second = noting(machine, "second", "--after", first)
    third = noting(machine, "third", "--after", second)
    machine.gpulock("wait", good, third)
    assert f"{second} was skipped" in machine.gpulock("logs", second).stdout
    assert list(jobs(machine, "--failed")) == [first, second, third] and list(jobs(machine, "good", third)) == [
        good,
        third,
    ]
    assert f"{second}, {third} came after" in machine.gpulock("rerun", first).stderr
    assert f"does not wait for {second}" in machine.gpulock("rerun", third).stderr


def test_a_detached_batch_is_cancelled_whole_by_its_name(machine):
    (machine.work / "tasks.txt").write_text("sleep 600\nsleep 601\n")
    job = machine.gpulock("batch", "tasks.txt", "--detach").stdout.strip()
    wait_for(lambda: len(machine.board().claims()) == 2)
    assert machine.gpulock("cancel", "tasks.txt").returncode == 0 and state(machine, job) == "cancelled"
    assert machine.is_free("--gpus", "4")


@pytest.mark.parametrize(
    ("verb", "file", "content", "cause"),
    [
        ("batch", "tasks.txt", "true\nexit 3\n", "1 of 2 tasks failed: exit status 3"),
        (
            "sweep",
            "lr.toml",
            'command = "exit 3 # {x}"\ntrials = 2\nparameters.x = [1, 2]\n',
            "its first trials all failed: exit status 3",
        ),
    ],
)
def test_a_detached_run_that_has_failed_says_why_and_keeps_its_name_from_its_workers(
    machine, verb, file, content, cause
):
    (machine.work / file).write_text(content)
    job = machine.gpulock(verb, file, "--detach", "--name", "mine").stdout.strip()
    assert machine.gpulock("wait", job).returncode == 1
    assert jobs(machine)[job]["cause"] == f"exit status 1: {cause}"
    assert machine.gpulock("logs", "mine").stdout == machine.gpulock("logs", job).stdout != ""
    assert machine.gpulock("rerun", "mine").returncode == 0


def test_a_detached_batch_that_cannot_begin_says_why(machine):
    (machine.work / "tasks.txt").write_text("true\n")
    job = machine.gpulock("batch", "tasks.txt", "--detach").stdout.strip()
    assert machine.gpulock("wait", job).returncode == 0
    (machine.work / "tasks.txt").unlink()
    again = machine.gpulock("rerun", job).stdout.strip()
    assert machine.gpulock("wait", again).returncode == 2
    cause = jobs(machine)[again]["cause"]
    assert cause.startswith("exit status 2: ") and "tasks.txt" in cause


def test_a_failed_batch_is_not_taken_for_the_cause_of_the_script_around_it(machine):
    (machine.work / "tasks.txt").write_text("exit 3\n")
    job = submit(machine, "--", "sh", "-c", "gpulock batch tasks.txt >/dev/null 2>&1; exit 5")
    assert machine.gpulock("wait", job).returncode == 5 and jobs(machine)[job]["cause"] == "exit status 5"


def test_status_counts_a_long_row_of_stored_jobs(one_gpu):
    for _ in range(10):
        submit(one_gpu, "--hold", "--", "true")
    text = one_gpu.gpulock("status").stdout
    assert text.count("on hold") == 8 and "and 2 more of" in text
