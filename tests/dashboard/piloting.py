"""Runs the app without a terminal, and reads its screen."""

import asyncio

from gputop_lock.tui.app import Dashboard
from tests.support import PATIENCE


def fly(feed, test, size=(120, 36)):
    async def run():
        app = Dashboard(feed)
        async with app.run_test(size=size, notifications=True) as pilot:
            await test(app, pilot)

    asyncio.run(run())


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, condition):
    deadline = asyncio.get_running_loop().time() + PATIENCE
    while not condition(screen := shown(pilot.app)):
        assert asyncio.get_running_loop().time() < deadline, screen
        await pilot.pause(0.03)
    return screen


async def until_shown(pilot, *texts):
    return await until(pilot, lambda screen: all(text in screen for text in texts))


async def click_on(pilot, words, times=1):
    y, line = next(each for each in enumerate(shown(pilot.app).splitlines()) if words in each[1])
    await pilot.click(offset=(line.index(words), y), times=times)
