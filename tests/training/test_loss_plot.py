import math

import pytest

from gputop_lock.render.value_plots import loss_plot


@pytest.mark.parametrize("curve", [[3, 2, 1], [1, 1], [-1, 0, 1], [1e308, -1e308], [5e-324, 1.7e308], [2, math.nan, 1]])
@pytest.mark.parametrize(("width", "height"), [(20, 6), (80, 14), (300, 70)])
def test_the_plot_has_the_size_asked_for(curve, width, height):
    assert [len(line) for line in loss_plot(curve, width, height, colour=False).split("\n")] == [width] * height


def test_the_axis_names_the_extremes_and_the_line_runs_between_them():
    _, _, top, *_, bottom, _, along = loss_plot([4, 3, 2], 40, 9, colour=False).split("\n")
    assert top.startswith("  4┤") and top[4:10].strip() and not top[-8:-1].strip()
    assert bottom.startswith("  2┤") and bottom[-8:-1].strip() and not bottom[4:10].strip()
    assert along.split() == ["start", "last"]
    assert loss_plot([4, 3], 60, 9, False, 1200).split()[-4:] == ["start", "half-way", "step", "1,200"]


def test_labels_have_only_the_digits_that_tell_them_apart():
    for curve, top, bottom in (([2.31847, 0.65271], "2.32", "0.653"), ([1.00004, 1], "1.00004", "1")):
        labels = [line.split("┤")[0].strip() for line in loss_plot(curve, 40, 9, False).split("\n")[2:7]]
        assert (labels[0], labels[-1], len(set(labels))) == (top, bottom, 5)


def test_a_wide_range_gets_a_log_scale():
    plot = loss_plot([1, 1e-4, 1e-8], 40, 9, colour=False)
    assert "log scale" in plot
    assert [line.split("┤")[0].strip() for line in plot.split("\n")[2:7]] == ["1", "0.01", "0.0001", "1e-06", "1e-08"]


def test_colour_is_a_choice():
    assert "\x1b[" in loss_plot([2, 1], 40, 9, colour=True)
    assert "\x1b" not in loss_plot([2, 1], 40, 9, colour=False)


@pytest.mark.parametrize(("curve", "width", "height"), [([], 80, 14), ([1], 80, 14), ([2, 1], 5, 14), ([2, 1], 80, 2)])
def test_too_little_to_draw(curve, width, height):
    assert loss_plot(curve, width, height, colour=False) == ""
