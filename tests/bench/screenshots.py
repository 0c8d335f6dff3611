"""Remakes screenshots/ from `gpulock-tui --demo`, running in a private tmux.

The picture of several servers is of `gpulock-tui --host`, with an ssh that streams made-up servers.

Run from the repository root: python -m tests.bench.screenshots [NAME...]
Needs tmux, user namespaces, the DejaVu fonts and the `dev` extra.
"""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyte
from PIL import ImageDraw

from tests.bench.picture import DARK, HEIGHT, LIGHT, MARGIN, WIDTH, Scheme, picture
from tests.dashboard.made_up_servers import SERVERS

FOLDER = Path(__file__).parents[2] / "screenshots"
PATIENCE_SECONDS = 60
BRAILLE = re.compile("[\u2800-\u28ff]")
BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))  # by bit


class Shot(NamedTuple):
    columns: int
    rows: int
    ready: str  # text on the screen that shows that the moment has come
    scheme: Scheme = DARK
    keys: tuple[str, ...] = ()
    environment: str = ""
    arguments: str = "--demo"
    then: str = ""  # text that shows that the keys have had their effect


SHOTS = {
    "wide": Shot(150, 46, "starved"),
    "timeline": Shot(128, 40, "starved", keys=("v", "v"), then="Utilisation"),
    "80x24": Shot(80, 24, "starved"),
    "side-pane": Shot(44, 40, "starved"),
    "light": Shot(128, 40, "loss NaN", LIGHT),
    "no-colour": Shot(80, 24, "starved", environment="NO_COLOR=1"),
    "details": Shot(128, 40, "starved", keys=("Down", "Enter"), then="half-way"),
    "batch": Shot(128, 33, "starved", keys=("m", "Down", "Enter"), then="Output of shard"),
    "actions": Shot(80, 24, "vit-3e-2", keys=("m", "End", "a"), then="hold it"),
    "gpu": Shot(128, 40, "starved", keys=("Tab", "Tab", "Tab", "Down", "Enter"), then="Temperature"),
    "processes": Shot(128, 32, "starved", keys=("p",), then="RAM"),
    "history": Shot(128, 40, "starved", keys=("Down", "h", "z", "z", "z"), then="Temperature"),
    "week": Shot(150, 46, "starved", keys=("z", "z", "z"), then="-7d"),
    "servers": Shot(128, 33, "3/4", keys=("Down",), arguments=f"--host {','.join(SERVERS)}"),
}


@contextmanager
def demo_in_tmux(shot):
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*words):
            return subprocess.check_output(["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/tmux", *words], text=True)

        # In a namespace where the user is called ml1, so that the pictures don't carry anyone's login.
        Path(folder, "passwd").write_text("ml1:x:0:0::/:/bin/sh\n")
        program = shlex.quote(str(Path(sys.executable).with_name("gpulock-tui")))
        ssh = Path(folder, "ssh")
        ssh.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tests.dashboard.made_up_servers "$@"\n')
        ssh.chmod(0o755)
        private = f"PATH={folder}:/usr/bin:/bin GPULOCK_DIR={folder} XDG_CONFIG_HOME={folder} XDG_STATE_HOME={folder}"
        terminal = f"{shot.environment} TERM=xterm-256color LANG=C.UTF-8"
        demo = f"env -u NO_COLOR -u TEXTUAL_THEME {terminal} {private} {program} {shot.arguments}"
        inside = f"mount --bind {shlex.quote(folder)}/passwd /etc/passwd && exec {demo}"
        command = shlex.join(["unshare", "--map-root-user", "--mount", "sh", "-c", inside])
        tmux("new-session", "-d", "-x", str(shot.columns), "-y", str(shot.rows), command)
        try:
            yield tmux
        finally:
            tmux("kill-server")


def wait_until_shown(tmux, words):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while words not in (screen := tmux("capture-pane", "-p")):
        if time.monotonic() > deadline:
            sys.exit(f"the dashboard never showed {words!r}:\n{screen}")
        time.sleep(0.2)


def capture(shot):
    with demo_in_tmux(shot) as tmux:
        wait_until_shown(tmux, shot.ready)
        for key in shot.keys:
            tmux("send-keys", key)
        wait_until_shown(tmux, shot.then)
        time.sleep(1.5)
        return tmux("capture-pane", "-epN")


def picture_with_curves(captured, shot):
    """Loss curves are made of braille, which the font lacks."""
    image = picture(BRAILLE.sub(" ", captured), shot.columns, shot.rows, shot.scheme)
    screen, pen = pyte.Screen(shot.columns, shot.rows), ImageDraw.Draw(image)
    pyte.Stream(screen).feed(captured.removesuffix("\n").replace("\n", "\r\n"))
    for row, line in screen.buffer.items():
        for column, cell in line.items():
            for bit, (across, down) in enumerate(BRAILLE_DOTS if BRAILLE.match(cell.data) else ()):
                if ord(cell.data) >> bit & 1:
                    centre = MARGIN + WIDTH * (column + (across + 0.5) / 2), MARGIN + HEIGHT * (row + (down + 0.5) / 4)
                    pen.circle(centre, 3, shot.scheme.text if cell.fg == "default" else f"#{cell.fg}")
    return image


def main(names):
    if unknown := set(names) - set(SHOTS):
        sys.exit(f"no such screenshot: {', '.join(sorted(unknown))}; there are {', '.join(SHOTS)}")
    FOLDER.mkdir(exist_ok=True)
    for name in names or SHOTS:
        shot, path = SHOTS[name], FOLDER / f"{name}.png"
        picture_with_curves(capture(shot), shot).save(path, optimize=True)
        print(path)


if __name__ == "__main__":
    main(sys.argv[1:])
