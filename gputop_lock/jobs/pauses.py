"""Pauses processes, and has the kernel wake them if this one dies. A stopped shell would keep its GPUs for ever."""

import fcntl
import os
import signal
from collections.abc import Collection, Iterable
from contextlib import suppress

from gputop_lock.base.procfs import Process
from gputop_lock.jobs.process_tree import send


class Pauses:
    def __init__(self) -> None:
        self.pids: set[int] = set()  # all that have been paused
        self._pipes: dict[int, tuple[int, int]] = {}  # by pid: closing one sends it SIGCONT

    def pause(self, processes: Iterable[Process]) -> None:
        for process in processes:
            with suppress(OSError):
                self._pipes[process.pid] = os.pipe()
                for end in self._pipes[process.pid]:  # both, since the end that closes last is the one that signals
                    fcntl.fcntl(end, fcntl.F_SETOWN, process.pid)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGCONT)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
            send([process], signal.SIGSTOP)
            self.pids.add(process.pid)

    def end_all_but(self, pids: Collection[int]) -> None:
        for pid in self._pipes.keys() - set(pids):
            for end in self._pipes.pop(pid):
                os.close(end)
