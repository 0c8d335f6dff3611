"""A real terminal: a private tmux server with one pane."""

import subprocess
import uuid

from tests.support import need, wait_for


class Terminal:
    def __init__(self, machine, command="bash --norc --noprofile", columns=100, rows=30, env=None):
        socket = machine.root / f"tmux-{uuid.uuid4().hex[:8]}"
        self._tmux = [need("tmux"), "-u", "-f", "/dev/null", "-S", str(socket)]
        self._env = machine.env | {"PS1": "prompt> ", "HISTFILE": "/dev/null", "SHELL": "/bin/sh"} | (env or {})
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), "-c", str(machine.work), command)

    def tmux(self, *arguments):
        return subprocess.run(
            [*self._tmux, *arguments], env=self._env, check=True, capture_output=True, text=True
        ).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line):
        self.tmux("send-keys", "-l", "--", line)
        self.press("Enter")

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, *texts):
        """The screen, once it holds all of them."""

        def screen_with_them():
            screen = self.screen()
            return screen if all(text in screen for text in texts) else None

        return wait_for(screen_with_them, lambda: f"{texts} on this screen:\n{self.screen()}")

    def close(self):
        subprocess.run([*self._tmux, "kill-server"], capture_output=True)
