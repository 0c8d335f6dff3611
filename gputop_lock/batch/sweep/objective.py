"""Reads a trial's value from its output or a file: as it runs, for the pruner, and when it has ended."""

import math
import os
import re
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.autopilot.training.watcher import LogWatcher
from gputop_lock.base.text import clean
from gputop_lock.batch.tasks import OWN_LINE, SLURMS_LINES

_CHUNK_BYTES = 1 << 17
_MAX_LINE_BYTES = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_EXACT_BITS = 6  # steps up to 64 are all kept; after that, 32 for each doubling


class Metric(NamedTuple):
    file: str = ""  # in the trial's folder; empty for its output
    pattern: str = ""  # empty for the training loss
    require: str = ""


class _Lines:
    """Follows a file that grows, and gives the trial's own lines of it."""

    def __init__(self, path: str) -> None:
        self._path, self._offset, self._partial = path, 0, b""

    def read(self) -> list[str] | None:
        """Those that one more piece ends. None if there was no piece."""
        chunk = b""
        with suppress(OSError):
            if os.path.isfile(self._path):
                with open(self._path, "rb") as file:
                    chunk = os.pread(file.fileno(), _CHUNK_BYTES, self._offset)
        self._offset += len(chunk)
        *lines, partial = (self._partial + chunk).replace(b"\r", b"\n").split(b"\n")
        self._partial = partial[-_MAX_LINE_BYTES:]
        return _own(lines) if chunk else None

    def unfinished(self) -> list[str]:
        return _own([self._partial])


class Objective:
    def __init__(self, metric: Metric, path: str, loss_pattern: str, output: str = "") -> None:
        """`output` is the trial's log, if a NaN loss in it is to fail the trial whatever its metric is."""
        self._metric, self._path, self._lines = metric, path, _Lines(path)
        self._pattern = re.compile(metric.pattern) if metric.pattern else None
        self._watcher = LogWatcher(loss_pattern)
        self._output = _Lines(output) if output and (metric.pattern or metric.file) else None
        self._output_watcher = LogWatcher(loss_pattern)
        self._required = not metric.require
        self._matched: str | None = None
        self._step = self._readings = 0
        self.curve: dict[int, float] = {}  # thinned to the same steps in every trial, so that they can be compared

    def read(self) -> bool:
        """One more piece. False if there was none."""
        lines, output = self._lines.read(), self._output.read() if self._output else None
        self._take_all(lines or [], output or [])
        return lines is not None or output is not None

    def read_to_the_end(self) -> None:
        while self.read():
            pass
        self._take_all(self._lines.unfinished(), self._output.unfinished() if self._output else [])

    @property
    def fault(self) -> str:
        """Set once the trial's loss has turned NaN or infinite."""
        findings = (*self._watcher.progress().findings, *self._output_watcher.progress().findings)
        return next((finding.message for finding in findings if finding.kind == "nan"), "")

    def result(self, reported_loss: float | None) -> float | str:
        """The value, or why there is none. `reported_loss` is one that came through the Python API."""
        if fault := self.fault:
            return fault
        source = clean(self._metric.file, 100) or "the output"
        if self._metric.file and not os.path.isfile(self._path):
            return f"no result: {source} was not written"
        if not self._required:
            return f"no result: '{clean(self._metric.require, 60)}' is not in {source}"
        if not self._pattern:
            progress = self._watcher.progress()
            # A crash too, whose status a `| tee` may have hidden.
            if failure := next((each.message for each in progress.findings if each.kind != "diverging"), None):
                return failure
            loss = reported_loss if progress.loss is None and not self._metric.file else progress.loss
            return f"no result: no loss in {source}" if loss is None else loss
        if self._matched is None:
            return f"no result: the pattern matches no line of {source}"
        value = _number(self._matched)
        return f"the result is '{clean(self._matched, 40)}', not a finite number" if value is None else value

    def _take_all(self, lines: list[str], output: list[str]) -> None:
        for line in lines:
            self._take(line)
        self._output_watcher.feed("".join(f"{line}\n" for line in output).encode())

    def _take(self, text: str) -> None:
        self._required = self._required or self._metric.require in text
        if self._pattern:
            for found in self._pattern.finditer(text):
                self._matched = found[self._pattern.groupindex.get("value", min(1, self._pattern.groups))] or ""
                self._mark(None, _number(self._matched))
            return
        self._watcher.feed(f"{text}\n".encode())
        if self._watcher.readings != self._readings:
            self._readings, progress = self._watcher.readings, self._watcher.progress()
            self._mark(progress.step, progress.loss)

    def _mark(self, step: int | None, value: float | None) -> None:
        """Values are counted where there is no step, or where it starts again with each epoch."""
        if value is not None:
            self._step = max(self._step + 1, step or 0)
            spare = max(0, self._step.bit_length() - _EXACT_BITS)
            self.curve.setdefault(self._step >> spare << spare, value)


def _own(lines: list[bytes]) -> list[str]:
    texts = (_COLOUR.sub("", line.decode(errors="replace")) for line in lines)
    return [text for text in texts if text and not text.startswith((OWN_LINE, *SLURMS_LINES))]


def _number(text: str) -> float | None:
    with suppress(ValueError):
        value = float(text.strip(" \t\"',;").rstrip(".%"))
        return value if math.isfinite(value) else None
    return None
