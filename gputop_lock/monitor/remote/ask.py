"""Runs one gpulock command on each of several hosts, a few at a time."""

import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from gputop_lock.base.text import clean
from gputop_lock.base.threads import start_daemon
from gputop_lock.base.units import format_span
from gputop_lock.monitor.remote.host import ERROR_BYTES, TOO_TALKATIVE, Failure, diagnose
from gputop_lock.monitor.remote.ssh import MOST_DIALS, Ssh

T = TypeVar("T")

MAX_OUTPUT_BYTES = 64 << 20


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
    # A year's report takes longer to compress than to cross a lab's network.
    ssh = Ssh(host, command, shlex.join(arguments), compressed=False)
    try:
        return _collect(ssh, command, seconds)
    finally:
        ssh.close()


def _collect(ssh: Ssh, command: str, seconds: float) -> Answer:
    output, errors, deadline = bytearray(), bytearray(), time.monotonic() + seconds
    for printed, complained in ssh.chunks(lambda: time.monotonic() < deadline):
        output += printed
        errors = (errors + complained)[-ERROR_BYTES:]
        if len(output) > MAX_OUTPUT_BYTES:
            return Answer(failure=TOO_TALKATIVE)
    if (status := ssh.status()) is None:
        return Answer(bytes(output), bytes(errors), None, Failure(f"no answer in {format_span(seconds)}", "slow"))
    return Answer(bytes(output), bytes(errors), status, diagnose(status, bytes(errors), command) if status else None)
