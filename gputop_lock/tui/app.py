"""The half of the app that listens: keys, the mouse and the command palette."""

import os
import signal
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from textual import events
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from gputop_lock.base.text import clean, cut
from gputop_lock.base.threads import start_daemon
from gputop_lock.errors import GpulockError
from gputop_lock.render.dashboard import targets
from gputop_lock.render.dashboard.changes import Toast
from gputop_lock.render.dashboard.rows import style_at
from gputop_lock.render.dashboard.view import CHARTS, FAR, Page, PageKind, Placed, Question, pane_at
from gputop_lock.tui.feed import READ_ONLY
from gputop_lock.tui.viewer import Viewer

if TYPE_CHECKING:
    from gputop_lock.render.dashboard.questions import Command

# What each key does. Those with a description are also commands of the palette.
_BINDINGS: list[BindingType] = [
    Binding("q,c", "quit"),
    Binding("ctrl+c", "quit", priority=True),
    Binding("ctrl+z", "suspend_process", priority=True),
    Binding("enter", "open", "Details", tooltip="of the job, batch, GPU or process under the cursor"),
    Binding("p", "toggle_page('processes')", "Processes", tooltip="all that use a GPU"),
    Binding("h", "toggle_page('history')", "History", tooltip="a GPU's memory, utilisation, power and temperature"),
    Binding("v", "switch_chart", "Next chart", tooltip="memory by job, utilisation or the timeline"),
    Binding("z", "zoom", "Span", tooltip="10 minutes, an hour, a day or a week"),
    Binding("a", "ask('actions')", "Actions", tooltip="hold, reorder, extend, cancel or rerun your job"),
    Binding("x", "ask('ending')", "Cancel or signal", tooltip="your job or process, after asking"),
    Binding("slash", "filter", "Filter", key_display="/", tooltip="only rows with these words"),
    Binding("m", "mine_only", "Mine only", tooltip="your jobs and processes, or everyone's"),
    Binding("t", "switch_lock", "Lock on or off", tooltip="for you alone"),
    Binding("r", "read_now", "Refresh", tooltip="read the GPUs now"),
    Binding("question_mark", "toggle_page('help')", "Help", key_display="?", tooltip="keys and marks"),
    Binding("ctrl+j", "open"),  # an Enter that was typed ahead
    Binding("s", "sort(1)"),
    Binding("S", "sort(0)"),
    Binding("escape", "step_back"),
    Binding("tab", "cycle(1)", priority=True),
    Binding("shift+tab", "cycle(-1)", priority=True),
    Binding("right", "cycle(1)"),
    Binding("left", "cycle(-1)"),
    Binding("down,j", "move(1)"),
    Binding("up,k", "move(-1)"),
    Binding("pagedown", "page(1)"),
    Binding("pageup", "page(-1)"),
    Binding("end", f"move({FAR})"),
    Binding("home", f"move(-{FAR})"),
]
_COMMANDS = [binding for binding in _BINDINGS if isinstance(binding, Binding) and binding.description]
_LONGEST_FILTER, _LONGEST_ANSWER, _LONGEST_REPLY = 100, 16, 400
_PALETTE_CLOSING_SECONDS = 0.1


