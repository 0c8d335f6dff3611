"""Turns a job's output into its progress and findings."""

import re
from contextlib import suppress
from copy import copy, deepcopy

from gputop_lock.autopilot.training.course import Course
from gputop_lock.autopilot.training.failures import (
    is_launchers,
    read_bad_code,
    read_complaint,
    read_failure,
    read_interrupt,
    read_last_words,
)
from gputop_lock.autopilot.training.fields import Counter, Loss, Reading, read_fields
from gputop_lock.autopilot.training.layouts import Parsed
from gputop_lock.autopilot.training.lines import Lines
from gputop_lock.autopilot.training.marks import Mark, read_mark
from gputop_lock.autopilot.training.names import Role
from gputop_lock.autopilot.training.patterns import Pattern, number
from gputop_lock.autopilot.training.run import RECOVERY, REPORTED, Run
from gputop_lock.autopilot.training.standing import Standing
from gputop_lock.autopilot.training.stretches import Column, Stretches
from gputop_lock.autopilot.training.tables import Table
from gputop_lock.autopilot.training.totals import Totals, command_totals, printed_totals
from gputop_lock.model import Finding, Progress

_ESCAPE = Pattern(r"\x1b(?:\[[0-9;?]{0,40}+[ -~]?|\][^\x07\x1b]{0,200}+\x07?)?")
# A bar leaves its line open, so the next message lands behind it.
_BAR_END = Pattern(r"\[[\d:]{4,9}+(?:<[\d:?]{1,9}+)?, [^\[\]]{0,400}+\](?=\S)")
_QUOTED_TEXT = Pattern(
    r"\W{0,8}(?:\[[^\]]{0,40}\] ?){0,3}(?:sample|generat|prompt|completion|response|output|text|prediction|reference"
    r"|input|question|answer|user|assistant|decoded|hyp|source|target)"
    r"[\w #]{0,24}[\"']?[\]:>=]++ *+(?:[\"'“]|(?:[a-z']++,? ){3})"
)
_CURSOR_UP = b"\x1b[A"  # ends each frame of a tqdm bar that is drawn under another
_START = Pattern(
    r"\b(?:(?:start|begin)\w{0,4}+|running) (?:to |the )?train(?:ing)?\b(?! epoch)"
    r"|\btraining (?:start|beg[iau]n)"
)
_LONGEST_REPORT = 600  # a longer line with a step and a loss may be a list of settings
_IN_FLIGHT = 2000  # readings that can wait in one pipe while a failure is read from the other


