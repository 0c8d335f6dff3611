"""The half of the app that shows: takes what the feed has, keeps the View, and has the screen drawn."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

from textual import events
from textual.app import App, ComposeResult
from textual.color import Color
from textual.theme import Theme

from gputop_lock import __version__
from gputop_lock.base.text import clean
from gputop_lock.model import Snapshot
from gputop_lock.records.history import SPAN_SECONDS
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.changes import Toast, for_height, news
from gputop_lock.render.dashboard.rows import Row
from gputop_lock.render.dashboard.scene import Extras, Memo
from gputop_lock.render.dashboard.screen import Frame, draw, notice
from gputop_lock.render.dashboard.targets import wish_for
from gputop_lock.render.dashboard.view import Page, Placed, View
from gputop_lock.tui.background_fetch import BackgroundFetch
from gputop_lock.tui.canvas import Canvas
from gputop_lock.tui.driver import QuietDriver
from gputop_lock.tui.feed import Feed
from gputop_lock.tui.lifetime import stop_until_in_front

TOAST_SECONDS = {"information": 3, "warning": 6, "error": 6}
# Leaves the background and the text colour to the terminal, whether dark or light.
OWN_THEME = "ansi-dark"
_OVERVIEW_SECONDS = 0.25


def _on_grey(theme: Theme) -> Theme:
    """The theme with grey backgrounds, as among 256 colours a dark tint would turn garish."""
    grounds = (theme.background, theme.surface, theme.panel)
    background, surface, panel = (each and Color.parse(each).monochrome.hex for each in grounds)
    return replace(theme, background=background, surface=surface, panel=panel)


class Viewer(App[None]):
    def __init__(self, feed: Feed, interval: float = 1.0, opening: Snapshot | None = None) -> None:
        """`opening` is already on the screen: its jobs keep their colours, and what has happened since is news."""
        # Otherwise Textual takes NO_COLOR to mean greys, and the terminal's own colours for black on black.
        super().__init__(driver_class=QuietDriver, ansi_color=True if "NO_COLOR" in os.environ else None)
        if self.console.color_system != "truecolor":
            for theme in self.available_themes.values():
                self.register_theme(theme if theme.ansi else _on_grey(theme))
        wished = os.environ.get("TEXTUAL_THEME", "")
        self.theme = wished if wished in self.available_themes and not self.no_color else OWN_THEME
        self.feed = feed
        self.snapshot = opening
        self.extras = Extras()
        self.view = View(page=Page("hosts" if feed.hosts else "main"), interval=interval, colour=not self.no_color)
        if opening:
            self.view = self.view._replace(job_colours=colours.assign({}, opening))
        self.panes: list[Placed] = []
        self.canvas = Canvas()
        self._memo = Memo()
        self._plots: BackgroundFetch[list[Row]] = BackgroundFetch("plots", self._wake)
        self._arrived = asyncio.Event()  # any number of arrivals cost one frame

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self._own_loop = asyncio.get_running_loop()
        if self.canvas.terminal:  # in place of Textual's handlers
            self._own_loop.add_signal_handler(signal.SIGTSTP, self.step_aside, os.getpid())
            self._own_loop.add_signal_handler(signal.SIGCONT, self.step_aside, None)  # after a SIGSTOP
        self.feed.listen(self._wake)
        self.run_worker(self._follow_the_feed())
        self.theme_changed_signal.subscribe(self, lambda _: self.canvas.restyle())
        if self.feed.hosts:  # a silent host sends nothing, yet its age moves on
            self.set_interval(1, self._arrived.set)
        self.look(self.view)

    def step_aside(self, whom: int | None) -> None:
        """Gives the terminal back, stops that process or group, and draws everything anew after `fg`."""
        if self.canvas.terminal and self.is_running:
            with self.suspend():
                stop_until_in_front(whom)
            self.canvas.forget()
            self.feed.refresh()
            self.look(self.view)

    def _wake(self, error: Exception | None) -> None:
        """Asks for a new frame, or tells of the error. For any thread."""
        if error:
            self.toast(Toast("Reading failed", clean(repr(error)), "error"))
        else:
            with suppress(RuntimeError):  # the app has ended
                self._own_loop.call_soon_threadsafe(self._arrived.set)

    async def _follow_the_feed(self) -> None:
        """Draws each arrival. It avoids Textual's messages, each of which costs a tenth as much as a frame."""
        while await self._arrived.wait():
            if self.view.page.kind == "hosts":  # many hosts speak in turn, and share a frame
                await asyncio.sleep(_OVERVIEW_SECONDS)
            self._arrived.clear()
            self.look(self.view)

    def on_resize(self, event: events.Resize) -> None:
        self.canvas.forget()
        self.call_later(lambda: self.look(self.view))

    def look(self, view: View) -> None:
        """Makes `view` the current one, and shows the latest of everything through it."""
        self.feed.open(view.host)
        old, new = self.snapshot, self.feed.latest
        past = self.feed.past(view.span if view.span > SPAN_SECONDS else 0)
        if new and (new is not old or past is not self.extras.past or view.page != self.view.page):
            if (assigned := colours.assign(view.job_colours, new, past)) is not view.job_colours:
                view = view._replace(job_colours=assigned)
            if old and old is not new and view.host == self.view.host and (toasts := news(old, new)):
                self.clear_notifications()
                for toast in for_height(toasts, self.size.height):
                    self.toast(toast)
        details = self.feed.details(view.page, wish_for(view, self.panes, new) if new else None)
        self.view, self.snapshot, self.extras = view, new, Extras(past, details, self._plots.get)
        frame = self._frame(*self.size)
        self.panes = frame.panes
        self.canvas.show(frame.rows)

    def _frame(self, width: int, height: int) -> Frame:
        if self.snapshot:
            return draw(self.snapshot, self.view, width, height, self._memo, self.extras)
        if not self.feed.hosts:
            return notice("Reading the GPUs…", width, height)
        from gputop_lock.render.dashboard.pages.hosts import draw_hosts

        return draw_hosts(self.feed.hosts, self.view, time.time(), __version__, width, height)

    def toast(self, toast: Toast) -> None:
        """Shows it. For any thread."""
        seconds = TOAST_SECONDS[toast.level]
        self.notify(toast.message, title=toast.title, severity=toast.level, timeout=seconds, markup=False)
