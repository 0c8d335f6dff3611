"""What the queue, the timeline and the details say about the future."""

import re
import time

import pytest

from gputop_lock.model import Alert, Booking, Event, Obstacle, Progress
from gputop_lock.records.archive import Past
from gputop_lock.render.dashboard.clock import clock, moment
from gputop_lock.render.dashboard.scene import Extras
from gputop_lock.render.dashboard.view import Page
from gputop_lock.render.hosts import free_gpus
from gputop_lock.render.when import length_of, short_start, start_words
from tests.dashboard.machines import NOW, gpu, job, line_with, machine, planned_machine, sample, screen_of


def at(seconds):
    return time.strftime("%H:%M", time.localtime(NOW + seconds))


def queue_of(snapshot, *size, **view):
    return screen_of(snapshot, *size, **view).partition(" Queue ")[2].partition(" Autopilot ")[0]


def timeline_of(snapshot, width=160, **view):
    """Each GPU's line, as what lies before now and after."""
    lines = screen_of(snapshot, width, 50, chart="timeline", colour=False, **view).splitlines()
    return [tuple(line.strip("│ ").split("┃")) for line in lines if "┃" in line]


def test_moments_are_as_short_as_can_be_told_apart():
    assert [moment(NOW + left, NOW, "~") for left in (-5, 30, 240, 4200)] == [
        "soon",
        "in <1m",
        "in ~4m",
        f"~{at(4200)}",
    ]
    assert re.fullmatch(rf"[A-Z]\w\w {at(86400)}", clock(NOW + 86400, NOW))
    assert re.fullmatch(r"Jan 2\d", clock(NOW + 9 * 86400, NOW))


@pytest.mark.parametrize("size", [(44, 40), (44, 26), (80, 30), (120, 36), (160, 50)])
def test_each_row_says_how_far_and_when(size):
    queue = queue_of(planned_machine(), *size)
    assert f"ends ~{at(4200)}" in line_with(queue, "llama-sft") and "62%" in queue and "95/200" in queue
    assert f"starts ~{at(4200)}" in line_with(queue, "vit-huge")
    assert f"limit {at(9000)}" in line_with(queue, "notebook") and "ends" not in line_with(queue, "notebook")
    assert f"a GPU for you: ~{at(1800)}" in queue


def test_a_start_that_rests_on_a_limit_is_no_estimate():
    waiter = job("w", 0, starts_at=NOW + 3600, starts_on=("GPU-0",), starts_by="limit")
    assert f"starts by {at(3600)}" in queue_of(machine(gpus=(gpu(0),), waiting=(waiter,)))


def test_a_side_pane_has_the_step_and_the_limit():
    assert f"step 3991 loss 0.731 limit {at(11000)}" in queue_of(planned_machine(), 44, 40)


def test_second_lines_cost_no_job_its_place():
    snapshot = planned_machine()._replace(alerts=(Alert("idle", 60, "is idle " * 20, "advice " * 20),))
    assert not any("not shown" in screen_of(snapshot, 44, height) for height in range(35, 45))


def test_a_job_that_will_not_finish_in_time_shows_its_limit():
    late = job("late", 0, age=0, time_limit=3600, progress=Progress(fraction=0.1, ends_at=NOW + 7200))
    snapshot = machine(gpus=(gpu(0),), running=(late,))
    assert f"limit {at(3600)}" in queue_of(snapshot) and "ends" not in queue_of(snapshot)
    assert "┤" in timeline_of(snapshot)[0][1] and "▒" not in timeline_of(snapshot)[0][1]
    assert "after its limit" in screen_of(snapshot, page=Page("job", "late"))


@pytest.mark.parametrize("size", [(80, 24), (120, 36)])
def test_the_first_screen_has_the_hosts_load_and_each_jobs_share(size):
    screen = screen_of(planned_machine(), *size)
    assert re.search(rf"cpu 41%  load 12.3  ram 212/503G  swap 0.*{at(0)}", screen.splitlines()[0])
    assert re.search(r"412% +(14|13.7)G", line_with(screen, "1h56m"))


