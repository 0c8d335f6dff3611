"""Remakes screenshots/ from `gpulock-tui --demo`, running in a private tmux.

Run from the repository root: python -m tests.bench.screenshots [NAME...]
Needs tmux, user namespaces, the DejaVu fonts and the `dev` extra.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.bench.picture import DARK, LIGHT, Scheme, picture

FOLDER = Path(__file__).parents[2] / "screenshots"
PATIENCE_SECONDS = 60


class Shot(NamedTuple):
    columns: int
    rows: int
    ready: str  # text on the screen that shows that the moment has come
    scheme: Scheme = DARK
    keys: tuple[str, ...] = ()
    environment: str = ""


SHOTS = {
    "wide": Shot(128, 40, "starved"),
    "80x24": Shot(80, 24, "starved"),
    "side-pane": Shot(44, 40, "starved"),
    "light": Shot(128, 40, "loss NaN", LIGHT),
    "no-colour": Shot(80, 24, "starved", environment="NO_COLOR=1"),
}


@contextmanager
def demo_in_tmux(shot):
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*words):
            return subprocess.check_output(["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/tmux", *words], text=True)

        # In a namespace where the user is called ml1, so that the pictures don't carry anyone's login.
        Path(folder, "passwd").write_text("ml1:x:0:0::/:/bin/sh\n")
        program = shlex.quote(str(Path(sys.executable).with_name("gpulock-tui")))
        demo = f"env -u NO_COLOR {shot.environment} TERM=xterm-256color LANG=C.UTF-8 {program} --demo"
        inside = f"mount --bind {shlex.quote(folder)}/passwd /etc/passwd && exec {demo}"
        command = shlex.join(["unshare", "--map-root-user", "--mount", "sh", "-c", inside])
        tmux("new-session", "-d", "-x", str(shot.columns), "-y", str(shot.rows), command)
        try:
            yield tmux
        finally:
            tmux("kill-server")


def capture(shot):
    with demo_in_tmux(shot) as tmux:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while shot.ready not in tmux("capture-pane", "-p"):
            if time.monotonic() > deadline:
                sys.exit(f"the demo never showed {shot.ready!r}")
            time.sleep(0.2)
        for key in shot.keys:
            tmux("send-keys", key)
        time.sleep(1.5)
        return tmux("capture-pane", "-epN")


def main(names):
    if unknown := set(names) - set(SHOTS):
        sys.exit(f"no such screenshot: {', '.join(sorted(unknown))}; there are {', '.join(SHOTS)}")
    FOLDER.mkdir(exist_ok=True)
    for name in names or SHOTS:
        shot, path = SHOTS[name], FOLDER / f"{name}.png"
        picture(capture(shot), shot.columns, shot.rows, shot.scheme).save(path, optimize=True)
        print(path)


if __name__ == "__main__":
    main(sys.argv[1:])
