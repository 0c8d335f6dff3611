"""Prints the output of a job on another host as it comes, and cancels the job when its user interrupts."""

import os
import sys

from gputop_lock.errors import GpulockError
from gputop_lock.hosts.submitting import FarJob

_OURS = b"gpulock: "
_LONGEST_NOTICE_BYTES = 1 << 14


class Follower:
    def __init__(self, job: FarJob) -> None:
        self._job, self._received = job, 0
        self._held, self._is_mid_line = b"", False

    def follow(self) -> int:
        """The job's exit status. After a lost connection it goes on from the same byte."""
        job = self._job
        request = {"do": "follow", "id": job.id}
        reply = job.server.insist(lambda: request | {"from": self._received}, self._print, was_reached=True)
        if reply.failure:
            raise GpulockError(f"{job.server.name}: {reply.failure.cause}; {goes_on(job)}")
        if reply.error:
            raise job.server.error_of(reply)
        self._write(self._held)
        return reply.status

    def _print(self, chunk: bytes) -> None:
        """A log holds gpulock's own notices too, which belong on stderr."""
        self._received += len(chunk)
        *lines, rest = (self._held + chunk).split(b"\n")
        output, self._held = bytearray(), b""
        for line in lines:
            if line.startswith(_OURS) and not self._is_mid_line:
                self._write(output)
                output.clear()
                self._job.server.tell(os.fsdecode(line[len(_OURS) :]))
            else:
                output += line + b"\n"
            self._is_mid_line = False
        if not self._is_mid_line and _OURS.startswith(rest[: len(_OURS)]) and len(rest) < _LONGEST_NOTICE_BYTES:
            self._held, rest = rest, b""
        self._is_mid_line |= bool(rest)
        self._write(output + rest)

    @staticmethod
    def _write(output: bytes | bytearray) -> None:
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()


def cancel(job: FarJob) -> bool:
    """False if its host does not know the job, or it had ended. Raises GpulockError if the host can't be told."""
    request = {"do": "command", "argv": ["cancel", job.id]}
    reply = job.server.insist(lambda: request, was_reached=True, seconds=10.0)
    if reply.failure:
        raise GpulockError(f"{job.server.name}: {reply.failure.cause}; {goes_on(job)}")
    return not reply.status


def goes_on(job: FarJob) -> str:
    return f"the job may go on as {job}, which `gpulock logs -f`, `wait` and `cancel` take"