def test_a_batch_is_one_row_except_under_a_filter():
    whole = planned_machine()
    snapshot = whole._replace(waiting=(*whole.waiting, job("task9", 4, uid=1003, name="embed", batch="b1")))
    queue = queue_of(snapshot, 160, 50)
    row = " ".join(line_with(queue, "embed ×4").split())
    assert "4,5 78.1G 400% 12.0G" in row and "95/200" in row and "1 failed · 1 waiting" in row
    assert "task1" not in queue and "#4" not in queue
    assert len(set(re.findall(r"task\d", queue_of(snapshot, 160, 50, filter="embed")))) == 5


HELD = tuple(Obstacle("held", (str(at),), (f"user{at}",)) for at in range(4))


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"obstacles": HELD[:1]}, "GPU 0 held by user0"),
        ({"obstacles": HELD[:2]}, "held by user0, user1"),
        ({"obstacles": HELD}, "its GPUs are held"),
        ({"obstacles": (Obstacle("short", number=2), *HELD)}, "needs 2 more GPUs"),
        ({"obstacles": HELD, "starts_at": NOW + 4200, "starts_on": ("GPU-0",)}, "after llama-sft"),
        ({"obstacles": HELD, "starts_at": NOW + 10800, "starts_on": ("GPU-0", "GPU-6")}, "after a booking"),
        ({"obstacles": (*HELD, Obstacle("outside", ("5",))), "blocked": True}, "▲ blocked: in use outside the lock"),
        ({"obstacles": (Obstacle("all_lost"), *HELD)}, "the GPUs are lost"),
        ({"reason": "GPU 0,1 held by ml2; " * 5}, "GPU 0,1 held by ml2"),
    ],
)
def test_a_wait_reason_is_short(fields, shown):
    snapshot = planned_machine()._replace(waiting=(job("w", 0, **fields),))
    assert line_with(queue_of(snapshot), "#1").strip("│ ").endswith(f" {shown}")


def test_a_free_card_shows_its_booking_at_80_columns():
    soon = Booking("b", 1002, "ml2", at=NOW + 4200, time_limit=3600, gpus=("GPU-0",))
    snapshot = machine(gpus=(gpu(0), gpu(1)), bookings=(soon,))
    assert f"booked {at(4200)}" in line_with(screen_of(snapshot, 80, 24), "○")


def test_past_expected_limited_unknown_and_booked_differ_without_colour():
    lines = timeline_of(planned_machine())
    assert "llama-sft ▆" in lines[0][0] and re.match(r"▒+░ #1 vit-huge ░+$", lines[0][1])
    assert re.match(r"╌ limit ╌+┤$", lines[2][1])
    assert "prep.py" in lines[3][0] and set(lines[3][1]) == {" ", "?"}
    assert "filler" in lines[6][0] and re.match(r" +▞ ml3 booked ▞+$", lines[6][1])
    assert "drained: fan broken" in lines[7][1]


def test_the_timeline_is_to_scale_and_its_axis_agrees():
    screen = screen_of(planned_machine(), 160, 50)
    axis, line = line_with(screen, "Timeline"), line_with(screen, "ml3 booked ▞")
    now, booked, until = line.index("┃"), line.index("▞"), line.rindex("▞")
    assert axis.index("now") + 1 == now
    assert (booked - now) / (until - now) == pytest.approx(7200 / 10800, abs=0.02)
    assert axis.index(at(7200)) + 2 == pytest.approx(booked, abs=1)


def test_what_lies_beyond_the_edge_is_named_there():
    far = Booking("b", 1002, "ml2", at=NOW + 3 * 86400, time_limit=3600, gpus=("GPU-6",))
    snapshot = planned_machine()._replace(bookings=(far,))
    assert timeline_of(snapshot)[6][1].strip() == f"ml2 booked {clock(far.at, NOW)} →"
    assert "▞" in timeline_of(snapshot, span=7 * 86400)[6][1]


def test_the_past_that_no_log_has_comes_from_the_samples():
    past = Past(86400, 180, tuple(sample(age, old=4096) for age in range(5 * 3600, 3600, -180)))
    behind = timeline_of(machine(gpus=(gpu(0),)), span=86400, extras=Extras(past))[0][0]
    assert re.search(r" ▆ old ▆{5,} +$", behind)


def test_a_rough_guess_is_not_drawn_as_a_length():
    waiter = job("w", 0, starts_at=NOW + 600, starts_on=("GPU-0",), length=600, length_by="user")
    ahead = timeline_of(machine(gpus=(gpu(0),), waiting=(waiter,)))[0][1]
    assert ahead.count("░") == 1 and "#1" in ahead


