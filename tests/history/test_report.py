import csv
import io
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.base.procfs import user_name
from gputop_lock.base.text import width
from gputop_lock.model import Event, Gpu, Job, Snapshot
from gputop_lock.records.gpu_time import sum_up
from gputop_lock.records.runs import runs_of
from gputop_lock.records.sampled_time import Sampled
from gputop_lock.render.report_data import gpus_csv, report_csv, report_json
from gputop_lock.render.report_text import report_text
from tests.support import wait_for
from tests.support.machine import ML1

HOUR = 3600
MACHINE = Snapshot(110 * HOUR, "node7", 0, gpus=(Gpu(0, "a"), Gpu(1, "b")))


def ran(user, began, ended, gpus="0", kind="ran", name="train", **more):
    """Times are hours into a report of ten."""
    seconds = (ended - began) * HOUR
    return Event((100 + ended) * HOUR, kind, 1, user, name=name, gpus=tuple(gpus), seconds=seconds, **more)


def report(*events, until=10, **live):
    return sum_up(runs_of(events), MACHINE._replace(**live), 100 * HOUR, (100 + until) * HOUR, Sampled())


def figures(summed, *keys, of="users"):
    return [tuple(row[key] for key in keys) for row in report_json(summed)[of]]


def test_sums_by_user_and_by_job():
    summed = report(
        ran("ml1", 1, 4, "01", mean_util=90, idle_seconds=HOUR, waited=60, peak_mib=500),
        ran("ml1", 5, 7, kind="failed", mean_util=10, idle_seconds=0, peak_mib=900),
        ran("ml1", 8, 9, name="eval"),
        ran("ml2", 8, 9, "1", kind="cancelled"),
        Event(105 * HOUR, "refused", user="ml2", name="train", waited=30),
        Event(105 * HOUR, "cancelled", user="ml2", name="train", waited=5),
        Event(105 * HOUR, "alert", user="ml3"),
    )
    assert figures(summed, "user", "gpu_hours", "idle_gpu_hours", "mean_util", "waited_seconds", "peak_mib") == [
        ("ml1", 9, 2, 70, 60, 900),
        ("ml2", 1, None, None, 35, None),
    ]
    assert figures(summed, "runs", "failed", "cancelled", "refused") == [(3, 1, 0, 0), (1, 0, 2, 1)]
    assert figures(summed, "job", "gpu_hours", "runs", of="jobs") == [("train", 8, 2), ("eval", 1, 1), ("train", 1, 1)]


def test_only_what_lies_within_the_span_counts():
    summed = report(ran("ml1", -6, 2, idle_seconds=4 * HOUR, waited=99), ran("ml2", 1, 2, "1", waited=5 * HOUR))
    assert figures(summed, "gpu_hours", "idle_gpu_hours", "waited_seconds") == [(2, 1, 0), (1, None, HOUR)]


def test_a_job_that_goes_on_past_the_end_counts_its_part_and_fails_in_the_next_period():
    summed = report(
        ran("ml1", 2, 6, "01", kind="failed", idle_seconds=2 * HOUR, waited=60),
        ran("ml2", 7, 8, waited=4 * HOUR, peak_mib=5),
        ran("ml3", 8, 9, waited=HOUR),
        Event(105 * HOUR, "refused", user="ml3"),
        until=4,
    )
    assert figures(summed, "user", "gpu_hours", "idle_gpu_hours", "runs", "failed", "waited_seconds", "peak_mib") == [
        ("ml1", 4, 2, 1, 0, 60, None),
        ("ml2", 0, None, 0, 0, HOUR, None),
    ]
    assert figures(summed, "gpu", "held_share", "busy_share", of="gpus") == [("0", 0.5, None), ("1", 0.5, None)]


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(1, 5), st.sampled_from(["0", "01"]))), st.integers(1, 9))
def test_two_periods_add_up_to_the_one_that_they_make(runs, cut):
    events = [ran("ml1", at, at + hours, gpus, "failed", waited=hours * HOUR) for at, hours, gpus in runs]

    def sums(since, until):
        total = sum_up(runs_of(events), MACHINE, (100 + since) * HOUR, (100 + until) * HOUR, Sampled()).total()
        return total.gpu_seconds, total.waited_seconds, total.failed

    assert [*map(sum, zip(sums(0, cut), sums(cut, 10), strict=True))] == pytest.approx(sums(0, 10))


