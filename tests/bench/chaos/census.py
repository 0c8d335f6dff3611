"""Finds a client's processes wherever they have gone, by a variable that they inherit."""

import contextlib
import re
from pathlib import Path

import psutil

from gputop_lock.base.procfs import DISPATCHER_NAME
from tests.support.machine import is_alive

MARK = "CHAOS_CLIENT"
_MARKED = re.compile(rf"(?:^|\0){MARK}=([^\0]*)".encode())


class Census:
    def __init__(self):
        self._marks = {}  # by pid; only new processes are read, as the benchmark shares its cores with the jobs

    def update(self):
        known, self._marks = self._marks, {}
        for pid in psutil.pids():
            if pid in known:
                self._marks[pid] = known[pid]
                continue
            with contextlib.suppress(OSError):
                if environment := Path(f"/proc/{pid}/environ").read_bytes():  # empty in the middle of an exec
                    self._marks[pid] = (found := _MARKED.search(environment)) and found[1].decode()

    def of(self, client):
        """Its living processes, as of the last update."""
        mark, found = str(client.folder), []
        for pid in [pid for pid, its in self._marks.items() if its == mark and is_alive(pid)]:
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def has_ended(self, client):
        if client.process.poll() is None:
            return False
        for _ in range(3):  # a process that forks and exits, or execs, can slip through one listing
            if self._works(client):
                return False
            self.update()
        return not self._works(client)

    def _works(self, client):
        """A dispatcher that it has started serves its user's other clients too."""
        for process in self.of(client):
            with contextlib.suppress(psutil.Error):
                if process.name() != DISPATCHER_NAME:
                    return True
        return False
