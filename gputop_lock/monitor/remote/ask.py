"""Runs one gpulock command on each of several hosts, a few at a time."""

import os
import select
import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from gputop_lock.base.text import clean
from gputop_lock.base.threads import start_daemon
from gputop_lock.base.units import format_span
from gputop_lock.monitor.remote.host import Failure, diagnose
from gputop_lock.monitor.remote.ssh import Ssh

T = TypeVar("T")

MOST_DIALS = 8  # sshd, as on a jump host that all go through, starts to drop logins when ten are under way
MAX_OUTPUT_BYTES = 64 << 20
_ERROR_BYTES = 4096


class Answer(NamedTuple):
    """Nothing in it is cleaned."""

    output: bytes = b""
    errors: bytes = b""  # the end of its stderr
    status: int | None = None  # None if it did not end by itself
    failure: Failure | None = None  # unless the status is 0


def ask_each(names: Sequence[str], question: Callable[[str], T]) -> list[T | Failure]:
    """What `question` gives for each host, in their order. It is called for at most eight at a time, on threads."""
    left = deque(enumerate(names))
    results: dict[int, T | Failure] = {}

    def work() -> None:
        with suppress(IndexError):
            while True:
                place, name = left.popleft()
                try:
                    results[place] = question(name)
                except Exception as error:  # one host's trouble must not cost the others' answers
                    results[place] = Failure(clean(str(error) or repr(error)))

    # Daemons, which an executor's threads are not: Ctrl-C must not wait for a slow host.
    for thread in [start_daemon("asking hosts", work) for _ in names[:MOST_DIALS]]:
        thread.join()
    return [results[place] for place in range(len(names))]


def ask(host: str, command: str, arguments: Sequence[str], seconds: float) -> Answer:
    """Runs `command`, which is Settings.remote_command, with these arguments. Raises OSError if ssh can't start."""
    command = command.strip() or "gpulock"
    ssh = Ssh(host, f"{command} {shlex.join(arguments)}")
    try:
        return _collect(ssh, command, seconds)
    finally:
        ssh.close()


def _collect(ssh: Ssh, command: str, seconds: float) -> Answer:
    poller, pipes = select.poll(), {ssh.output: bytearray(), ssh.errors: bytearray()}
    output, errors = pipes.values()
    for fd in pipes:
        poller.register(fd, select.POLLIN)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        status = ssh.status()  # before the pipes, so that all that it wrote is in them
        ready = poller.poll(0 if status is not None else 200 if pipes else 5)
        for fd, _ in ready:
            if chunk := os.read(fd, 1 << 16):
                pipes[fd] += chunk
            else:
                del pipes[fd]
                poller.unregister(fd)
        del errors[:-_ERROR_BYTES]
        if len(output) > MAX_OUTPUT_BYTES:
            return Answer(failure=Failure("it prints far more than gpulock would: check its login scripts"))
        if status is not None and not ready:
            return Answer(
                bytes(output), bytes(errors), status, diagnose(status, bytes(errors), command) if status else None
            )
    return Answer(bytes(output), bytes(errors), None, Failure(f"no answer in {format_span(seconds)}", "slow"))
