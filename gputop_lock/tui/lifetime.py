"""Suspends or ends the dashboard cleanly when it is signalled or its terminal goes away."""

from __future__ import annotations

import os
import select
import signal
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from gputop_lock.base.threads import start_daemon

if TYPE_CHECKING:
    from textual.app import App

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def exit_on_signals() -> None:
    """Makes signals raise SystemExit until the app runs, so that the terminal leaves the alternate screen."""
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def import_asyncio_without_tls() -> None:
    """Imports asyncio without OpenSSL, which is never used and would be a tenth of the dashboard's memory."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]
        try:
            import asyncio  # noqa: F401
        finally:
            del sys.modules["ssl"]


def run(app: App[None], clean_up: Callable[[], object]) -> int:
    """Runs the app and gives its exit status. Only if the terminal vanishes is `clean_up` called, on another thread."""
    import asyncio  # not before the opening frame

    async def main() -> None:
        for number in ENDING_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
        await app.run_async()

    start_daemon("hang-up", lambda: _leave_on_hang_up(clean_up))
    asyncio.run(main())
    return app.return_code or 0


def stop_until_in_front(whom: int | None) -> None:
    """Sends SIGTSTP to `whom`, if anyone, and returns once this process has the terminal again.

    Call it with the terminal restored. Where no shell could resume the process, as in a tmux pane of its own, the
    kernel drops the signal; Textual's SIGSTOP would freeze it for good.
    """
    # With nothing left to restore, `kill %1` can act at once. The demo's jobs and ssh end by themselves.
    handlers = {each: signal.signal(each, signal.SIG_DFL) for each in (*ENDING_SIGNALS, signal.SIGTSTP, signal.SIGCONT)}
    try:
        if whom is not None:
            os.kill(whom, signal.SIGTSTP)
        with suppress(termios.error):
            termios.tcdrain(0)  # after `bg`, this stops the process again
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _leave_on_hang_up(clean_up: Callable[[], object]) -> None:
    """Ends the process when its terminal goes. Textual spins on a dead one, and its own exit can block on it."""
    poll = select.poll()
    poll.register(sys.__stdin__ or 0, 0)  # with no event asked for, only a hang-up or an error wakes it
    poll.poll()
    try:
        clean_up()
    finally:
        os._exit(128 + signal.SIGHUP)
