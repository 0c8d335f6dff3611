"""Each key, and the mouse, in the running app."""

import threading
import time
from unittest import mock

import pytest
from textual.events import Paste

from gputop_lock.errors import GpulockError
from gputop_lock.model import Alert, Event
from gputop_lock.monitor.remote.host import Host
from gputop_lock.tui.commands import Reply
from gputop_lock.tui.remote_feed import RemoteFeed
from tests.dashboard.machines import ME, NOW, HandFeed, busy_machine, job, line_with
from tests.dashboard.piloting import click_on, fly, shown, until, until_shown


def in_the_app(test):
    """Runs an async test against a dashboard of the busy machine."""
    return lambda: fly(HandFeed(busy_machine()), test)


@pytest.mark.parametrize("key", ["q", "c", "ctrl+c"])
def test_closing(key):
    async def press(app, pilot):
        assert app.return_code is None
        await pilot.press(key)
        assert app.return_code == 0

    in_the_app(press)()


@in_the_app
async def test_r_asks_for_a_reading(app, pilot):
    await pilot.press("r")
    assert app.feed.refreshes == 1


@in_the_app
async def test_t_switches_the_lock_and_says_so_twice(app, pilot):
    await pilot.press("t")
    await until_shown(pilot, "Your commands run at once")
    assert not app.feed.latest.enabled and "lock off for you" in shown(app).splitlines()[0]
    await pilot.press("t")
    await until_shown(pilot, "Your commands wait their turn")
    assert app.feed.latest.enabled and "lock on" in shown(app).splitlines()[0]


@in_the_app
async def test_a_switch_that_fails_says_why(app, pilot):
    def refuse(enabled):
        raise GpulockError("[/state] is read-only")

    app.feed.set_enabled = refuse
    await pilot.press("t")
    await until_shown(pilot, "[/state] is read-only")
    assert "lock on" in shown(app).splitlines()[0]


@in_the_app
async def test_v_goes_round_the_charts(app, pilot):
    await pilot.resize_terminal(80, 20)
    titles = "Memory by job", "Utilisation", "Timeline"
    for title in (*titles, titles[0]):
        await until(pilot, lambda screen, title=title: [each for each in titles if each in screen] == [title])
        await pilot.press("v")


@in_the_app
async def test_m_shows_only_mine_and_back(app, pilot):
    await pilot.press("m")
    assert "c0de" in shown(app) and "p7aa" not in shown(app) and "big.py" not in shown(app)
    await pilot.press("m")
    assert "p7aa" in shown(app)


@in_the_app
async def test_help_opens_scrolls_and_closes(app, pilot):
    await pilot.resize_terminal(44, 12)
    await pilot.press("question_mark")
    assert "read the GPUs now" in shown(app) and "--share" not in shown(app)
    await pilot.press("end")
    assert "--share" in shown(app)
    await pilot.press("escape")
    assert "llama-sft" in shown(app)


@in_the_app
async def test_the_cursor_starts_on_the_first_job_moves_and_follows_its_job(app, pilot):
    assert "k0f0" in line_with(shown(app), "▸")
    await pilot.press("down", "j", "j", "k", "up", "up", "up", "j")
    assert "k1f0" in line_with(shown(app), "▸")
    app.feed.deliver(app.feed.latest._replace(running=app.feed.latest.running[1:]))
    await until_shown(pilot, "3 running")
    assert "k1f0" in line_with(shown(app), "▸")


@in_the_app
async def test_a_long_queue_scrolls(app, pilot):
    app.feed.deliver(app.feed.latest._replace(waiting=tuple(job(f"w{n}", 0, uid=1002) for n in range(1, 501))))
    await until_shown(pilot, "500 waiting")
    await pilot.press("end")
    assert "#500" in line_with(shown(app), "▸")
    await pilot.press("pageup")
    height = app.view.focused(app.panes).height
    assert f"#{500 - height}" in line_with(shown(app), "▸")
    await pilot.press("home", "pagedown", "escape")
    assert "k0f0" in line_with(shown(app), "▸")