def test_the_median_wait_is_of_starts_and_the_worst_is_of_any_request():
    starts = [ran("ml1", 5, 6, waited=each) for each in (0, 10, 30, 500)]
    others = ran("ml1", 5, 6, unlocked=True), Event(105 * HOUR, "cancelled", user="ml1", waited=900)
    summed = report(*starts, *others, ran("ml2", 1, 2, waited=40), waiting=(Job("w", 3, "ml3", since=108 * HOUR),))
    keys = "median_wait_seconds", "worst_wait_seconds"
    assert figures(summed, "user", *keys) == [("ml1", 20, 900), ("ml2", 40, 40), ("ml3", None, 2 * HOUR)]
    assert [report_json(summed)[key] for key in keys] == [30, 2 * HOUR]
    assert "Waits: median 30s over 5 starts, worst 2h00m (ml3)" in report_text(summed, 100)


def test_an_earlier_attempt_is_gpu_time_but_no_run_and_an_end_without_a_start_is_neither():
    summed = report(ran("ml1", 0, 2, kind="preempted"), ran("ml1", 3, 4), Event(105 * HOUR, "skipped", user="ml1"))
    assert figures(summed, "gpu_hours", "runs", "failed", "cancelled", "refused") == [(3, 1, 0, 0, 0)]


def test_without_samples_use_outside_the_lock_is_unknown_and_not_zero():
    summed = report(ran("ml1", 0, 2))
    assert figures(summed, "outside_gpu_hours") == [(None,)] and report_json(summed)["sampled_share"] == 0
    assert "None of the period was sampled" in report_text(summed, 100)


def test_sharing_jobs_split_the_hours_and_unlocked_runs_hold_none():
    summed = report(ran("ml1", 0, 4), ran("ml2", 2, 4), ran("ml3", 0, 5, unlocked=True))
    assert figures(summed, "gpu_hours", "unlocked_seconds") == [(3, 0), (1, 0), (0, 5 * HOUR)]
    assert "lock off, holding nothing: ml3 5h00m" in report_text(summed, 100)


@given(st.lists(st.tuples(st.integers(-3, 9), st.integers(1, 5), st.sampled_from(["0", "1", "01"]))))
def test_the_hours_add_up_to_the_time_that_gpus_were_held(runs):
    summed = report(*(ran(f"ml{n}", at, at + hours, gpus) for n, (at, hours, gpus) in enumerate(runs)))
    held = {(gpu, hour) for at, hours, gpus in runs for gpu in gpus for hour in range(at, at + hours) if 0 <= hour < 10}
    assert sum(each.gpu_seconds for each in summed.users) == pytest.approx(len(held) * HOUR)


def test_live_jobs_count_so_far_and_one_that_just_ended_counts_once():
    running = (
        Job("long", 1, "ml1", since=50 * HOUR, gpus=("a",)),
        Job("done", 1, "ml2", since=108 * HOUR, gpus=("b",)),
        Job("flock", 1, "ml4", since=108 * HOUR, kind="flock"),
    )
    waiting = (Job("next", 1, "ml3", since=109 * HOUR),)
    summed = report(ran("ml2", 8, 10, "1", job="done"), running=running, waiting=waiting)
    assert figures(summed, "user", "gpu_hours", "runs", "running", "waited_seconds") == [
        ("ml1", 10, 1, 1, 0),
        ("ml2", 2, 1, 0, 0),
        ("ml3", 0, 0, 0, HOUR),
    ]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "＝1", '"=1', "a;=1", 'a,"b"; @c'])