class LogWatcher:
    """Give it the bytes of each stream in order; ask for `progress()` at any time."""

    def __init__(self, loss_pattern: str = "", command: str = "", *, bulk: bool = True) -> None:
        """`command` is the job's command line, which may hold its total of steps or epochs.

        Without `bulk`, every line is parsed in full, to the same result.
        """
        self._own = re.compile(loss_pattern) if loss_pattern else None
        self._streams: dict[int, Lines] = {}
        self._table = Table()
        self._stretches = Stretches(self._parse_steady, self._take_steady, lambda: self._table.columns)
        self._bulk = bulk and not self._own  # a user's pattern may tell lines apart by their digits
        self._run = Run()
        self._preview: Run | None = None  # the run as it would be with the unfinished lines
        self._course = Course(command_totals(command) if command else Totals())
        self._course_preview: Course | None = None
        self._reported: tuple[int | None, int | None] = None, None  # step and total
        self._previewed: list[bytes] = []
        self._readings = 0
        self._interrupted_at: int | None = None  # `readings` at a Ctrl-C, if that was the latest exception
        self._heard: dict[int, int] = {}  # `readings` at each stream's latest line of interest
        self._written: dict[int, int] = {}  # and at its latest output of any kind
        self._failed: tuple[int, int] | None = None  # the stream of a failure since the last pause, and `readings` then

    def feed(self, chunk: bytes, stream: int = 0) -> None:
        for line in self._lines(stream).feed(chunk):
            self._preview = self._course_preview = None
            self._read(line, stream)
        if chunk.strip():
            self._written[stream] = self._run.readings

    def skim(self, chunk: bytes, stream: int = 0) -> None:
        """Keeps only the tail of a flood, for the next `feed`, `settle` or `finish` to read."""
        self._lines(stream).skim(chunk)

    def settle(self) -> None:
        """Shows what the unfinished lines say. They count for good only once they end."""
        for stream in self._streams:
            self.feed(b"", stream)
        self._failed = None
        unfinished = [lines.unfinished() for lines in self._streams.values()]
        if (self._preview or self._course_preview) and unfinished == self._previewed:
            return
        table = deepcopy(self._table) if self._table.open else Table()
        self._course_preview = course = deepcopy(self._course) if any(unfinished) else None
        readings = []
        for line in unfinished:
            for piece in _pieces(line):
                reading = self._reading(piece, piece.lower(), table)
                mark = _mark(line, piece.lower(), reading)
                if course and mark and mark.bar:  # another line may yet get its total
                    course.take(mark)
                if reading:
                    readings.append(_placed(reading, mark, self._course))
        self._preview, self._previewed = deepcopy(self._run) if readings else None, unfinished
        if self._preview:
            for reading in readings:
                self._preview.take(reading, after_failure=False)

    def finish(self) -> None:
        self._preview = self._course_preview = None
        for stream in self._streams:
            self.feed(b"\n", stream)
        for stream in self._streams:
            # A traceback on stderr that training on stdout outlived was caught.
            outlived = self._run.readings - self._heard.get(stream, self._run.readings) > RECOVERY
            failure = read_last_words(self._last_lines(stream))
            if failure and not outlived and not self._follows_interrupt(failure):
                self._run.fail(failure)

    def complaint(self) -> str:
        """Why the program gave up, if it said so at the end of a stream and did not train on. Call `finish` first."""
        recent = (stream for stream, at in self._written.items() if self._run.readings - at <= RECOVERY)
        return next(filter(None, (read_complaint(self._last_lines(each)) for each in sorted(recent, reverse=True))), "")

    def report(self, step: int | None = None, loss: float | None = None, total: int | None = None) -> None:
        self._preview = self._course_preview = None
        self._reported = self._reported[0] if step is None else step, total or self._reported[1]
        if step is not None:
            self._course.take(Mark(REPORTED, step, has_loss=loss is not None, trains=True))
        losses = () if loss is None else (Loss(REPORTED, Role.OWN, float(loss)),)
        self._run.take(Reading(Counter() if step is None else Counter(REPORTED, int(step)), losses))

    def progress(self) -> Progress:
        return (self._preview or self._run).progress()

    def standing(self) -> Standing:
        """How much of the whole run is done."""
        step, total = self._reported
        if step is not None and total:
            return Standing(step / total, basis=(total,)) if 0 <= step <= total else Standing()
        course = self._course_preview or self._course
        if course.is_only_announced and self._run.findings():
            return Standing(0.0)  # it failed before its first step
        return course.standing()

    @property
    def readings(self) -> int:
        """Grows whenever a step or a loss moves."""
        self._readings = max(self._readings, (self._preview or self._run).readings)
        return self._readings

    def _lines(self, stream: int) -> Lines:
        if stream not in self._streams:
            thin = self._stretches.others if self._bulk else None
            self._streams[stream] = Lines(lambda: self._own is not None or self._table.open, thin)
        return self._streams[stream]

    def _last_lines(self, stream: int) -> list[str]:
        return [piece for line in self._streams[stream].last() for piece in _pieces(line)]

    def _read(self, line: bytes, stream: int) -> None:
        self._heard[stream] = self._run.readings
        for piece in _pieces(line):
            lowered = piece.lower()
            reading = self._reading(piece, lowered, self._table)
            mark = _mark(line, lowered, reading)
            if reading:
                reading = _placed(reading, mark, self._course)
                failed_on, readings = self._failed or (stream, 0)
                self._run.take(reading, after_failure=failed_on == stream or self._run.readings > readings + _IN_FLIGHT)
            if mark:
                self._course.take(mark)
            if _may_hold_settings(lowered, mark):
                self._read_settings(lowered)
            self._read_failures(piece, lowered, stream)

    def _read_failures(self, line: str, lowered: str, stream: int) -> None:
        if (interrupt := read_interrupt(line)) is not None:
            self._interrupted_at = self._run.readings if interrupt else None
        failure = read_failure(line, lowered)
        if failure and not _QUOTED_TEXT.re.match(lowered) and not self._follows_interrupt(failure):
            self._run.fail(failure)
            self._failed = stream, self._run.readings
        elif failure := read_bad_code(line):
            self._run.fail_anew(failure)

    def _follows_interrupt(self, failure: Finding) -> bool:
        at = self._interrupted_at
        return at is not None and self._run.readings - at <= RECOVERY and is_launchers(failure)

    def _parse_steady(self, line: bytes) -> Parsed | None:
        """What a line says if it does nothing but count and give losses. Changes no state."""
        piece, *others = _pieces(line) or [""]
        lowered, table = piece.lower(), copy(self._table)
        if table.open and not table.row(lowered):
            return None  # it counts towards the table's end
        reading = self._reading(piece, lowered, table)
        mark = _mark(line, lowered, reading) or Mark()  # a bare step, as on the line above its loss, has none
        if others or not reading or table.columns != self._table.columns:
            return None
        if _may_hold_settings(lowered, mark) and (printed_totals(lowered) != Totals() or _START.re.search(lowered)):
            return None
        fails = read_failure(piece, lowered) or read_bad_code(piece) or read_interrupt(piece) is not None
        return None if fails else (reading, mark)

    def _take_steady(self, columns: list[Column], order: list[int]) -> bool:
        steady = self._course.is_steady(columns) and self._run.is_steady(columns)
        if steady:
            self._course.take_steady(columns)
            self._run.take_steady(columns, order)
        return steady

    def _read_settings(self, line: str) -> None:
        if ("step" in line or "epoch" in line or "iter" in line or "update" in line) and (
            totals := printed_totals(line)
        ) != Totals():
            self._course.set_totals(totals)
            if totals.are_named:
                self._run.announce(f"{totals.steps.value} {totals.epochs.value}")
        if "train" in line and _START.re.search(line):
            self._run.announce("start")

    def _reading(self, line: str, lowered: str, table: Table) -> Reading | None:
        if self._own and (own := _read_own(self._own, line, lowered)):
            return own
        if table.open and (row := table.row(lowered)):
            return row
        if _QUOTED_TEXT.re.match(lowered):
            return None
        reading = read_fields(lowered)
        if "loss" in lowered and not (reading and reading.losses):
            table.header(lowered)
        return reading


