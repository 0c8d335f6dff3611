"""Tasks and trials that lose their GPUs, and what a run tells of its progress."""

import pytest

from gputop_lock.batch.outlook import Durations, Outlook, grant_ends_at, has_time_for_more
from tests.batch.runs import gated, noted, reasons, states
from tests.support import wait_for
from tests.support.machine import ML1

# Its first attempt saves on USR1, and fails. Later ones succeed if they find what it saved.
SAVES = """echo "$GPULOCK_TASK $GPULOCK_ATTEMPT" >>"$WORK/starts"; [ -e checkpoint ] && exec echo "loss 0.5"
trap 'touch checkpoint; echo "RuntimeError: CUDA out of memory"; exit 1' USR1; touch "$WORK/ready"; sleep 600 & wait"""


def preempt(runs):
    wait_for((runs.work / "ready").exists)
    assert runs.machine.gpulock("run", "--", "true").returncode == 0


def test_a_preempted_task_runs_again_and_spends_no_retry(runs, one_gpu):
    runner = runs.manifest({"id": "a", "cmd": SAVES}).start("--preemptible", "--signal", "usr1")
    preempt(runs)
    report = runs.end(runner)
    assert (states(report), report["tasks"][0]["attempts"]) == ({"a": "done"}, 1)
    assert runs.starts == [("a", "1"), ("a", "2")] and "a was preempted by" in runs.stderr
    assert [event.kind for event in one_gpu.events() if event.name] == ["preempted", "ran"]


def test_a_preempted_trial_goes_on_in_its_folder(runs, one_gpu):
    spec = f"command = '''{SAVES}'''\ntrials = 1\nparameters.x = {{ low = 1, high = 9 }}\n"
    runner = runs.spec(spec).start("--preemptible", "--signal", "USR1")
    preempt(runs)
    assert [(each["state"], each["value"]) for each in runs.end(runner)["trials"]] == [("complete", 0.5)]
    assert "out of memory" in (runs.state / "trials/0000/trial.log.1").read_text()


def test_slurm_does_its_own_preempting(runs):
    runs.manifest(gated("a")).run("--preemptible", "--slurm", status=2)
    assert "on Slurm, the cluster stops jobs" in runs.stderr


def test_all_jobs_of_a_run_tell_how_far_it_is(runs, machine):
    machine.driver.gpus(2)
    runner = runs.manifest(gated("a"), {"id": "b", "cmd": "false"}, gated("c"), gated("d")).start()
    runs.await_starts(2)

    def counts():
        jobs = [claim.job for claim in machine.board().live_claims()]
        return [(job.progress.tasks_done, job.progress.tasks_failed, job.progress.tasks_total) for job in jobs]

    wait_for(lambda: counts() == [(1, 1, 4)] * 2, counts)
    [batch] = {claim.job.batch for claim in machine.board().claims()}
    assert batch and all(claim.job.progress.ends_at is None for claim in machine.board().live_claims())
    runs.let_go()
    runs.end(runner, status=1)


def test_tasks_are_usual_only_when_several_are_alike():
    assert Durations().plus(10).usual is None and Durations().plus(10).plus(100).usual is None
    assert Durations().plus(9).plus(11).usual == 10


@pytest.mark.parametrize(
    ("run", "now", "task_ends_at", "room", "expected"),
    [
        (Outlook(2, 0, 100, 2, usual=10), 104, None, 3, 140),
        (Outlook(2, 0, 100, 2, usual=10), 104, 107, 3, 137),
        (Outlook(96, 0, 100, 2, usual=10), 104, None, 3, 120),  # the other worker takes one of the last two
        (Outlook(2, 0, 100, 2, usual=10), 130, None, 3, None),  # this task is no usual one
        (Outlook(0, 0, 100, 2), 104, 107, 3, None),
        (Outlook(0, 0, 100, 2), 104, 107, 0, 107),
    ],
)
def test_a_grant_ends_with_its_last_task(run, now, task_ends_at, room, expected):
    assert grant_ends_at(run, now, 100, task_ends_at, room) == expected


def test_a_grant_near_its_limit_starts_nothing():
    assert has_time_for_more(50, 100, [30, 20])
    assert not has_time_for_more(35, 100, [45, 20]) and not has_time_for_more(5, 100, [1])


def limit_grants(machine, seconds):
    machine.folders.prepare()
    (machine.dir / "records/policy.toml").write_text(f'max_time = "{seconds}s"\n')
    (machine.dir / "records/policy.toml").chmod(0o644)


def test_only_a_task_that_had_its_whole_grant_fails_at_the_limit(runs, one_gpu):
    limit_grants(one_gpu, 2)
    report = runs.manifest(noted("quick"), gated("long")).run(status=1)
    assert runs.started == ["quick", "long", "long"] and states(report) == {"quick": "done", "long": "failed"}
    assert reasons(report) == {"long": "time limit of 2s reached, the most that this server allows"}
    assert [event.kind for event in one_gpu.events()] == ["preempted", "failed"]