def test_a_drained_card_is_not_free_and_says_why_at_any_width():
    for size in ((44, 40), (80, 24), (160, 50)):
        screen = screen_of(planned_machine(), *size)
        assert "⊘ drained" in screen and "GPU 7 is drained: fan broken" in screen
    assert "⊘ draining ● you" in screen_of(machine(gpus=(gpu(0, drain=""),), running=(job("a", 0),)))
    assert [each.index for each in free_gpus(planned_machine())] == [6]


def test_a_waiters_details_say_what_decides_its_place():
    screen = screen_of(planned_machine(), page=Page("job", "huge"))
    assert f"about {at(4200)}, in 1h10m · on GPU 0,1,4,5" in line_with(screen, "Starts")
    assert "about 1h · by this command's past runs" in screen and "2.0 GPU-hours of recent use" in screen
    assert "at most 30m · by its limit" in screen_of(planned_machine(), page=Page("job", "score"))
    assert "not known" in line_with(screen_of(planned_machine(), page=Page("job", "pinned")), "Starts")


def test_an_ended_job_has_its_folder_last_step_and_clock_times():
    ended = Event(NOW - 60, "ran", job="a", seconds=600, waited=120, cwd="/home/ml1/sft", step=4000, loss=0.7312)
    screen = screen_of(machine(events=(ended,)), page=Page("job", "a"))
    assert "/home/ml1/sft" in screen and "step 4,000 · loss 0.731" in screen
    assert re.search(rf"queued .*{at(-780)}:00 · started .*{at(-660)}:00 · ended .*{at(-60)}:00", screen)


def test_the_log_says_that_a_job_gave_way():
    assert "← you filler · gave way, queued again" in screen_of(planned_machine())


@pytest.mark.parametrize("basis", ["limit", "partial"])
@pytest.mark.parametrize(("left", "shown"), [(1200, 1200), (1200.5, 1260), (1201, 1260), (1259, 1260)])
def test_a_latest_start_is_rounded_up_alike_on_the_dashboard_and_in_text(basis, left, shown):
    waiter = job("next", 0, starts_at=NOW + left, starts_by=basis)
    assert f"starts by {at(shown)}" in queue_of(machine(gpus=(gpu(0),), waiting=(waiter,)))
    assert short_start(waiter, NOW) == f"by {at(shown)}"
    assert start_words(waiter.starts_at, basis, NOW).partition(",")[0] == f"by {at(shown)}"


@pytest.mark.parametrize(("left", "shown"), [(9.2, "10s"), (59.2, "1m"), (61, "2m"), (120, "2m"), (599, "10m")])
def test_a_longest_wait_or_length_is_rounded_up(left, shown):
    waiter = job("next", 0, starts_at=NOW + left, starts_by="partial", length=left, length_by="limit")
    assert short_start(waiter, NOW) == start_words(NOW + left, "partial", NOW) == f"within {shown}"
    assert length_of(waiter) == f"≤{shown}"


@pytest.mark.parametrize(("note", "end"), [("", "step 46"), ("246 steps in 3 epochs", "last")])
def test_the_loss_curve_does_not_end_at_a_step_that_counts_only_an_epoch(note, end):
    progress = Progress(step=46, loss=1.0, curve=(3.0, 2.0, 1.0), note=note)
    snapshot = machine(gpus=(gpu(0),), running=(job("vit", 0, progress=progress),))
    assert re.search(f"half-way +{end}", screen_of(snapshot, page=Page("job", "vit")))


@pytest.mark.parametrize("holders", [1, 2])
def test_a_far_booking_does_not_squeeze_the_jobs_out_of_the_timeline(holders):
    far = Booking("b", 1002, "ml2", at=NOW + 30 * 3600, time_limit=3600, gpus=("GPU-0", "GPU-1"))
    running = tuple(job(f"j{index}", index, time_limit=1800) for index in range(holders))
    snapshot = machine(gpus=(gpu(0), gpu(1)), running=running, bookings=(far,))
    ahead = timeline_of(snapshot)[0][1]
    assert ahead.count("╌") > 30 and ahead.endswith(f"ml2 booked {clock(far.at, NOW)} →")
    assert "▞" in timeline_of(snapshot._replace(running=()))[0][1]
