import re
import time

import pytest

from gputop_lock.model import Gpu, GpuSample, Sample
from gputop_lock.records.archive import Archive, Past
from gputop_lock.render.history_plot import history_plot, peaks_across, time_marks
from tests.history.week import DAY, busy
from tests.support import wait_for

NOW = 1_800_000_000
GPU = Gpu(0, "GPU-a", total_mib=81920, power_limit_w=700)
ANSI = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move_to
    monkeypatch.undo()
    time.tzset()


def hour(used=lambda ago: 40960, util=50):
    sizes = ((ago, used(ago)) for ago in range(3600, 0, -15))
    gpus = ((ago, {"0": GpuSample(mib, 81920, {}, util, 60, 350)}) for ago, mib in sizes if mib is not None)
    return Past(3600, 15, tuple(Sample(NOW - ago, each, {}, {}) for ago, each in gpus))


def memory_rows(past):
    lines = history_plot(past, GPU, NOW, 67, 48, False).splitlines()
    return [line[6:-1] for line in lines[2:10]]


@pytest.mark.parametrize("size", [(1, 1), (24, 6), (18, 16), (30, 20), (44, 30), (80, 22), (161, 9), (200, 50)])
@pytest.mark.parametrize("past", [hour(), Past(7 * DAY, 1800, ())], ids=["full", "empty"])
def test_it_fills_any_size_exactly_and_paints_no_background(size, past):
    plain, coloured = (history_plot(past, GPU, NOW, *size, colour) for colour in (False, True))
    assert [len(line) for line in plain.split("\n")] == [size[0]] * size[1]
    assert ANSI.sub("", coloured) == plain and "48;" not in coloured


def test_all_four_readings_are_shown_with_their_peaks_and_a_clock(zone):
    zone("UTC")
    shown = history_plot(hour(util=None), GPU, NOW, 100, 24, False)
    for part in ("peak 40.0G", "Utilisation  no readings", "peak 350W", "peak 60°C", "80G", "700W", "07:30"):
        assert part in shown


def test_heights_are_to_scale_and_a_short_peak_survives():
    rows = memory_rows(hour(lambda ago: 81920 if ago == 1800 else 40960))
    assert rows == [" " * 30 + "█" + " " * 29] * 4 + ["█" * 60] * 4


def test_a_gap_is_blank_and_an_idle_gpu_is_not():
    assert memory_rows(hour(lambda ago: None if 1200 < ago <= 2400 else 0))[-1] == "▁" * 20 + " " * 20 + "▁" * 20


def test_columns_finer_than_the_samples_leave_no_gaps():
    assert None not in peaks_across([(at * 2.4, 1) for at in range(25)], 0, 60, 2, 200)


def test_marks_fall_on_round_local_times_across_a_change_of_clock(zone):
    zone("AAA-5:45")
    assert [label for _, label in time_marks(NOW - DAY, NOW, 40)] == ["18:00", "Jan 15", "06:00", "12:00"]
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    spring = time.mktime((2027, 3, 31, 12, 0, 0, 0, 0, -1))
    assert [label for _, label in time_marks(spring - 7 * DAY, spring, 70)] == [f"Mar {day}" for day in range(25, 32)]


def test_the_command_prints_plain_plots_into_a_pipe_even_without_a_driver(machine):
    assert "Nothing was recorded in the last 1h" in machine.gpulock("history").stdout
    Archive(machine.folders).add(busy(time.time() - 2 * DAY, 4))
    shown = machine.gpulock("history", "--since", "7d", "--devices", "2, GPU-a0000000").stdout
    assert re.findall(r"^GPU (\d)", shown, re.MULTILINE) == ["2", "0"]
    assert shown.count("Temperature  peak") == 2 and "\x1b" not in shown

    del machine.env["NVML_SIM"]
    machine.folders.my_records().remove("inventory.json")
    assert machine.gpulock("history", "--since", "7d").stdout.count("Memory  peak") == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--since 1y", "not a duration"), ("--since 40d", "31d"), ("--gpu 9", "only 0, 1"), ("--record --gpu 0", "every")],
)
def test_bad_arguments_name_their_cause(machine, arguments, cause):
    done = machine.gpulock("history", *arguments.split())
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("sampler", [("history", "--record"), ("run", "--", "sleep", "600")], ids=["record", "job"])
def test_samples_reach_the_long_history(one_gpu, sampler):
    one_gpu.driver.gpus("temp=77")
    one_gpu.start(*sampler)
    wait_for(lambda: "peak 77°C" in one_gpu.gpulock("history", "--since", "7d").stdout, "a sample")