def test_a_grant_is_not_expected_to_run_the_tasks_that_its_limit_has_no_time_for(runs, one_gpu):
    limit_grants(one_gpu, 7)
    runs.manifest(*({"id": f"t{at}", "cmd": "sleep 3"} for at in range(6))).run()
    assert not [each.cause for each in one_gpu.events(alerts=True) if "reaches its limit" in each.cause]


def test_a_task_that_would_not_fit_the_rest_of_a_grant_gets_a_new_one(runs, one_gpu):
    limit_grants(one_gpu, 3)
    report = runs.manifest({"id": "a", "cmd": "sleep 1.4"}, noted("b")).run()
    assert [batch["tasks"] for batch in report["batches"]] == [["a"], ["b"]]


def test_tasks_with_a_short_limit_use_the_cards_that_are_kept_for_short_jobs(runs, machine):
    machine.driver.gpus(2)
    machine.policy('[short]\ndevices = [1]\ntime = "30m"\n')
    holder = machine.hold().running()
    tasks = noted("endless"), noted("long", time="31m"), noted("a", time="5m"), noted("b", time="10m")
    runner = runs.manifest(*tasks, noted("full", time="30m")).start()
    runs.await_starts(3)
    holder.finish()
    report = runs.end(runner)
    assert runs.starts == [("a", "1"), ("b", "1"), ("full", "1"), ("endless", "0"), ("long", "0")]
    assert [batch["tasks"] for batch in report["batches"]] == [["a", "b"], ["full"], ["endless", "long"]]


@pytest.mark.parametrize("policy", ["", 'max_time = "5m"', '[short]\ndevices = [1]\ntime = "3h"'])
def test_tasks_that_end_before_a_colleagues_booking_use_its_card(runs, machine, policy):
    machine.driver.gpus(2)
    machine.policy(policy)
    machine.hold("--devices", "1", "--time", "5m").running()
    booking = machine.gpulock("reserve", "--at", "+1h", "--time", "5m", "--devices", "0", uid=ML1)
    assert booking.returncode == 0
    report = runs.manifest(noted("a", time="5m"), noted("b", time="5m")).run()
    assert runs.starts == [("a", "0"), ("b", "0")] and set(states(report).values()) == {"done"}


def test_a_task_that_would_outlast_the_start_of_a_booking_waits_and_a_shorter_one_passes_it(runs, one_gpu):
    booking = one_gpu.gpulock("reserve", "--at", "+1h", "--time", "1h", uid=ML1).stdout.strip()
    runner = runs.manifest(noted("long", time="2h"), noted("short", time="5m")).start()
    runs.await_starts(1)
    wait_for(lambda: any("booked by" in job["reason"] for job in one_gpu.status()["waiting"]))
    assert runs.started == ["short"]
    assert one_gpu.gpulock("cancel", booking, uid=ML1).returncode == 0
    assert [batch["tasks"] for batch in runs.end(runner)["batches"]] == [["short"], ["long"]]


def test_a_task_without_a_limit_is_not_judged_by_the_short_ones_before_it(runs, one_gpu):
    booking = one_gpu.gpulock("reserve", "--at", "+1h", "--time", "1h", uid=ML1).stdout.strip()
    short = ({"id": name, "cmd": "sleep 1.5", "time": "5m"} for name in "abc")
    runner = runs.manifest(*short, noted("endless", after=["a", "b", "c"])).start()
    wait_for(lambda: runs.starts or any("booked by" in job["reason"] for job in one_gpu.status()["waiting"]))
    assert not runs.starts
    assert one_gpu.gpulock("cancel", booking, uid=ML1).returncode == 0
    runs.end(runner)


@pytest.mark.parametrize(
    ("closing", "uid"), [(("drain", "0"), None), (("reserve", "--at", "now", "--time", "1h", "--devices", "0"), ML1)]
)
def test_a_batch_takes_no_further_task_on_a_card_that_has_been_drained_or_booked(runs, machine, closing, uid):
    machine.driver.gpus(2)
    runner = runs.manifest(gated("a"), noted("b")).start("--parallel", "1")
    runs.await_starts(1)
    assert machine.gpulock(*closing, uid=uid).returncode == 0
    runs.let_go()
    runs.end(runner)
    assert runs.starts == [("a", "0"), ("b", "1")]


def test_a_sweeps_short_trials_use_those_cards_too(runs, one_gpu):
    one_gpu.policy("[short]\ndevices = [0]\n")
    runs.spec("""
        command = "echo result {x}"
        trials = 2
        time = "5m"
        parameters.x = { low = 1, high = 100 }
        metric.pattern = '\\d+'
    """)
    assert [trial["state"] for trial in runs.run()["trials"]] == ["complete"] * 2


def test_with_only_short_cards_to_use_only_longer_tasks_are_blocked(runs, one_gpu):
    one_gpu.policy("[short]\ndevices = [0]\n")
    report = runs.manifest(noted("long"), noted("short", time="1m")).run(status=1)
    assert states(report) == {"long": "blocked", "short": "done"}
