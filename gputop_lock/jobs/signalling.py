"""Signals one of the caller's own processes, and never another that has been given its pid since."""

import os
import signal
from contextlib import ExitStack
from functools import partial

from gputop_lock.base import procfs
from gputop_lock.base.files import closing
from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.locks.tickets import Pid


def signal_mine(process: Pid, number: signal.Signals) -> None:
    """Root is no exception. A stopped process is woken to act on it."""
    ended = GpulockError(f"process {process.pid} has already ended")
    with ExitStack() as stack:
        try:  # before the checks: the descriptor stays with this very process, whatever becomes of its pid
            send = partial(signal.pidfd_send_signal, stack.enter_context(closing(os.pidfd_open(process.pid))))
        except (OSError, AttributeError):  # it has ended, or the kernel or this Python's build predates Linux 5.3
            send = partial(os.kill, process.pid)
        owner, found = procfs.owner(process.pid), procfs.process(process.pid)
        if found is None or found.started != process.started:
            raise ended
        if owner != os.geteuid():
            raise UsageError(f"process {process.pid} belongs to {procfs.user_name(owner)}; only they can signal it")
        try:
            send(number)
            if found.stopped and number != signal.SIGKILL:
                send(signal.SIGCONT)
        except ProcessLookupError:
            raise ended from None
