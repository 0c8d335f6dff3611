"""Textual's terminal driver, made to sleep while nothing is typed and to keep the opening frame on the screen."""

import codecs
import os
import select
import threading
from typing import TYPE_CHECKING, Any

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

from gputop_lock.tui import opening

if TYPE_CHECKING:
    from gputop_lock.tui.viewer import Viewer

# Esc is told from the start of a sequence by the silence after it, so the parser needs looking at for a while.
_LOOK_MILLISECONDS, _LOOKS = 20, 100


class _PollableEvent(threading.Event):
    """An Event that can be polled along with the terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.fd = os.eventfd(0)

    def set(self) -> None:
        super().set()
        os.eventfd_write(self.fd, 1)


class QuietDriver(LinuxDriver):
    exit_event: _PollableEvent

    def __init__(self, app: "Viewer", **options: Any) -> None:
        super().__init__(app, **options)
        app.canvas.terminal = self
        self.exit_event = _PollableEvent()

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        if opening.shells_modes:  # what Textual has just saved, to put back at Ctrl-Z, is the opening frame's
            self.attrs_before = opening.shells_modes.pop()

    def write(self, data: str) -> None:
        if data == opening.ALTERNATE_SCREEN and opening.on_screen.is_set():
            opening.on_screen.clear()  # to enter it again would blank it
        else:
            super().write(data)

    def run_input_thread(self) -> None:
        """Reads the keys, and sleeps while none come. Textual's own loop wakes ten times a second."""
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("replace").decode
        poller, looks = select.poll(), 0
        for fd in (self.fileno, self.exit_event.fd):
            poller.register(fd, select.POLLIN)
        while self.exit_event.fd not in (ready := dict(poller.poll(_LOOK_MILLISECONDS if looks else None))):
            looks = _LOOKS if ready else looks - 1
            if ready and not (typed := os.read(self.fileno, 4096)):
                return
            text = decode(typed) if ready else ""
            for message in (*(parser.feed(text) if text else ()), *parser.tick()):
                self.process_message(message)
        os.eventfd_read(self.exit_event.fd)
