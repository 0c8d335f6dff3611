"""The shared `history.jsonl`: the last quarter of an hour or so, written by whoever happens to be running."""

import fcntl
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter

from gputop_lock.base.fields import Fields
from gputop_lock.base.files import Folder, append_line, closing, tail, try_lock, unlock
from gputop_lock.base.folders import HISTORY, HISTORY_LOCK
from gputop_lock.model import Sample, Snapshot
from gputop_lock.records.samples import SampleDecoder, encode_sample

STEP_SECONDS = 2.0
SPAN_SECONDS = 600.0
_FUTURE_SECONDS = 60.0
_MOST_LINES, _LINES_KEPT = 500, 400
_MAX_BYTES = 16 << 20
_TAIL_BYTES = 1 << 17
_AT = re.compile(rb'\{"at":([0-9]{1,15})[,.]')
_AT_AFTER_NEWLINE = re.compile(b"\n" + _AT.pattern)  # found many times faster than with ^
_time = attrgetter("at")


class HistoryWriter:
    def __init__(self, state: Folder) -> None:
        self._state = state
        self._counted: tuple[int, int, bytes, int] = 0, 0, b"", 0  # inode, bytes, how they end, lines
        self._seen: list[int] = []  # the times of the last samples in the file, when it was last looked at

    def is_due(self, now: float, gap: float = STEP_SECONDS) -> bool:
        if not _all_far(self._seen, now, gap):
            return False
        try:
            with closing(self._state.open(HISTORY)) as fd:
                self._seen = _last_times(fd)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return _all_far(self._seen, now, gap)

    def append(self, snapshot: Snapshot) -> bool:
        """Adds a sample. False if someone else was quicker, or the file can't be written."""
        with suppress(OSError), closing(self._state.open_or_make(HISTORY, os.O_RDWR | os.O_APPEND)) as fd:
            guard = self._guard()
            try:
                # Whoever has the guard may be stopped. Then samples go on, further apart, up to the size limit.
                gap = STEP_SECONDS if guard is not None else 2 * STEP_SECONDS
                if guard is not None:
                    self._trim(fd)
                if not _all_far(_last_times(fd), snapshot.at, gap) or os.fstat(fd).st_size > _MAX_BYTES:
                    return False
                append_line(fd, encode_sample(snapshot))
                self._seen = [int(snapshot.at * 1000)]
                return True
            finally:
                if guard is not None:
                    unlock(guard)
        return False

    def _guard(self) -> int | None:
        with suppress(OSError):
            fd = self._state.open_or_make(HISTORY_LOCK)
            if try_lock(fd, fcntl.LOCK_EX):
                return fd
            os.close(fd)
        return None

    def _trim(self, fd: int) -> None:
        """Drops the oldest lines in place, because only its owner could replace the file."""
        if os.fstat(fd).st_size <= _MAX_BYTES and self._count_lines(fd) < _MOST_LINES:
            return
        lines = [line for line in tail(fd, _MAX_BYTES // 2).split(b"\n")[:-1] if _AT.match(line)]
        kept = b"".join(line + b"\n" for line in lines[1 - _LINES_KEPT :])
        with closing(self._state.open(HISTORY, os.O_WRONLY)) as rewriting:
            os.ftruncate(rewriting, os.pwrite(rewriting, kept, 0))

    def _count_lines(self, fd: int) -> int:
        found = os.fstat(fd)
        inode, counted, ending, lines = self._counted
        if inode != found.st_ino or os.pread(fd, len(ending), counted - len(ending)) != ending:
            counted, ending, lines = 0, b"", 0
        new = os.pread(fd, max(0, found.st_size - counted), counted)
        self._counted = found.st_ino, counted + len(new), _last_line(new) or ending, lines + new.count(b"\n")
        return self._counted[3]


def _last_line(content: bytes) -> bytes:
    """It begins with its time, so finding it again at the same place shows that the file was only added to."""
    return content[content.rfind(b"\n", 0, -1) + 1 :]


def _last_times(fd: int) -> list[int]:
    for limit in (1 << 13, _TAIL_BYTES):
        if found := _AT_AFTER_NEWLINE.findall(b"\n" + tail(fd, limit)):
            return list(map(int, found))
    return []


def _all_far(times: list[int], now: float, gap: float) -> bool:
    return all(abs(int(now * 1000) - at) >= gap * 1000 for at in times)


def standing_alerts(state: Folder) -> list[str]:
    """The keys of the alerts in the last two samples, of which one may have been taken as a job ended."""
    with suppress(OSError), closing(state.open(HISTORY)) as fd:
        lines = tail(fd, _TAIL_BYTES).rstrip().rsplit(b"\n", 2)[-2:]
        return [key for line in lines for key in Fields.parse(line).table("alerts").raw]
    return []


class HistoryReader:
    """Reads only what was added since the last call, and returns the very same tuple while nothing was."""

    def __init__(self, state: Folder) -> None:
        self._state = state
        self._decoder = SampleDecoder({})
        self._samples: tuple[Sample, ...] = ()
        self._offset, self._ending = 0, b""

    def read(self, now: float, labels: Mapping[str, str], span: float = SPAN_SECONDS) -> tuple[Sample, ...]:
        """Reads the samples of the last `span` seconds. What a call with a shorter span has dropped stays out."""
        if labels and labels != self._decoder.labels:
            self._decoder, self._samples, self._offset, self._ending = SampleDecoder(labels), (), 0, b""
        oldest, newest = now - min(span, SPAN_SECONDS) - 2 * STEP_SECONDS, now + _FUTURE_SECONDS
        samples = self._samples
        if lines := self._new_lines():
            samples = self._merged(lines[-2 * _MOST_LINES :], oldest, newest)[-2 * _MOST_LINES :]
        if samples and (samples[-1].at > newest or samples[0].at < oldest - (0 if lines else 2 * STEP_SECONDS)):
            samples = samples[bisect_left(samples, oldest, key=_time) : bisect_right(samples, newest, key=_time)]
        self._samples = samples
        return samples

    def _merged(self, lines: list[bytes], oldest: float, newest: float) -> tuple[Sample, ...]:
        """The samples so far and those of the lines, in order of time, and one for each time."""
        samples = list(self._samples)
        for line in lines:
            if found := _AT.match(line):  # spares the decoding of what is known, or not wanted
                place = bisect_left(samples, at := int(found[1]) / 1000, key=_time)
                if not oldest <= at <= newest or (place < len(samples) and samples[place].at == at):
                    continue
            if len(line) <= _TAIL_BYTES and (sample := self._decoder.decode(line)):
                place = bisect_left(samples, sample.at, key=_time)
                samples[place : bisect_right(samples, sample.at, place, key=_time)] = [sample]
        return tuple(samples)

    def _new_lines(self) -> list[bytes]:
        try:
            with closing(self._state.open(HISTORY)) as fd:
                size = os.fstat(fd).st_size
                intact = os.pread(fd, len(self._ending), self._offset - len(self._ending)) == self._ending
                start = max(self._offset if intact else 0, size - _MAX_BYTES)
                new = os.pread(fd, max(0, size - start), start)
        except OSError:
            return []
        if len(new) < _TAIL_BYTES:  # the last line may still be being written
            new = new[: new.rfind(b"\n") + 1]
        if new or not intact:
            self._offset, self._ending = start + len(new), _last_line(new)[-_TAIL_BYTES:]
        return new.splitlines()
