"""Runs the user's `notify_command`, with one event as JSON on its stdin. The job never waits for it."""

import json
import os
import signal
import time
from contextlib import suppress
from typing import Any

from gputop_lock.base.files import closing
from gputop_lock.base.procfs import Process
from gputop_lock.base.threads import start_daemon
from gputop_lock.jobs.lease import Lease
from gputop_lock.monitor.offline import host_name


class Notifier:
    def __init__(self, lease: Lease, command: str) -> None:
        self._lease, self._command = lease, command
        self.groups: set[int] = set()  # of the commands started, which are no part of the job

    def without_own(self, processes: list[Process]) -> list[Process]:
        return [each for each in processes if each.group not in self.groups]

    def send(self, event: str, message: str, **details: Any) -> None:
        command, job = self._command, self._lease.job
        if not command or self._lease.nested:
            return
        about = {"id": job.id, "name": job.name, "user": job.user, "cmd": job.cmd, "cwd": job.cwd}
        payload = {"version": 1, "event": event, "at": time.time(), "host": host_name(), "message": message}
        payload |= about | {"gpus": [gpu.index for gpu in self._lease.gpus]} | details
        with suppress(OSError, RuntimeError):
            stdin, inlet = os.pipe()
            with closing(stdin), closing(inlet):
                os.write(inlet, json.dumps(payload).encode() + b"\n")  # far less than a pipe holds
                silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
                pid = os.posix_spawn(
                    "/bin/sh",
                    ["sh", "-c", command],
                    os.environ,
                    file_actions=[(os.POSIX_SPAWN_DUP2, stdin, 0), *silence],
                    setpgroup=0,
                    setsigmask=(),
                    setsigdef=[signal.SIGPIPE],
                )
            self.groups.add(pid)
            start_daemon("notify", lambda: _reap(pid))


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):  # the keeper reaps all of its children, and may be first
        os.waitpid(pid, 0)
