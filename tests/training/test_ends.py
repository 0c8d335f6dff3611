"""When a running job is expected to end, on a clock that the test turns."""

import json
import sys
from types import SimpleNamespace

import pytest

from gputop_lock.jobs import reports, tracker
from gputop_lock.model import Event
from gputop_lock.render.summary import summary
from tests.support import wait_for
from tests.training.test_progress import LOSS, bar, lightning, rich_lightning

START = 1_000_000.0


@pytest.fixture
def job(monkeypatch):
    """`after(seconds, text)` lets time pass, has the job print, and gives the end in seconds from its start."""
    job = SimpleNamespace(now=0.0)
    monkeypatch.setattr(tracker, "time", SimpleNamespace(time=lambda: START + job.now, monotonic=lambda: job.now))
    job.tracker = tracker.Tracker("", watched=True)

    def after(seconds, text=""):
        job.now += seconds
        if text:
            job.tracker.feed(text.encode(), 0)
        ends_at = job.tracker.progress().ends_at
        return ends_at and round(ends_at - START, 3)

    job.after = after
    return job


def steps(job, counts, total=100, seconds=1):
    return [job.after(seconds, f"step {count}/{total} loss 0.5\n") for count in counts][-1]


def test_the_start_up_and_the_warm_up_do_not_count(job):
    assert job.after(300, "step 0/100 loss 0.5\n") is None
    assert job.after(60, "step 1/100 loss 0.5\n") is not None
    assert steps(job, range(2, 11)) == 459


def test_a_resumed_run_counts_from_where_it_resumed(job):
    assert job.after(1, bar(0, 1000, after=LOSS)) is None
    assert job.after(1, bar(601, 1000, after=LOSS).replace("20:02<13:18", "00:01<00:01")) is None
    assert [job.after(1, bar(done, 1000, after=LOSS)) for done in range(602, 612)][-1] == 401


def test_validation_between_epochs_is_allowed_for(job):
    ends = []
    for epoch in range(1, 11):
        ends += [job.after(1, f"epoch {epoch}/10 step {step}/20 loss 0.5\n") for step in range(1, 21)]
        ends += [job.after(1) for _ in range(10)]
    assert all(abs(end - job.now) < 0.05 * job.now for end in ends[40:-10])


def test_an_end_outlasts_the_empty_bar_with_which_each_epoch_begins(job):
    ends = [job.after(1, rich_lightning(epoch, done)) for epoch in range(3) for done in range(0, 400, 4)]
    assert ends[10:] == [pytest.approx(1001)] * 290


def test_a_change_of_speed_is_followed(job):
    steps(job, range(1, 21))
    assert steps(job, range(21, 71), seconds=3) == 260


def test_an_end_stays_then_is_pushed_back_seldom_then_is_dropped_until_the_job_moves(job):
    assert steps(job, range(1, 21), total=1000) == 1000
    ends = [job.after(1) for _ in range(200)]
    assert ends[:3] == [1000] * 3
    assert ends[50] > 1050
    assert ends[-1] is None
    assert len(set(ends)) < 10
    assert steps(job, [21], total=1000) is not None


def test_a_job_that_goes_on_after_its_last_step_has_no_end(job):
    assert steps(job, range(1, 11), total=10) == 10
    assert job.after(30) is None
    assert job.tracker.progress().fraction == 1


def test_a_second_fold_shows_that_the_total_was_not_the_jobs(job):
    steps(job, range(1, 11), total=10)
    assert steps(job, range(1, 9), total=10) is None
    assert job.tracker.progress().fraction is None


def test_a_printed_time_serves_without_a_total(job):
    assert job.after(5, "eta: 0:10:00  iter: 19  total_loss: 8.1\n") == 605
    assert job.tracker.progress().fraction is None


def test_a_restart_forgets_the_last_task_and_reads_the_next_command(job):
    steps(job, range(1, 21))
    job.tracker.restart("task 2 of 3", "python train.py --max_steps 50")
    assert job.after(1, "step 25 loss 0.5\n") is None
    assert (job.tracker.progress().fraction, job.tracker.progress().note) == (0.5, "task 2 of 3")


def test_a_total_that_is_reported_once_outranks_the_output(job, monkeypatch):
    pipe = reports.ReportPipe()
    monkeypatch.setenv(reports.VARIABLE, pipe.address)
    reports.send_report(total=40)
    for step in range(1, 11):
        job.now += 1
        reports.send_report(step, 0.5)
        pipe.pass_on(job.tracker)
        end = job.after(0, f"step {step}/999\n")
    pipe.close()
    assert (job.tracker.progress().fraction, end) == (0.25, 40)


@pytest.mark.parametrize(
    ("text", "said"),
    [(lightning(4, 50), "200 steps in 4 epochs"), ("epoch 1 loss 2\nepoch 2 loss 1\n", "2 epochs")],
    ids=["bars", "lines"],
)
def test_a_summary_counts_every_epoch(job, text, said):
    job.after(1, text)
    event = Event(START, "finished", job="k3f", seconds=20)
    assert summary(event, job.tracker.progress(), [], False, None)[0].split(" · ")[1] == said


def test_a_grant_publishes_the_total_that_it_is_given(machine):
    script = "import gputop_lock, signal\nwith gputop_lock.acquire() as it: it.report(5, total=20); signal.pause()"
    machine.spawn(sys.executable, "-c", script)
    wait_for(lambda: [claim.job.progress.fraction for claim in machine.board().live_claims()] == [0.25])


def test_analyze_says_how_far_a_log_is(machine):
    (machine.work / "log").write_text(bar(10, 40, after=LOSS))
    found = json.loads(machine.gpulock("analyze", "--json", "log").stdout)
    assert (found["fraction"], found["seconds_left"]) == (0.25, 60)
    assert "25% done · 1m00s left" in machine.gpulock("analyze", "log").stdout
