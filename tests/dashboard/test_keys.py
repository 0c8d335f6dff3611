"""Each key, and the mouse, in the running app."""

import asyncio
from dataclasses import replace

import pytest

from gputop_lock.errors import GpulockError
from gputop_lock.model import Alert, Event
from gputop_lock.tui.app import Dashboard
from tests.dashboard.machines import ME, NOW, HandFeed, busy_machine, job, line_with


def in_the_app(test):
    """Runs an async test against a dashboard of the busy machine."""

    async def run():
        app = Dashboard(HandFeed(busy_machine()))
        async with app.run_test(size=(120, 36), notifications=True) as pilot:
            await test(app, pilot)

    return lambda: asyncio.run(run())


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until_shown(pilot, words):
    async with asyncio.timeout(30):
        while words not in shown(pilot.app):
            await pilot.pause()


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
    app.feed.deliver(replace(app.feed.latest, running=app.feed.latest.running[1:]))
    await until_shown(pilot, "3 running")
    assert "k1f0" in line_with(shown(app), "▸")


@in_the_app
async def test_a_long_queue_scrolls(app, pilot):
    app.feed.deliver(replace(app.feed.latest, waiting=tuple(job(f"w{n}", 0, uid=1002) for n in range(1, 501))))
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
    app.feed.deliver(replace(app.feed.latest, events=(refusal,), alerts=(Alert("nan", 95, "[red]x[/] is NaN"),)))
    await until_shown(pilot, "Refused: ls [/data] x")
    await until_shown(pilot, "◆ Critical")
    assert "held by jax[cuda] [/b]" in shown(app) and "◆ [red]x[/] is NaN" in shown(app).splitlines()[0]
