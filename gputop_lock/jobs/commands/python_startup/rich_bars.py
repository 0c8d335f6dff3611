"""Writes Rich's live displays to stderr as plain text, where Rich itself would show nothing until they end.

This runs in the job's own Python, 3.7 or later, and so imports nothing of gpulock's.
"""

from __future__ import annotations

import functools
import os
import re
import time
from contextlib import suppress
from typing import Any

_LOOK_SECONDS = 0.2
_SHORTEST_GAP, _LONGEST_GAP = 1.0, 10.0  # between lines of a log
_COLUMNS = 400  # enough that no value is cut or wrapped
_MOST_ROWS = 20
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
# Clocks, rates, spinners and pulsing bars move while a job hangs, too.
_NO_NEWS = re.compile(r"[\d-]+(?::[\d-]+)+|[\d.]+ ?\w*/s\b|[\W_]", re.ASCII)
_BAR = re.compile("[━╸╺]{11,}")
_began = time.monotonic()


def gap_after(seconds: float) -> float:
    """The least time between two lines of a log, so long into the job."""
    return min(max(_SHORTEST_GAP, seconds / 30), _LONGEST_GAP)


def in_place(rows: list[str]) -> str:
    """Draws each row on the same line, the first one last, and leaves the cursor behind it.

    Wrapping is off meanwhile: the terminal cuts a long row, and gpulock still reads all of it.
    """
    return "\x1b[?7l" + "".join(f"\r{row}\x1b[K" for row in reversed(rows)) + f"\x1b[?7h\r\x1b[{len(rows[0]) + 1}C"


class _Echo:
    """Follows one live display."""

    def __init__(self) -> None:
        self._looked_at = self._written_at = time.monotonic()
        self._written = ""
        self._not_finite = 0
        self._drawn = False

    def refresh(self, live: Any, last: bool = False) -> None:
        now = time.monotonic()
        if now < self._looked_at + _LOOK_SECONDS and not last:
            return
        self._looked_at = now
        rows = _rows(live)
        text = "\n".join(rows)
        news, not_finite = _NO_NEWS.sub("", text), len(_NOT_FINITE.findall(text))
        if news == self._written or not re.search(r"\d", news):
            return
        if os.isatty(2) and os.environ.get("TERM") != "dumb":
            _write(in_place(rows))
            self._drawn = True
        elif last or not_finite > self._not_finite or now >= self._written_at + gap_after(now - _began):
            _write(text + "\n")
        else:
            return
        self._written, self._written_at, self._not_finite = news, now, not_finite

    def end(self, live: Any) -> None:
        if self._written:  # or an earlier line would pass for the result, where Rich wraps its own last frame
            self.refresh(live, last=True)
        if self._drawn:
            _write("\r\x1b[K")


def _rows(live: Any) -> list[str]:
    console = live.console
    lines = console.render_lines(live.renderable, console.options.update(width=_COLUMNS), pad=False)
    rows = (" ".join("".join(part.text for part in line if not part.control).split()) for line in lines)
    return [_BAR.sub("━" * 10, row) for row in rows if re.search(r"\w", row)][:_MOST_ROWS]


def _write(text: str) -> None:
    os.write(2, text.encode(errors="replace"))


def _is_hidden(live: Any) -> bool:
    """Whether the display is meant for the job's output, and Rich does not draw it there."""
    console = live.console
    if console.is_interactive or console.is_jupyter or console.quiet or getattr(live, "_nested", False):
        return False
    chosen = os.environ.get("TTY_COMPATIBLE") or os.environ.get("TTY_INTERACTIVE")
    return not chosen and console.file.fileno() in (1, 2)


def extend(live_class: Any) -> None:
    """Adds to `rich.live.Live`. Whatever goes wrong in the additions, the job does not notice."""
    refresh, stop = live_class.refresh, live_class.stop

    @functools.wraps(refresh)
    def refresh_and_echo(live: Any, *arguments: Any, **options: Any) -> Any:
        result = refresh(live, *arguments, **options)
        with suppress(Exception), live._lock:
            if live._started and _is_hidden(live):
                vars(live).setdefault("_gpulock_echo", _Echo()).refresh(live)
        return result

    @functools.wraps(stop)
    def end_and_stop(live: Any, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception), live._lock:
            vars(live).pop("_gpulock_echo").end(live)
        return stop(live, *arguments, **options)

    if not hasattr(live_class, "_gpulock_extended"):  # as by the gpulock of an outer job
        live_class.refresh, live_class.stop, live_class._gpulock_extended = refresh_and_echo, end_and_stop, True