class Dashboard(Viewer):
    CSS_PATH = "app.tcss"
    TITLE = "gpulock"
    BINDINGS: ClassVar[list[BindingType]] = _BINDINGS

    @property
    def _in_front(self) -> bool:
        return self.canvas.is_attached and self.screen is self.canvas.screen

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for command in _COMMANDS:
            said = f"{command.key_display or command.key} · {command.tooltip}"
            yield SystemCommand(command.description, said, partial(self.run_action, command.action))
        later = partial(self.set_timer, _PALETTE_CLOSING_SECONDS, self._save_picture)
        yield SystemCommand("Screenshot", "Save the screen as SVG, in the current folder", later)
        # Textual's list of keys would only repeat the help, and its screenshot needs a ~/Downloads.
        yield from (each for each in super().get_system_commands(screen) if each.title not in ("Keys", "Screenshot"))

    def _save_picture(self) -> None:
        try:
            path = os.path.abspath(self.save_screenshot())
        except OSError as error:
            self.toast(Toast("The screenshot was not saved", f"The current folder: {error.strerror}", "error"))
        else:
            self.toast(Toast("Screenshot saved", clean(path, 1000), "information"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turns Tab and the palette off while keys go elsewhere. They have priority, so `on_key` never sees them."""
        if action in ("cycle", "command_palette"):
            return self._in_front and not (self.view.question or self.view.typing)
        return True

    def on_key(self, event: events.Key) -> None:
        """An open question takes every key, and a filter all that it has a use for."""
        view = self.view
        if not self._in_front:
            return
        if view.question:
            self._answer(view.question, event)
        elif view.typing and event.key in ("enter", "backspace", "ctrl+u"):
            text = {"enter": view.filter.strip(), "backspace": view.filter[:-1], "ctrl+u": ""}[event.key]
            self.look(view._replace(filter=text, typing=event.key != "enter"))
        elif view.typing and event.is_printable:
            self._type(event.character or "")
        else:
            return
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        if self.view.question:
            self._type_answer(self.view.question, self.view.question.typed + event.text.strip())
        elif self.view.typing:
            self._type(event.text)

    def _type(self, text: str) -> None:
        self.look(self.view._replace(filter=(self.view.filter + clean(text))[:_LONGEST_FILTER]))

    def action_filter(self) -> None:
        if self.view.page.can_filter:
            self.look(self.view._replace(typing=True))

    def action_suspend_process(self) -> None:
        self.step_aside(0)  # the whole group, as a terminal would, or the shell would go on waiting for a wrapper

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
            self.toast(Toast("The lock was not switched", clean(str(error)), "error"))
            return
        self.look(self.view)
        if enabled:
            self.toast(Toast("Lock on", "Your commands wait their turn.", "information"))
        else:
            self.toast(Toast("Lock off for you", "Your commands run at once.", "warning"))

    def action_open(self) -> None:
        page = targets.under_cursor(self.view, self.panes)
        if page and (page.kind != "main" or any(each.name == page.key and each.snapshot for each in self.feed.hosts)):
            self.look(self.view.opened(page))

    def action_toggle_page(self, kind: PageKind) -> None:
        if self.view.page.kind == kind:
            self.look(self.view._replace(filter="").back())
            return
        if kind != "help" and self.view.page.kind == "hosts":
            self.action_open()
        if self.snapshot or (kind == "help" and self.feed.hosts):
            view = self.view.opened(Page(kind))
            if (
                kind == "history"
                and self.snapshot
                and (gpu := targets.gpu_in_mind(self.snapshot, self.view, self.panes))
            ):
                view = view._replace(cursors={"gpus": gpu})
            self.look(view)

    def action_ask(self, about: Literal["actions", "ending"]) -> None:
        from gputop_lock.render.dashboard.questions import about_actions, about_ending

        target, page = targets.under_cursor(self.view, self.panes), self.view.page
        if page.kind == "batch":
            target = target if target and about == "actions" else page
        elif page.kind in ("job", "process") and not (target and target.kind == "process"):
            target = page
        self.clear_notifications()
        if self.feed.hosts:
            self._go_on_with(READ_ONLY)
        elif self.snapshot:
            ask = about_actions if about == "actions" else about_ending
            self._go_on_with(ask(target, self.snapshot, self.extras.details))

    def _go_on_with(self, step: "Question | Command | str") -> None:
        """A string says why nothing can be done."""
        self.look(self.view._replace(question=step if isinstance(step, Question) else None))
        if isinstance(step, str):
            self.toast(Toast("Nothing was changed", step, "warning"))
        elif not isinstance(step, Question):
            self.toast(Toast(step.doing, " ".join(("gpulock", *step.words)).replace(" -- ", " "), "information"))
            self._carry_out(partial(self._run_command, step))

    def _answer(self, question: Question, event: events.Key) -> None:
        from gputop_lock.render.dashboard.questions import answered

        key = "enter" if event.key == "ctrl+j" else event.key
        if question.option and key in ("backspace", "ctrl+u"):
            self._type_answer(question, question.typed[:-1] if key == "backspace" else "")
        elif question.option and event.is_printable:
            self._type_answer(question, question.typed + (event.character or ""))
        elif key not in question.choices or (question.option and not question.typed.strip()):
            if key in ("escape", "n", "q", "x", "a"):
                self.look(self.view._replace(question=None))
        elif question.target.kind == "process":
            self.look(self.view._replace(question=None))
            self._carry_out(partial(self._send, question.target.key, question.choices[key]))
        elif self.snapshot:
            self._go_on_with(answered(question, key, self.snapshot))

    def _type_answer(self, question: Question, text: str) -> None:
        if question.option:
            self.look(self.view._replace(question=question._replace(typed=clean(text)[:_LONGEST_ANSWER])))

    def _run_command(self, command: "Command") -> Toast:
        reply = self.feed.run(command.words)
        said = cut("\n".join(reply.messages), _LONGEST_REPLY)
        if reply.status:
            return Toast("Not done", said or f"gpulock ended with status {reply.status}", "error")
        lines = filter(None, (reply.output and f"Its new id is {reply.output}.", said))
        return Toast(command.done, "\n".join(lines), "warning" if "warning: " in said else "information")

    def _send(self, process_key: str, name: str) -> Toast:
        process = targets.pid_of(process_key)
        assert process is not None
        self.feed.send(process, signal.Signals[f"SIG{name}"])
        return Toast("Done", f"{name} was sent to process {process.pid}.", "information")

    def _carry_out(self, deed: Callable[[], Toast]) -> None:
        def work() -> None:
            try:
                outcome = deed()
            except (GpulockError, OSError) as error:
                outcome = Toast("Not done", clean(str(error)), "error")
            self.call_later(self._tell_outcome, outcome)
            self.feed.refresh()

        start_daemon("action", work)

    def _tell_outcome(self, outcome: Toast) -> None:
        self.clear_notifications()
        self.toast(outcome)

    def action_mine_only(self) -> None:
        self.look(self.view._replace(mine_only=not self.view.mine_only))

    def action_switch_chart(self) -> None:
        if self.view.page.kind in ("main", "processes", "job"):
            self.look(self.view.switched())

    def action_zoom(self) -> None:
        self.look(self.view.zoomed())

    def action_sort(self, step: int) -> None:
        if self.view.page.kind in ("processes", "gpu"):
            from gputop_lock.render.dashboard.process_table import SORTS

            names = list(SORTS)
            self.look(self.view.sorted_by(names[(names.index(self.view.sort) + step) % len(names)]))

    def action_step_back(self) -> None:
        self.clear_notifications()
        self.look(self.view.back())

    def action_cycle(self, step: int) -> None:
        self.look(self.view.cycled(self.panes, step))

    def action_move(self, step: int) -> None:
        if pane := self.view.focused(self.panes):
            self.look(self.view.moved(pane, step))

    def action_page(self, direction: int) -> None:
        if pane := self.view.focused(self.panes):
            self.action_move(direction * pane.height)

    def on_click(self, event: events.Click) -> None:
        if event.widget not in (self.canvas, self.canvas.screen) or event.screen_y >= len(self.canvas.rows):
            return
        match style_at(self.canvas.rows[event.screen_y], event.screen_x).click.split():
            case ["key", key]:
                self.simulate_key(key)
            case ["sort", column]:
                self.look(self.view.sorted_by(column))
            case ["span", seconds]:
                self.look(self.view._replace(span=float(seconds)))
            case _ if pane := self._pane_under(event):
                on_a_row = pane.name in CHARTS or pane.key_at(event.screen_x, event.screen_y)
                self.look(self.view._replace(typing=False).clicked(pane, event.screen_x, event.screen_y))
                if event.chain == 2 and on_a_row:
                    self.action_open()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: events.MouseEvent, step: int) -> None:
        if pane := self._pane_under(event):
            self.look(self.view.focusing(pane).moved(pane, step))

    def _pane_under(self, event: events.MouseEvent) -> Placed | None:
        usable = self._in_front and not self.view.question
        return pane_at(self.panes, event.screen_x, event.screen_y) if usable else None
