"""Shows the first readings while Textual, which takes longer to load than all else together, is still loading."""

import os
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console

from gputop_lock.model import Snapshot
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.view import View
from gputop_lock.tui.feed import Feed
from gputop_lock.tui.styles import Styles

ALTERNATE_SCREEN = "\x1b[?1049h"
_PATIENCE_SECONDS = 0.15  # a driver that is slower than this is better waited for while Textual loads

on_screen = threading.Event()  # set from the opening frame until Textual takes the screen over
shells_modes: list[list[Any]] = []  # the terminal's modes from before the opening frame, until Textual takes them


@contextmanager
def opening_frame(feed: Feed, interval: float) -> Iterator[Snapshot | None]:
    """Gives what it has drawn. Keys that are pressed meanwhile are not echoed, and wait for the app."""
    arrived = threading.Event()
    feed.listen(lambda _: arrived.set())
    if feed.latest is None and not feed.hosts:
        arrived.wait(_PATIENCE_SECONDS)
    if (snapshot := feed.latest) is None:
        yield None
        return
    view = View(interval=interval, colour="NO_COLOR" not in os.environ, job_colours=colours.assign({}, snapshot))
    rows = draw(snapshot, view, *os.get_terminal_size(2)).rows
    pieces = ((y, -1 if at else 0, *span) for y, row in enumerate(rows) for at, span in enumerate(row))
    picture = Styles(view.colour, Console(stderr=True).color_system).written(pieces)
    before = termios.tcgetattr(0)
    try:
        shells_modes.append(before)
        tty.setcbreak(0, termios.TCSANOW)
        modes = termios.tcgetattr(0)
        modes[tty.CC][termios.VSUSP] = b"\0"  # Ctrl-Z waits for the app too, which can give the screen back
        termios.tcsetattr(0, termios.TCSANOW, modes)
        on_screen.set()
        print(f"{ALTERNATE_SCREEN}\x1b[?25l{picture}", end="", file=sys.stderr, flush=True)
        yield snapshot
    finally:
        with suppress(OSError, termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSANOW, before)
            if on_screen.is_set():
                os.write(2, b"\x1b[?1049l\x1b[?25h")