def test_no_text_becomes_a_formula(name):
    written = report_csv(report(ran(name, 0, 1, name=name)))
    for delimiter in ",;":
        cells = [cell.strip() for row in csv.reader(io.StringIO(written), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@＝"))]
    assert list(csv.DictReader(io.StringIO(written)))[1]["job"].replace("'", "") == name


@pytest.mark.parametrize(
    ("name", "is_marked"),
    [(each, True) for each in ("1e-4", "007", "3/4", "2026-11-01", "Mar-1", "0.10", "TRUE", "9am", "123456789012")]
    + [(each, False) for each in ("2001", "0", "march", "e2e", "7b", "run 3", "sep-1-eval")],
)
def test_no_text_becomes_a_number_or_a_date(name, is_marked):
    (_, job) = csv.DictReader(io.StringIO(report_csv(report(ran("ml1", 0, 1, name=name)))))
    assert job["job"] == "'" * is_marked + name


def test_the_csv_begins_with_the_columns_of_0_1_0_and_gpus_have_their_own():
    summed = report(ran("ml1", 0, 5, waited=0), gpus=(Gpu(0, "a", "H100"), Gpu(1, "b", instance=2)))
    assert report_csv(summed).splitlines() == [
        "scope,user,job,gpu_hours,idle_gpu_hours,mean_util,waited_seconds,peak_mib,runs,running,failed,cancelled,"
        "refused,unlocked_seconds,outside_gpu_hours,median_wait_seconds,worst_wait_seconds",
        "user,ml1,,5.0,,,0.0,,1,0,0,0,0,0.0,,0.0,0.0",
        "job,ml1,train,5.0,,,0.0,,1,0,0,0,0,0.0,,,",
    ]
    assert gpus_csv(summed).splitlines()[1:] == ["node7,0,H100,5.0,0.5,,,0.0,0.0", "node7,'1:2,,0.0,0.0,,,0.0,0.0"]


@pytest.mark.parametrize("columns", [80, 120])
def test_the_tables_fit_and_bars_show_held_and_idle(columns):
    many = [ran("ml2", 9, 9.01, "1", name=f"訓練 {number} " * 30) for number in range(25)]
    lines = report_text(report(ran("ml1", 0, 8, idle_seconds=2 * HOUR), *many), columns).splitlines()
    assert max(map(width, lines)) <= columns
    assert lines[0] == "node7 · last 10h · 8.0 GPU-hours held, 40% of 2 GPUs"
    user, bar, held, idle, *_ = next(line for line in lines if line.startswith("ml1")).split()
    assert (user, bar, held, idle) == ("ml1", "█" * 18 + "░" * 6, "8.0", "2.0")
    assert all(any(heading in line for line in lines) for heading in ("OUTSIDE  MEDIAN WAIT  WORST WAIT", "SAMPLED"))
    assert "6 smaller jobs not shown" in lines[-1]


def test_the_command_reports_real_jobs_of_two_users_despite_a_torn_line(machine):
    assert "No job has used" in machine.gpulock("report").stdout
    machine.gpulock("run", "--name", "=bad", "--", "false")
    (ledger,) = machine.dir.glob("records/*/events-*")
    ledger.write_bytes(ledger.read_bytes() + b'{"gpulock":1,"at":')
    machine.gpulock("run", "--name", "=bad", "--", "true")
    machine.hold("--gpus", "2", name="held", uid=ML1).running()
    jobs = json.loads(machine.gpulock("report", "--json").stdout)["jobs"]
    assert {row["job"]: (row["runs"], row["failed"], row["running"]) for row in jobs} == {
        "=bad": (2, 1, 0),
        "held": (1, 0, 1),
    }
    assert len({row["user"] for row in jobs}) == 2 and all(row["gpu_hours"] for row in jobs if row["running"])
    assert ",'=bad," in machine.gpulock("report", "--csv", "--since", "1h").stdout
    longer = machine.gpulock("report", "--since", "5y")
    assert longer.returncode == 0 and f"begin on {time.strftime('%Y')}" in longer.stdout


def test_a_running_job_counts_with_its_use_so_far(one_gpu):
    holder = one_gpu.hold().running()
    one_gpu.start("run", "--name", "long", "--", "simjob", "900", "60", "600").stderr.readline()
    holder.finish()

    def measured():
        jobs = json.loads(one_gpu.gpulock("report", "--json").stdout)["jobs"]
        return next((row for row in jobs if row["job"] == "long" and row["mean_util"]), None)

    row = wait_for(measured)
    assert row["running"] == 1 and row["peak_mib"] == 900 and row["mean_util"] <= 60


def test_the_command_takes_a_month_by_the_local_calendar(machine):
    first = time.time() // 86400 * 86400 - 45 * 86400
    month = time.strftime("%Y-%m", time.gmtime(first))
    start = first - (time.gmtime(first).tm_mday - 1) * 86400 - 9 * HOUR  # midnight, nine hours east
    machine.record(ML1, 5 * HOUR, at=start + 2 * HOUR)
    machine.record(ML1, HOUR, at=start + 40 * 86400)
    asked = "report", "--since", month, "--until", month
    summed = json.loads(machine.gpulock(*asked, "--json", env={"TZ": "JST-9"}).stdout)
    assert (summed["since"], summed["gpu_hours"], summed["records_begin"]) == (start, 2, None)
    assert f"{month}-01 to {month}-" in (head := machine.gpulock(*asked, env={"TZ": "JST-9"}).stdout.splitlines()[0])
    assert "inclusive" in head
    refused = machine.gpulock("report", "--since", "03/04")
    assert refused.returncode == 2 and "--since: '03/04' is ambiguous" in refused.stderr


def test_a_recorder_sees_who_works_outside_the_lock(machine):
    machine.outsider("gpu=2 mem=30000 util=90", uid=ML1)
    machine.start("history", "--record")
    summed = wait_for(lambda: (found := json.loads(machine.gpulock("report", "--json").stdout))["users"] and found)
    (user,) = summed["users"]
    assert (user["user"], user["gpu_hours"]) == (user_name(ML1), 0)
    assert 0 < user["outside_gpu_hours"] == summed["gpus"][2]["sampled_hours"]
    assert [gpu["busy_share"] for gpu in summed["gpus"]] == [0, 0, 1, 0]
