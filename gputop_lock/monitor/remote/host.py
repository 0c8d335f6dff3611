"""What is known of another server, and how a failure to reach it is put. Pure."""

from typing import Literal, NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.model import Snapshot
from gputop_lock.records.archive import Past

ERROR_BYTES = 4096  # as much of ssh's stderr as `diagnose` needs
MOST_NOISE_BYTES = 1 << 20  # of login scripts, before gpulock's first word
HostState = Literal["connecting", "ok", "slow", "dead", "not set up", "other version"]


class Host(NamedTuple):
    name: str  # as the user gave it
    state: HostState = "connecting"
    cause: str = ""  # why it can't be read, and what to do
    snapshot: Snapshot | None = None  # the last one heard: old unless the state is "ok"; its times are that host's
    heard_at: float | None = None  # when, by this machine's clock
    release: str = ""  # of its gpulock
    past: Past | None = None  # the long history last asked for


class Failure(NamedTuple):
    cause: str
    state: HostState = "dead"

    @property
    def lasting(self) -> bool:
        """It needs a person; trying again and again could get this machine banned."""
        return self.state not in ("dead", "slow")


TOO_TALKATIVE = Failure("it prints far more than gpulock would: check remote_command and its login scripts")


def other_format(release: str, theirs: int, ours: int) -> str:
    """Words the cause for a host whose messages have another version than this release's."""
    return f"its gpulock {release} speaks another format: upgrade gpulock {'here' if theirs > ours else 'there'}"


def diagnose(status: int | None, errors: bytes, command: str) -> Failure:
    """From the exit status of ssh and the end of its stderr."""
    said = errors.decode(errors="replace")
    last = clean(next((line.strip() for line in reversed(said.splitlines()) if line.strip()), ""), 200)
    if status == 127:
        return Failure(f"`{clean(command, 80)}` is not found there: set remote_command to its full path", "not set up")
    if status == 2 and "gpulock: unknown command 'stream'" in said:
        return Failure("its gpulock is too old for --host: upgrade it there", "other version")
    if status == 2 and "gpulock: unknown command 'remote'" in said:
        return Failure("it runs gpulock 0.1.0, which can be watched but takes no jobs from here", "other version")
    if status == 255 and "Host key verification failed" in said:
        return Failure("its host key is unknown or has changed: check it with plain ssh", "not set up")
    if status == 255 and ("Permission denied (" in said or "Too many authentication failures" in said):
        return Failure("login refused: ssh has to get in without a prompt, by a key or an agent", "not set up")
    if not status or status > 128:
        return Failure((status == 255 and last.removeprefix("ssh: ")) or "the connection was closed")
    return Failure(last or f"`{clean(command, 80)}` ended with status {status}")
