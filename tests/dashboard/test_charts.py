"""The stacked memory charts."""

from gputop_lock.model import Driver, JobLabel
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.plot import plot
from gputop_lock.render.dashboard.rows import row_text
from gputop_lock.render.dashboard.scene import Extras, Memo, Scene
from gputop_lock.render.dashboard.style import JOB_COLOURS, CellStyle
from gputop_lock.render.dashboard.view import View
from tests.dashboard.machines import TOTAL, busy_machine, gpu, job, line_with, machine, sample, screen_of

EIGHTH = TOTAL // 8


def chart(history, width, height=1, running=(), past=None, **view):
    snapshot = machine(gpus=(gpu(0),), history=tuple(history), running=running, driver=Driver("stale"))
    scene = Scene(snapshot, View(job_colours=colours.assign({}, snapshot), **view), Memo(), Extras(past))
    return plot(scene, snapshot.gpus[0], width, height)


def test_a_column_shows_the_fullest_sample_of_its_slice():
    drawn = chart([sample(age, a=7 * EIGHTH if age == 290 else EIGHTH) for age in range(600, 0, -2)], 10)
    assert row_text(drawn.rows[0]) == "▁▁▁▁▇▁▁▁▁ "
    assert drawn.peak_mib == 7 * EIGHTH


def test_time_without_samples_stays_blank():
    history = [sample(age, a=4 * EIGHTH) for age in range(600, -1, -2) if not 120 < age <= 360]
    assert row_text(chart(history, 10).rows[0]) == "▄▄▄    ▄▄▄"


def test_columns_narrower_than_the_sampling_step_leave_no_gaps():
    assert row_text(chart([sample(age, a=TOTAL) for age in range(600, -1, -4)], 300).rows[0]).strip() == "█" * 299
    slow = [sample(age, a=TOTAL) for age in range(600, -1, -30)]
    assert " " not in row_text(chart(slow, 100, interval=30).rows[0]).strip()


def test_jobs_stack_in_order_of_first_appearance_and_share_a_cell():
    history = [sample(100, z=3 * EIGHTH), sample(50, a=5 * EIGHTH, z=3 * EIGHTH)]
    drawn = chart(history, 10)
    a, z = JOB_COLOURS[:2]
    assert drawn.jobs == ["z", "a"]
    assert ("▃", CellStyle(z, behind=a)) in drawn.rows[0]


def test_a_nearly_full_cell_still_shows_both_jobs():
    drawn = chart([sample(50, a=4 * EIGHTH, z=3 * EIGHTH)], 10)
    assert ("▄", CellStyle(*JOB_COLOURS[:2])) in drawn.rows[0]


def test_the_cap_is_dashed_where_jobs_may_share():
    def dashed(holder):
        return ["╌" in row_text(row) for row in chart([], 10, 10, (holder,)).rows]

    assert dashed(job("a", 0, shared=True, cap_percent=55)).index(True) == 4
    assert not any(dashed(job("a", 0)))


def test_captions_legend_and_axis():
    screen = screen_of(busy_machine())
    assert "GPU 2  now 43.0 · peak 43.0G" in screen and "75%▕╌╌" in screen
    assert "■ llama-sft 62.4G  ■ train.py 56.4G" in screen
    assert "-5m" in line_with(screen, "-10m")


def test_the_span_can_be_longer():
    assert "-1h" in screen_of(busy_machine(), span=3600)
    past = Past(3600, 180, tuple(sample(age, a=TOTAL) for age in range(1800, -1, -180) if age != 900))
    assert row_text(chart([], 60, past=past, span=3600).rows[0]) == " " * 29 + "█" * 13 + " " * 5 + "█" * 13


def test_the_legend_names_the_largest_areas_and_each_name_once():
    history = [sample(age, ended=7 * EIGHTH) for age in range(600, 40, -2)]
    running = tuple(job(f"j{at}", 0, name="tasks.jsonl" if at < 2 else f"a-small-job-{at}") for at in range(9))
    card = gpu(0, *((each.id, 4096 if each.name == "tasks.jsonl" else 512) for each in running))
    history += [sample(age, **{each.job: each.used_mib for each in card.processes}) for age in range(40, 0, -2)]
    for size in ((120, 36), (80, 24), (44, 40)):
        legend = line_with(screen_of(machine(gpus=(card,), running=running, history=tuple(history)), *size), "■")
        assert "■ ended" in legend and "■■ tasks.jsonl" in legend and legend.count("tasks") == 1 and "+" in legend


def test_past_runs_of_one_name_share_a_colour():
    runs = [sample(500 - 100 * at, **{f"j{at}": EIGHTH}) for at in range(4)]
    titles = ("sft", "eval", "sft", "eval")
    history = tuple(run._replace(jobs={f"j{at}": JobLabel(titles[at], "ml1")}) for at, run in enumerate(runs))
    places = colours.assign({}, machine(history=history, running=(job("now", 0, name="sft"),)))
    assert places["now"] == places["j0"] == places["j2"] != places["j1"] == places["j3"]


def test_a_job_that_has_ended_stays_in_the_legend():
    assert "■ prep" in screen_of(machine(gpus=(gpu(0),))._replace(history=(sample(200, prep=EIGHTH),)))


def test_the_legend_of_a_side_pane_names_the_only_running_job():
    history = tuple(sample(age, **{f"ended-job-{age // 100}": 7 * EIGHTH}) for age in range(599, 0, -2))
    snapshot = machine(gpus=(gpu(0, ("new", 900)),), running=(job("new", 0, name="newcomer"),), history=history)
    assert "newcomer" in line_with(screen_of(snapshot, 44, 40), "■")
