"""What stdout can show."""

import os
import sys


def shows_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def terminal_columns() -> int | None:
    """Measures the terminal. None if stdout is none, or has no size."""
    return os.get_terminal_size(1).columns or None if os.isatty(1) else None
