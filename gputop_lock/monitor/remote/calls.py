"""One request to `gpulock remote` on another host, and its answer.

The far end first greets on both streams, which tells its words from those of login scripts. Only then is the request
sent, on stdin, where no shell can change it. The last line of its stderr holds the answer, so a lost connection can't
pass for a job's exit status.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from gputop_lock.base.fields import Fields
from gputop_lock.base.text import clean
from gputop_lock.monitor.remote.host import (
    ERROR_BYTES,
    MOST_NOISE_BYTES,
    TOO_TALKATIVE,
    Failure,
    diagnose,
    other_format,
)
from gputop_lock.monitor.remote.ssh import Ssh

FORMAT = 1
_GREETING = re.compile(rb"gpulock-remote ([0-9]{1,6}) ([!-~]{1,40})\n")
_ANSWER = b"gpulock-answer "
_MAX_LINE_BYTES = 64 << 20


def greeting(release: str) -> bytes:
    return f"gpulock-remote {FORMAT} {release}\n".encode()


def last_line(answer: dict[str, Any]) -> bytes:
    return b"\n" + _ANSWER + json.dumps(answer).encode() + b"\n"


class Reply(NamedTuple):
    answer: Fields  # with the exit `status`, and the `error` that caused it; empty after a failure
    failure: Failure | None = None
    was_sent: bool = True  # False if the far end can't have begun the work

    @property
    def status(self) -> int:
        return min(255, self.answer.whole("status") or 0)

    @property
    def error(self) -> str:
        return "\n".join(clean(line, 1000) for line in str(self.answer.raw.get("error", "")).splitlines()[:50])


class Call:
    """`command` is Settings.remote_command. `on_notice` gets each line of the far end's stderr, cleaned."""

    def __init__(
        self,
        host: str,
        command: str,
        on_output: Callable[[bytes], object] = lambda _: None,
        on_notice: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._host, self._command = host, command
        self._on_output, self._on_notice = on_output, on_notice
        self._noise, self._errors = bytearray(), bytearray()
        self._is_greeted = self.was_sent = False
        self._answer = Fields(None)

    def make(self, request: dict[str, Any], is_wanted: Callable[[], bool] = lambda: True) -> Reply:
        try:
            ssh = Ssh(self._host, self._command, "remote")
        except OSError as error:
            return Reply(Fields(None), Failure(str(error), "not set up"), False)
        with closing(ssh):
            failure = self._exchange(ssh, request, is_wanted)
        return Reply(Fields(None) if failure else self._answer, failure, self.was_sent)

    def _exchange(self, ssh: Ssh, request: dict[str, Any], is_wanted: Callable[[], bool]) -> Failure | None:
        for output, errors in ssh.chunks(is_wanted):
            if errors:
                self._hear_errors(errors)
            elif self.was_sent:
                self._on_output(output)
            elif found := _GREETING.search(noise := self._noise + output):
                if int(found[1]) != FORMAT:
                    return Failure(other_format(found[2].decode(), int(found[1]), FORMAT), "other version")
                self._send(ssh, request)
            else:
                self._noise = noise
            if len(self._noise) > MOST_NOISE_BYTES or len(self._errors) > _MAX_LINE_BYTES:
                return TOO_TALKATIVE
        if (status := ssh.status()) is None:
            return Failure("no answer in time", "slow")
        if status == 255 or not self._answer:  # with 255, some of its output may be missing
            return diagnose(status, bytes(self._errors[-ERROR_BYTES:]), self._command)
        return None

    def _send(self, ssh: Ssh, request: dict[str, Any]) -> None:
        """Leaves its stdin open, since the far end takes a closed one for a lost connection."""
        self.was_sent = True
        os.set_blocking(ssh.requests, True)
        with suppress(BrokenPipeError), open(ssh.requests, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(request).encode() + b"\n")

    def _hear_errors(self, chunk: bytes) -> None:
        """Keeps what comes before the greeting, to explain a failure."""
        self._errors += chunk
        if not self._is_greeted and (found := _GREETING.search(self._errors)):
            self._is_greeted, self._errors = True, self._errors[found.end() :]
        if self._is_greeted and b"\n" in chunk:
            *lines, self._errors = self._errors.split(b"\n")
            for line in filter(None, lines):
                if line.startswith(_ANSWER):
                    self._answer = Fields.parse(bytes(line[len(_ANSWER) :]))
                else:
                    self._on_notice(clean(line.decode(errors="replace").removeprefix("gpulock: ").rstrip(), 1000))
