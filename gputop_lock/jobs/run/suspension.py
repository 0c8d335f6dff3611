"""Stops the front on Ctrl-Z only once the job has stopped and its last output is on the screen.

The shell prompts as soon as the front stops. A full-screen program that left its screen later would wipe that prompt.
"""

import os
import signal
import time
from collections.abc import Collection, Sequence

from gputop_lock.base import procfs
from gputop_lock.jobs.run.relay import Channel

_PATIENCE_SECONDS = 0.5  # for a job that does not stop
_PAUSE_SECONDS = 0.01


def next_signal(awaited: Collection[int], keeper_pid: int, channels: Sequence[Channel]) -> signal.struct_siginfo:
    """Like `signal.sigwaitinfo`, and carries out any Ctrl-Z that comes meanwhile."""
    terminals = [channel for channel in channels if channel.is_terminal]
    if not terminals:
        return signal.sigwaitinfo(awaited)
    while True:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        got = signal.sigwaitinfo({*awaited, signal.SIGTSTP})
        if got.si_signo == signal.SIGTSTP:
            _await_stop(keeper_pid, terminals)
            if signal.SIGCONT not in signal.sigpending():
                os.kill(os.getpid(), signal.SIGTSTP)  # takes effect as the mask is lifted
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if got.si_signo != signal.SIGTSTP:
            return got


def _await_stop(keeper_pid: int, terminals: Sequence[Channel]) -> None:
    deadline, settled = time.monotonic() + _PATIENCE_SECONDS, False
    while not settled and time.monotonic() < deadline:
        stopped = all(each.stopped for each in procfs.descendants(keeper_pid) if each.group == os.getpgrp())
        settled = stopped and all(channel.caught_up for channel in terminals)
        time.sleep(_PAUSE_SECONDS)  # also after the last look: the keeper may have read what it has yet to write
