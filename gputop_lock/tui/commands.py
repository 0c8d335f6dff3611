"""Runs `gpulock` for the dashboard.

In a process and a session of its own, a command writes nothing on the screen, hands the terminal to no dispatcher, and
finishes even if the dashboard is closed meanwhile.
"""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop_lock.base.text import clean

# With this process's import path, so that nothing in the current folder can stand in for one of our modules.
_MAIN = (
    "import signal, sys; sys.path[:] = {path!r}; signal.pthread_sigmask(signal.SIG_SETMASK, ());"
    "from gputop_lock.cli.main import main; main()"
)


class Reply(NamedTuple):
    status: int
    output: str = ""
    messages: tuple[str, ...] = ()


def run_gpulock(words: Sequence[str], environment: Mapping[str, str] | None) -> Reply:
    """Runs the command to its end. Raises OSError if it can't be started."""
    done = subprocess.run(
        [sys.executable, "-c", _MAIN.format(path=sys.path), *words],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        start_new_session=True,
    )
    messages = tuple(clean(line.removeprefix("gpulock: ")) for line in done.stderr.splitlines())
    return Reply(done.returncode, clean(done.stdout.strip()), messages)
