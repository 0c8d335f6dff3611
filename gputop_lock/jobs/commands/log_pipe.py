"""A pipe in front of a log. Given the file itself, a job's `echo note >/dev/stderr` would open it anew and erase it."""

import os
import signal
import time

from gputop_lock.base import procfs
from gputop_lock.base.files import closing

# A process of its own, so that the job can write on when gpulock's have been killed. It ends when the last writer does,
# and a write that fails, as on a full disk, loses only itself.
_COPY = "trap '' TERM INT HUP QUIT; until command -p cat; do [ $? = 1 ] || exit; done"
_DRAIN_SECONDS, _BRIEF_DRAIN_SECONDS = 10.0, 0.3


class LogPipe:
    def __init__(self, log: int) -> None:
        outlet, self.inlet = os.pipe()
        with closing(outlet):
            actions = [
                (os.POSIX_SPAWN_DUP2, outlet, 0),
                (os.POSIX_SPAWN_DUP2, log, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            blocked = signal.SIGTERM, signal.SIGINT, signal.SIGHUP  # until the trap is set
            self.pid = os.posix_spawn(
                "/bin/sh", ["sh", "-c", _COPY], {}, file_actions=actions, setpgroup=0, setsigmask=blocked
            )
        self._started = procfs.start_of(self.pid)

    def drain(self, writers_left: bool) -> None:
        """Waits until what was written is in the log; only briefly if a daemon may keep the pipe open."""
        deadline = time.monotonic() + (_BRIEF_DRAIN_SECONDS if writers_left else _DRAIN_SECONDS)
        while self._started is not None and procfs.start_of(self.pid) == self._started and time.monotonic() < deadline:
            time.sleep(0.001)
