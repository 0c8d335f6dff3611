"""How a job is told to stop, and how long it then has."""

import signal
from typing import NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError

PREEMPTIBLE_GRACE_SECONDS = 120.0
LONGEST_PREEMPTIBLE_GRACE_SECONDS = 3600.0  # a regular job waits that long for GPUs that are its due
# The others report a fault, or don't end a program that has no handler.
_NAMES = "TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU", "ABRT", "KILL"
SIGNALS = {name: int(signal.Signals[f"SIG{name}"]) for name in _NAMES}


class Stopping(NamedTuple):
    signal: int = SIGNALS["TERM"]
    grace: float | None = None  # seconds, if the user gave any
    preemptible: bool = False

    def grace_under(self, kill_grace: float) -> float:
        """The seconds from the signal to KILL, given that setting."""
        if self.grace is not None:
            return self.grace
        return PREEMPTIBLE_GRACE_SECONDS if self.preemptible else kill_grace


def parse_signal(text: str) -> int:
    """Reads a name such as USR1 or sigusr1, or a number."""
    word = text.strip().upper().removeprefix("-").removeprefix("SIG")
    for name, number in SIGNALS.items():
        if word in (name, str(number)):
            return number
    raise UsageError(f"'{clean(text, 40)}' is not a signal to stop a job with; those are {', '.join(SIGNALS)}")


def known_signal(number: int | None) -> int:
    """The stored number if `--signal` takes it, or else TERM."""
    return number if number is not None and number in SIGNALS.values() else SIGNALS["TERM"]
