"""Stored jobs and batches on the screen, from made-up snapshots."""

import pytest

from gputop_lock.model import Obstacle, Progress
from gputop_lock.monitor.remote.host import Host
from gputop_lock.render.dashboard.pages.hosts import draw_hosts
from gputop_lock.render.dashboard.questions import about_actions, answered
from gputop_lock.render.dashboard.rows import row_text
from gputop_lock.render.dashboard.scene import Memo
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.targets import wish_for
from gputop_lock.render.dashboard.view import Page, View
from gputop_lock.tui.batch_counts import BatchCounts
from tests.dashboard.machines import ME, NOW, busy_machine, job, line_with, planned_machine, screen_of


def delayed(job_id, delay):
    return job(job_id, 0, 1, stored=True, delay=delay, obstacles=(delay,))


def long_queue():
    behind = (Obstacle("behind", place=1),)
    mine = [job(f"s{at}", 0, 1, stored=True, obstacles=behind) for at in range(32)]
    waiting = *mine, job("theirs", 0, 1, uid=1002, obstacles=behind)
    return busy_machine()._replace(waiting=waiting, more_waiting={"ml1": 4968})


@pytest.mark.parametrize("size", [(120, 36), (80, 24), (44, 40)])
@pytest.mark.parametrize(
    ("delay", "words"),
    [
        (Obstacle("on_hold"), "on hold"),
        (Obstacle("not_before", seconds=NOW + 3600), "not before"),
        (Obstacle("after", detail="k0f0"), "llama-sft"),
        (Obstacle("after_any", detail="zz9"), "zz9"),
        (Obstacle("no_gpu"), "waits for a core"),
        (Obstacle("trouble", detail="no driver"), "can't join the queue"),
        (Obstacle("paused"), "paused"),
    ],
)
def test_a_job_that_is_not_ready_says_why(size, delay, words):
    screen = screen_of(busy_machine()._replace(waiting=(delayed("later", delay),)), *size)
    assert words in screen[screen.index("later.py") :].partition("Autopilot")[0]


@pytest.mark.parametrize("size", [(160, 50), (120, 36), (80, 24), (44, 40)])
def test_thousands_of_stored_jobs_are_counted_and_hide_no_colleague(size):
    screen = screen_of(long_queue(), *size)
    assert "5,001 waiting" in screen.splitlines()[0] and "theirs" in screen and "4,968 more" in screen


def test_the_servers_count_them_too_and_say_when_beside_an_alert():
    hosts = [Host("far", "ok", "", long_queue()._replace(free_at=NOW + 240), NOW)]
    wide, narrow = (
        row_text(draw_hosts(hosts, View(page=Page("hosts")), NOW, "", width, 30).rows[3]) for width in (120, 44)
    )
    assert "5,001" in wide and "in ~4m" in wide and "in ~4m" in narrow and "▲" in narrow


def test_a_kept_frame_follows_a_hold_a_priority_and_the_count():
    before, memo = long_queue(), Memo()
    held = before.waiting[0]._replace(delay=Obstacle("on_hold"), priority=4)
    for snapshot in (before, before._replace(waiting=(held,)), before._replace(more_waiting={"ml1": 7})):
        assert draw(snapshot, View(), 160, 50, memo).rows == draw(snapshot, View(), 160, 50).rows


@pytest.mark.parametrize(("key", "priority"), [("f", 6), ("l", -3)])
def test_first_and_last_go_by_my_own_jobs_alone(key, priority):
    waiting = job("a", priority=5), job("b"), job("c", priority=-2), job("d", uid=1002, priority=90)
    snapshot = busy_machine()._replace(waiting=waiting)
    question = about_actions(Page("job", "b"), snapshot, None)
    assert answered(question, key, snapshot).words == ("update", f"--priority={priority}", "--", "b")


def test_a_colleagues_batch_shows_what_their_tickets_say_and_nothing_is_read():
    whole, page = planned_machine(), Page("batch", "1003 b1")
    progress = whole.running[-1].progress._replace(note="task 96 of 200: shard-96")
    snapshot = whole._replace(running=(*whole.running[:-1], whole.running[-1]._replace(progress=progress)))
    screen = screen_of(snapshot, page=page)
    assert "95 of 200" in screen and "4 workers on GPU 4,5" in screen and "task3" in line_with(screen, "shard-96")
    assert wish_for(View(page=page), [], snapshot) is None and "only they" in about_actions(page, snapshot, None)


def test_a_batch_keeps_its_count_while_it_waits_and_promises_no_end_by_one_grants_length():
    counts, whole = BatchCounts(), busy_machine()._replace(waiting=())
    counts.added_to(whole._replace(running=(job("one", 0, batch="b", progress=Progress(tasks_done=7, tasks_total=9)),)))
    waiter = job("two", 0, batch="b", obstacles=(Obstacle("behind", place=1),))
    assert "7/9" in line_with(screen_of(counts.added_to(whole._replace(waiting=(waiter,)))), "two.py")
    fresh = job("two", 0, batch="b", ends_at=NOW + 4, length_by="history")
    row = line_with(screen_of(counts.added_to(whole._replace(running=(fresh,)))), "7/9")
    assert "ends" not in row


def test_an_expected_end_that_has_passed_is_no_free_gpu():
    held = busy_machine(1)._replace(free_at=NOW - 3)
    assert "a GPU for you: soon" in screen_of(held) and "for you: now" in screen_of(held._replace(running=()))


def test_a_colleague_who_copies_my_batchs_id_is_no_part_of_it():
    tasks = Progress(tasks_done=1, tasks_total=9)
    running = job("mine", 0, batch="b", progress=tasks, pid=5), job("copy", 1, uid=1002, batch="b", pid=6)
    snapshot, page = busy_machine()._replace(running=running), Page("batch", f"{ME} b")
    assert wish_for(View(page=page), [], snapshot).workers == (5,)
    assert answered(about_actions(page, snapshot, None), "y", snapshot).words == ("cancel", "--", "mine")