@in_the_app
async def test_tab_goes_round_the_panes(app, pilot):
    visited = []
    for key in ("tab", "right", "tab", "tab", "shift+tab", "left", "right"):
        await pilot.press(key)
        visited.append(app.view.focus)
    assert visited == ["alerts", "log", "gpus", "charts", "gpus", "log", "gpus"]
    await pilot.press("down")
    assert line_with(shown(app), "▸").startswith("│▸1  H100")


@in_the_app
async def test_a_click_selects_a_row(app, pilot):
    await pilot.click(offset=(30, 4))
    assert line_with(shown(app), "▸").startswith("│▸2  H100")
    lines = shown(app).splitlines()
    await pilot.click(offset=(30, lines.index(line_with(shown(app), "p7aa"))))
    assert "p7aa" in line_with(shown(app), "▸")


@in_the_app
async def test_toasts_and_rows_keep_brackets(app, pilot):
    refusal = Event(NOW, "refused", ME, job="r", cmd="ls [/data] x", cause="held by jax[cuda] [/b]")
    app.feed.deliver(app.feed.latest._replace(events=(refusal,), alerts=(Alert("nan", 95, "[red]x[/] is NaN"),)))
    await until_shown(pilot, "Refused: ls [/data] x")
    await until_shown(pilot, "◆ Critical")
    assert "held by jax[cuda] [/b]" in shown(app) and "◆ [red]x[/] is NaN" in shown(app).splitlines()[0]


@in_the_app
async def test_a_short_screen_has_one_toast_at_a_time(app, pilot):
    await pilot.resize_terminal(80, 24)
    alerts = tuple(Alert("nan", 95, f"job {number} is NaN") for number in range(4))
    app.feed.deliver(app.feed.latest._replace(alerts=alerts[:1]))
    await until_shown(pilot, "◆ Critical")
    app.feed.deliver(app.feed.latest._replace(alerts=alerts))
    await until(pilot, lambda screen: "Critical · 2 more" in screen and screen.count("◆ Critical") == 1)


def test_a_screenshot_goes_to_the_current_folder_or_says_why_not(tmp_path, monkeypatch):
    async def save(app, pilot):
        (command,) = (each for each in app.get_system_commands(app.screen) if each.title == "Screenshot")
        command.callback()
        await until_shown(pilot, "Screenshot saved")
        (picture,) = folder.iterdir()
        assert "llama-sft" in picture.read_text()
        picture.unlink()
        folder.rmdir()
        command.callback()
        await until_shown(pilot, "not saved", "No such file")

    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    in_the_app(save)()


@in_the_app
async def test_enter_opens_the_first_job_and_esc_returns_to_the_cursor(app, pilot):
    await pilot.press("enter")
    screen = await until_shown(pilot, "Job k0f0", "Loss", "start", "⠒")
    assert "step 4,210" in line_with(screen, "start")
    assert "/opt/env/bin/python -u /home/ml/train.py" in screen and "Try more DataLoader workers" in screen
    await pilot.press("escape", "end", "enter")
    assert "#2 in the queue" in shown(app) and "behind #1" in shown(app)
    await pilot.press("escape")
    assert "c0de" in line_with(shown(app), "▸")


@in_the_app
async def test_enter_in_the_log_tells_how_a_job_ended(app, pilot):
    await pilot.press("tab", "tab", "down", "enter")
    assert "✗ failed" in line_with(shown(app), "State") and "out of memory" in line_with(shown(app), "Cause")


@in_the_app
async def test_the_filter_takes_every_letter_and_narrows_queue_and_log(app, pilot):
    await pilot.press("slash", *"qtc", "ctrl+u", *"ML2x", "backspace")
    screen = shown(app)
    assert app.return_code is None and app.feed.latest.enabled and "/ML2" in screen.splitlines()[-1]
    assert "k1f0" in screen and "k0f0" not in screen and "big.py" in screen and "prep.py" not in screen
    app.post_message(Paste(" [/b]\x1b"))
    await until_shown(pilot, "Queue · /ML2 [/b]", "Nothing matches")
    await pilot.press("enter", "r", "escape")
    assert app.feed.refreshes == 1 and "k0f0" in shown(app)


