"""The stacked memory charts."""

import pytest

from gputop_lock.model import Driver, GpuSample
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.measures import MEMORY, UTILISATION
from gputop_lock.render.dashboard.plot import plot
from gputop_lock.render.dashboard.rows import row_text
from gputop_lock.render.dashboard.scene import Extras, Memo, Scene
from gputop_lock.render.dashboard.style import JOB_COLOURS, CellStyle
from gputop_lock.render.dashboard.view import CHARTS, View
from tests.dashboard.machines import (
    TOTAL,
    busy_machine,
    frame_of,
    gpu,
    job,
    line_with,
    machine,
    planned_machine,
    sample,
    screen_of,
)

EIGHTH = TOTAL // 8


def chart(history, width, height=1, running=(), past=None, measure=MEMORY, **view):
    history = [sample(601)._replace(gpus={}), *history]  # or the chart would cover less than its ten minutes
    snapshot = machine(gpus=(gpu(0),), history=tuple(history), running=running, driver=Driver("stale"))
    scene = Scene(snapshot, View(job_colours=colours.assign({}, snapshot), **view), Memo(), Extras(past))
    return plot(scene, measure, snapshot.gpus[0], width, height)


def colours_of(history, *jobs):
    places = colours.assign({}, machine(history=tuple(history)))
    return [JOB_COLOURS[places[each]] for each in jobs]


def test_a_column_shows_the_fullest_sample_of_its_slice():
    drawn = chart([sample(age, a=7 * EIGHTH if age == 290 else EIGHTH) for age in range(600, 0, -2)], 10)
    assert row_text(drawn.rows[0]) == "▁▁▁▁▇▁▁▁▁ "
    assert max(drawn.amounts) == 7 * EIGHTH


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
    a, z = colours_of(history, "a", "z")
    assert drawn.jobs == ["z", "a"]
    assert ("▃", CellStyle(z, behind=a)) in drawn.rows[0]


def test_a_nearly_full_cell_still_shows_both_jobs():
    history = [sample(50, a=4 * EIGHTH, z=3 * EIGHTH)]
    assert ("▄", CellStyle(*colours_of(history, "a", "z"))) in chart(history, 10).rows[0]


def test_the_cap_is_dashed_where_jobs_may_share():
    def dashed(holder):
        return ["╌" in row_text(row) for row in chart([], 10, 10, (holder,)).rows]

    assert dashed(job("a", 0, shared=True, cap_percent=55)).index(True) == 4
    assert not any(dashed(job("a", 0)))


def test_captions_legend_and_axis():
    screen = screen_of(busy_machine(), 120, 50)
    assert "GPU 2  43.0G · peak 43.0G" in screen and "75%▕╌╌" in screen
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
        legend = line_with(screen_of(machine(gpus=(card,), running=running, history=tuple(history)), *size), " +")
        assert "ended" in legend and legend.count("tasks.jsonl") == 1


def test_a_crowded_legend_gives_up_its_swatches_for_more_names_unless_there_is_no_colour():
    running = tuple(job(f"j{at}", 0, name=f"run-{at}") for at in range(6))
    snapshot = machine(gpus=(gpu(0, *((each.id, 4096) for each in running)),), running=running)
    assert "run-0 run-1 run-2 run-3 run-4 run-5" in screen_of(snapshot, 40, 40)
    assert line_with(screen_of(snapshot, 40, 40, colour=False), " +").count("run-") == 4


def test_the_smallest_charts_have_their_names_beside_them_and_keep_every_row():
    lines = screen_of(planned_machine(), 80, 24).split("Memory by job")[1].splitlines()
    assert lines[1].startswith(" 0▕▄▄▄▄▄▄  1▕") and lines[2].startswith("  ▕██████")


def test_a_job_that_has_ended_stays_in_the_legend():
    assert "■ prep" in screen_of(machine(gpus=(gpu(0),))._replace(history=(sample(200, prep=EIGHTH),)))


def test_the_legend_of_a_side_pane_names_the_only_running_job():
    history = tuple(sample(age, **{f"ended-job-{age // 100}": 7 * EIGHTH}) for age in range(599, 0, -2))
    snapshot = machine(gpus=(gpu(0, ("new", 900)),), running=(job("new", 0, name="newcomer"),), history=history)
    assert "newcomer" in line_with(screen_of(snapshot, 44, 40), " +")


def test_the_legend_tells_two_peoples_scripts_apart():
    running = job("a", 0, cmd="python train.py"), job("b", 1, uid=1002, cmd="python train.py"), job("c", 2, name="sft")
    gpus = tuple(gpu(at, (each.id, 4096)) for at, each in enumerate(running))
    legend = line_with(screen_of(machine(gpus=gpus, running=running)), "■")
    assert all(f"■ {name} " in legend for name in ("you train.py", "ml2 train.py", "sft"))


def test_a_stall_is_a_dip_in_utilisation():
    def working(age):
        return sample(age, a=TOTAL)._replace(gpus={"0": GpuSample(TOTAL, TOTAL, {}, 0 if 270 < age <= 300 else 100)})

    assert row_text(chart(map(working, range(600, 0, -2)), 10, measure=UTILISATION).rows[0]) == "████▄████ "
    assert "▁▁▁" in line_with(screen_of(planned_machine(), 160, 50), "75%").partition("75%")[2]


def test_charts_of_a_young_history_cover_only_that():
    history = tuple(sample(age, a=TOTAL) for age in range(58, 0, -2))
    screen = screen_of(machine(gpus=(gpu(0, ("a", TOTAL)),), history=history), 80, 24)
    assert "Memory by job · 1m" in screen and line_with(screen, "███").count("█") > 65


def test_small_charts_have_their_names_above_them():
    lines = screen_of(planned_machine(), 80, 24).splitlines()
    names, plots = lines[11], lines[12]
    assert [names[at] for at in range(1, 80, 10)] == [*"01234567"]
    assert [plots[at - 2 : at] for at in range(11, 80, 10)] == ["  "] * 7 and len(plots.split()) == 8


@pytest.mark.parametrize(
    ("size", "shown"),
    [
        ((80, 24), [["charts"], ["utilisation"], ["timeline"]]),
        ((120, 36), [["charts", "timeline"], ["charts", "utilisation"], ["utilisation", "timeline"]]),
        ((160, 50), [["charts", "timeline"], ["charts", "utilisation"], ["utilisation", "timeline"]]),
    ],
)
def test_a_large_screen_shows_two_charts_and_memory_takes_a_quarter_at_most(size, shown):
    for chosen, names in zip(CHARTS, shown, strict=True):
        panes = [pane for pane in frame_of(planned_machine(), *size, chart=chosen).panes if pane.name in CHARTS]
        assert [pane.name for pane in panes] == names and all(pane.lines <= pane.height for pane in panes)
        assert panes[0].name != "charts" or panes[0].height <= size[1] / 4
