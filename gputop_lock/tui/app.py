"""The Textual app: takes snapshots and keys, keeps the View, and has the screen drawn."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Protocol

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from gputop_lock.errors import GpulockError
from gputop_lock.model import Snapshot
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.changes import Toast, news
from gputop_lock.render.dashboard.scene import Memo
from gputop_lock.render.dashboard.screen import draw, notice
from gputop_lock.render.dashboard.view import Placed, View, pane_at
from gputop_lock.text import clean
from gputop_lock.tui.canvas import Canvas

TOAST_SECONDS = {"information": 3, "warning": 6, "error": 6}
FAR = 10**9


class Feed(Protocol):
    """Where snapshots come from. No call may wait for the driver."""

    @property
    def latest(self) -> Snapshot | None: ...

    def listen(self, wake: Callable[[], object]) -> None:
        """`wake` is called, on any thread, whenever `latest` has changed."""

    def refresh(self) -> None: ...

    def set_enabled(self, enabled: bool) -> None: ...


class Arrived(Message):
    """Carries no snapshot, so a backlog of these still costs one frame."""


class Dashboard(App[None]):
    CSS_PATH = "app.tcss"
    TITLE = "gpulock"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,c", "quit"),
        Binding("ctrl+c", "quit", priority=True),
        Binding("r", "read_now"),
        Binding("t", "switch_lock"),
        Binding("m", "mine_only"),
        Binding("question_mark", "toggle_help"),
        Binding("escape", "step_back"),
        Binding("tab,right", "cycle(1)", priority=True),
        Binding("shift+tab,left", "cycle(-1)", priority=True),
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("pageup", "page(-1)"),
        Binding("end", f"move({FAR})"),
        Binding("home", f"move(-{FAR})"),
    ]

    def __init__(self, feed: Feed, interval: float = 1.0) -> None:
        super().__init__()
        self.theme = "ansi-dark"  # leaves the background and the text colour to the terminal, whether dark or light
        self.feed = feed
        self.snapshot: Snapshot | None = None
        self.view = View(interval=interval, colour=not self.no_color)
        self.panes: list[Placed] = []
        self.canvas = Canvas()
        self._memo = Memo()

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self.feed.listen(lambda: self.post_message(Arrived()))
        self.on_arrived()

    def on_arrived(self) -> None:
        old, new = self.snapshot, self.feed.latest
        if new is None or new is old:
            return
        self.snapshot = new
        self._look(replace(self.view, job_colours=colours.assign(self.view.job_colours, new)))
        for toast in news(old, new) if old else ():
            self._toast(toast)

    def on_resize(self, event: events.Resize) -> None:
        self.canvas.forget()
        self.call_later(lambda: self._look(self.view))

    def _look(self, view: View) -> None:
        width, height = self.size
        if self.snapshot is None:
            frame = notice("Reading the GPUs…", width, height)
        else:
            frame = draw(self.snapshot, view, width, height, self._memo)
        self.view, self.panes = view, frame.panes
        self.canvas.show(frame.rows)

    def _toast(self, toast: Toast) -> None:
        seconds = TOAST_SECONDS[toast.level]
        self.notify(toast.message, title=toast.title, severity=toast.level, timeout=seconds, markup=False)

    def action_read_now(self) -> None:
        self.feed.refresh()

    def action_switch_lock(self) -> None:
        if self.snapshot is None:
            return
        enabled = not self.snapshot.enabled
        self.clear_notifications()
        try:
            self.feed.set_enabled(enabled)
        except (GpulockError, OSError) as error:
            self._toast(Toast("The lock was not switched", clean(str(error)), "error"))
            return
        self.on_arrived()
        if enabled:
            self._toast(Toast("Lock on", "Your commands wait their turn.", "information"))
        else:
            self._toast(Toast("Lock off for you", "Your commands run at once.", "warning"))

    def action_mine_only(self) -> None:
        self._look(replace(self.view, mine_only=not self.view.mine_only))

    def action_toggle_help(self) -> None:
        self._look(replace(self.view, help=not self.view.help))

    def action_step_back(self) -> None:
        self.clear_notifications()
        self._look(replace(self.view, help=False) if self.view.help else replace(self.view, cursors={}, tops={}))

    def action_cycle(self, step: int) -> None:
        self._look(self.view.cycled(self.panes, step))

    def action_move(self, step: int) -> None:
        self._move(self.view.focused(self.panes), step)

    def action_page(self, direction: int) -> None:
        if pane := self.view.focused(self.panes):
            self._move(pane, direction * pane.height)

    def _move(self, pane: Placed | None, step: int) -> None:
        if pane:
            self._look(self.view.moved(pane, step))

    def on_click(self, event: events.Click) -> None:
        if pane := self._pane_under(event):
            self._look(self.view.clicked(pane, event.screen_x, event.screen_y))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: events.MouseEvent, step: int) -> None:
        if pane := self._pane_under(event):
            self.view = self.view.focusing(pane)
            self._move(pane, step)

    def _pane_under(self, event: events.MouseEvent) -> Placed | None:
        return pane_at(self.panes, event.screen_x, event.screen_y) if self.screen is self.canvas.screen else None