@in_the_app
async def test_processes_sort_by_key_and_by_click(app, pilot):
    def pids():
        return [key.split()[1] for key in app.view.focused(app.panes).keys]

    await pilot.press("p")
    assert pids() == ["100", "110", "120", "121"] and "memory↓" in shown(app)
    await pilot.press("S")
    assert pids() == ["120", "121", "110", "100"] and "memory↑" in shown(app)
    await pilot.press("s")
    assert "util↓" in shown(app)
    await click_on(pilot, "pid")
    await click_on(pilot, "pid")
    assert pids() == ["121", "120", "110", "100"]
    await pilot.press("slash", *"embed", "enter")
    assert pids() == ["120"]
    await pilot.press("p")
    assert "k0f0" in shown(app)


@in_the_app
async def test_x_asks_only_about_what_is_mine_and_only_y_agrees(app, pilot):
    cancelled = []
    app.feed.run = lambda words: cancelled.append(words) or Reply(0)
    await pilot.press("down", "x")
    await until_shown(pilot, "belongs to ml2")
    await pilot.press("p", "x")
    await until_shown(pilot, "another container")
    await pilot.press("p", "up", "x", "enter", "t", "down")
    assert "Cancel job k0f0?" in shown(app) and app.feed.latest.enabled
    await pilot.press("escape", "x")
    app.feed.deliver(app.feed.latest._replace(running=app.feed.latest.running[::-1]))
    assert not cancelled
    await click_on(pilot, "cancel it")
    await until_shown(pilot, "Cancelled")
    assert cancelled == [("cancel", "--", "k0f0")]


@in_the_app
async def test_a_double_click_opens_and_the_footer_can_be_clicked(app, pilot):
    await pilot.click(offset=(30, 3), times=2)
    await until_shown(pilot, "GPU 1 · H100 80GB HBM3", "Utilisation")
    await click_on(pilot, "esc back")
    await until_shown(pilot, "Session log")


@in_the_app
async def test_the_palette_runs_commands_and_a_theme_paints_the_screen(app, pilot):
    def paper():
        return next(iter(app.canvas.render_line(3))).style.bgcolor

    async def choose(words, listed):
        await until(pilot, lambda _: app.screen is not app.canvas.screen)
        await pilot.press(*words)
        await until(pilot, lambda screen: listed in screen and "Quit" not in screen and "dracula" not in screen)
        await pilot.press("enter")

    await pilot.press("ctrl+p")
    await choose("proces", "all that use a GPU")
    await until_shown(pilot, "memory↓")
    assert paper() is None
    await pilot.press("ctrl+p")
    await choose("theme", "Change the current theme")
    await until_shown(pilot, "Search for themes")
    await choose("latte", "catppuccin-latte")
    await until(pilot, lambda _: paper() is not None)
    assert app.theme == "catppuccin-latte" and min(paper().triplet) > 200


@in_the_app
async def test_keys_answer_while_a_plot_is_stuck_and_its_failure_is_told(app, pilot):
    go_on = threading.Event()

    def stuck(*_, **__):
        go_on.wait()
        raise ValueError("[no] plot")

    with mock.patch("gputop_lock.render.history_plot.history_plot", stuck):
        await pilot.press("h", "down")
        assert "History of GPU 1" in shown(app) and "Drawing…" in shown(app)
        go_on.set()
        await until_shown(pilot, "Reading failed", "[no] plot")


@in_the_app
async def test_a_snapshot_that_arrives_while_the_app_closes_is_harmless(app, pilot):
    await app.canvas.remove()
    app.feed.latest = app.feed.latest._replace(enabled=False)
    app.look(app.view)
    await pilot.press("m")
    assert app.is_running and not app.snapshot.enabled


def test_enter_opens_a_server_read_only_and_escape_returns():
    feed = RemoteFeed(["near", "far"], "gpulock", 1)  # never started, so no ssh runs
    feed.hosts = Host("near", "dead", "no route"), Host("far", "ok", "", busy_machine(), time.time())

    async def visit(app, pilot):
        await until_shown(pilot, "Servers", "no route")
        await pilot.press("down", "enter")
        await until_shown(pilot, "read-only", "Session log")
        await pilot.press("x")
        await until_shown(pilot, "Nothing was changed")
        await pilot.press("escape")
        await until_shown(pilot, "Servers", "no route")

    fly(feed, visit)