def _mark(line: bytes, lowered: str, reading: Reading | None) -> Mark | None:
    mark = read_mark(lowered, reading)
    return mark._replace(nested=True) if mark and _CURSOR_UP in line else mark


def _may_hold_settings(lowered: str, mark: Mark | None) -> bool:
    return not (mark and (mark.bar or (mark.loop and mark.trains))) or len(lowered) > _LONGEST_REPORT


def _placed(reading: Reading, mark: Mark | None, course: Course) -> Reading:
    """Without its losses, if only its place in the run shows that they are a validation's."""
    if reading.losses and mark and course.is_validation(mark) and reading.losses[0].role is not Role.OWN:
        return reading._replace(losses=(), aside=True)
    return reading


def _pieces(line: bytes) -> list[str]:
    """The line as plain text: a bar, and what was printed behind it, apart."""
    text = line.decode(errors="replace")
    if "\x1b" in text:
        text = _ESCAPE.re.sub("", text)
    if bar := _BAR_END.re.search(text):
        return [text[: bar.end()], text[bar.end() :]]
    return [text] if text else []


def _read_own(pattern: re.Pattern[str], line: str, lowered: str) -> Reading | None:
    found = pattern.search(line)
    if not found:
        return None
    named = found.groupdict()
    group = pattern.groupindex.get("loss", 2 if pattern.groupindex.get("step") == 1 else 1)
    reading = read_fields(lowered) or Reading()
    with suppress(ValueError):
        reading = reading._replace(counter=Counter("step", int((named.get("step") or "")[:18].replace(",", ""))))
    if group > pattern.groups:
        return reading  # the pattern names only the step
    value = number((found[group] or "").lower().strip(" \"',;").rstrip("."))
    return None if value is None else reading._replace(losses=(Loss("own", Role.OWN, value),))
