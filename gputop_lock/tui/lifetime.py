"""Ends the dashboard cleanly when it is signalled or its terminal goes away."""

import asyncio
import os
import select
import signal
import sys
import threading
from collections.abc import Callable

from textual.app import App

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def run(app: App[None], clean_up: Callable[[], object]) -> int:
    """The exit status. `clean_up` is called here only if the terminal vanishes, and then on another thread."""
    threading.Thread(target=_leave_on_hang_up, args=(clean_up,), name="hang-up", daemon=True).start()
    asyncio.run(_run(app))
    return app.return_code or 0


async def _run(app: App[None]) -> None:
    for number in ENDING_SIGNALS:
        # Left to its default, a signal would leave the terminal on the alternate screen with the mouse captured.
        asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
    await app.run_async()


def _leave_on_hang_up(clean_up: Callable[[], object]) -> None:
    """Textual spins on a dead terminal, and its orderly exit can block on writing to one."""
    poll = select.poll()
    poll.register(sys.__stdin__ or 0, 0)  # with no event asked for, only a hang-up or an error wakes it
    poll.poll()
    try:
        clean_up()
    finally:
        os._exit(128 + signal.SIGHUP)
