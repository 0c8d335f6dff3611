"""Another server, as the commands that act on jobs there see it."""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from gputop_lock.errors import GpulockError
from gputop_lock.jobs.notices import say
from gputop_lock.locks.tickets import NEW_ID_SHAPE
from gputop_lock.monitor.remote.calls import Call, Reply

_RECONNECTING_SECONDS = 60.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 4.0
_STEADY_SECONDS = 5.0  # after which the loss of a connection counts as a new outage
_SUGGESTED = re.compile(rf"`gpulock (logs|wait|cancel|update|rerun) (?={NEW_ID_SHAPE}\b)")


class Server(NamedTuple):
    name: str  # as the user gave it
    command: str  # Settings.remote_command

    def call(self, on_output: Callable[[bytes], object] = lambda _: None) -> Call:
        """One whose notices go to the user."""
        return Call(self.name, self.command, on_output, self.tell)

    def tell(self, notice: str) -> None:
        """Passes on one of its notices. A command that it suggests then works from here."""
        say(f"{self.name}: " + _SUGGESTED.sub(lambda found: f"{found[0]}{self.name}:", notice))

    def ask(self, request: dict[str, Any], is_wanted: Callable[[], bool]) -> Reply:
        """Drops its output and notices."""
        return Call(self.name, self.command).make(request, is_wanted)

    def insist(
        self,
        request: Callable[[], dict[str, Any]],
        on_output: Callable[[bytes], object] = lambda _: None,
        *,
        was_reached: bool = False,
        seconds: float = _RECONNECTING_SECONDS,
    ) -> Reply:
        """Asks again if the connection is lost, until the host has been out of reach for so long.

        For requests that may be repeated. One that never got through is not, unless the host `was_reached` before.
        """
        pause, deadline = 0.0, float("-inf")
        while True:
            began, reply = time.monotonic(), self.call(on_output).make(request())
            was_reached |= reply.was_sent
            if not reply.failure or not was_reached or reply.failure.lasting:
                return reply._replace(was_sent=was_reached)
            if not pause or (reply.was_sent and time.monotonic() > began + _STEADY_SECONDS):
                say(f"{self.name}: {reply.failure.cause}; connecting again")
                pause, deadline = _FIRST_PAUSE_SECONDS, time.monotonic() + seconds
            if time.monotonic() + pause > deadline:
                return reply._replace(was_sent=True)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def error_of(self, reply: Reply) -> GpulockError:
        """For a reply with a failure or an error."""
        if reply.failure:
            return GpulockError(f"{self.name}: {reply.failure.cause}")
        error = GpulockError(f"{self.name}: {reply.error}")
        error.exit_status = reply.status
        return error
