"""The dashboard in a pseudo-terminal, read through a terminal emulator."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import termios
import threading
from struct import pack

import pyte

from tests.bench.picture import captioned, picture_of
from tests.gpu.rig import GaveUpError

COLUMNS, ROWS = 140, 44


class Dashboard:
    def __init__(self, rig):
        self._rig, self._guard = rig, threading.Lock()
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._fd, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, pack("HHHH", ROWS, COLUMNS, 0, 0))
        self._process = subprocess.Popen(
            ["gpulock-tui"],
            env=rig.env | {"TERM": "xterm-256color", "COLORTERM": "truecolor"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
            **rig.options,
        )
        os.close(terminal)
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self):
        stream = pyte.ByteStream(self._screen)
        with contextlib.suppress(OSError):  # the terminal has closed
            while chunk := os.read(self._fd, 1 << 16):
                with self._guard:  # until a pause, so that nobody sees half a frame
                    stream.feed(chunk)
                    while select.select([self._fd], [], [], 0.03)[0] and (chunk := os.read(self._fd, 1 << 16)):
                        stream.feed(chunk)

    def check(self, table, patterns, screenshot=None, caption=""):
        """Waits until the screen matches all the patterns at once, and gives a row for each, named by its key."""
        frame = {}

        def look():
            with self._guard:
                frame["text"] = "\n".join(line.rstrip() for line in self._screen.display)
                frame["cells"] = [[self._screen.buffer[y][x] for x in range(COLUMNS)] for y in range(ROWS)]
            frame["found"] = {what: re.search(pattern, frame["text"]) for what, pattern in patterns.items()}
            return all(frame["found"].values()) or self._process.poll() is not None

        with contextlib.suppress(GaveUpError):
            self._rig.wait_for(look, "the dashboard")
        for what, found in frame["found"].items():
            seen = " ".join(found[0].split())[:70] if found else f"nothing like {patterns[what]}"
            table.check(f"the dashboard shows {what}", found, seen)
        if screenshot or not all(frame["found"].values()):
            self._rig.log("the dashboard", frame["text"])
        if screenshot:
            captioned(picture_of(frame["cells"]), caption).save(screenshot)

    def quit(self):
        """Its exit status."""
        if self._process.poll() is None:
            os.write(self._fd, b"q")
        self._rig.wait_for(lambda: self._process.poll() is not None, "the dashboard to close")
        return self._process.returncode

    def kill(self):
        self._process.kill()
