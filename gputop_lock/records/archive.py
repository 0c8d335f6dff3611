"""The long history: a month of peaks, in files that each user appends to in their own folder.

A sample goes into the finest file. Once a line falls into a new step of the next coarser file, the lines of the step
before are combined into one line there. All that this takes is in the files, so any process can carry on from any
other, and a reader finds in the finer files whatever has not been passed on yet.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.base.failures import surviving
from gputop_lock.base.files import KEPT_FILE_MODE, Folder, append_line, closing, tail
from gputop_lock.base.folders import Folders
from gputop_lock.model import Sample, Snapshot
from gputop_lock.records.archive_lines import Peaks, as_sample, combined, decode_peaks, encode_peaks, peaks_of, time_of
from gputop_lock.records.history import SPAN_SECONDS, STEP_SECONDS

MAX_FILE_BYTES = 8 << 20


class Tier(NamedTuple):
    step: int  # seconds; divides the next tier's
    lines: int  # kept by count and not by age, so that a jump of the clock deletes nothing

    @property
    def name(self) -> str:
        return f"peaks-{self.step}s.jsonl"


TIERS = (Tier(1, 60), Tier(15, 720), Tier(180, 960), Tier(1800, 1488))
LONGEST_SPAN = float(TIERS[-1].step * TIERS[-1].lines)


class Past(NamedTuple):
    span: float
    step: float  # each sample holds the peaks from its `at` to this many seconds later
    samples: tuple[Sample, ...]  # oldest first; a step in which nobody sampled has none

    @classmethod
    def recent(cls, snapshot: Snapshot, span: float = SPAN_SECONDS) -> "Past":
        """For spans of up to ten minutes, which a Snapshot has in full."""
        return cls(span, STEP_SECONDS, snapshot.history)


class Archive:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders

    def add(self, snapshot: Snapshot) -> None:
        """For whoever has just written this Snapshot to the shared history. Never raises."""
        with surviving("adding to the long history"), suppress(OSError):  # as on a full disk
            if snapshot.driver.state == "ok" and (peaks := peaks_of(snapshot)):
                _append(self._folders.my_records(), 0, int(snapshot.at), peaks)


def _append(mine: Folder, level: int, at: int, peaks: Peaks) -> None:
    tier, coarser = TIERS[level], TIERS[min(level + 1, len(TIERS) - 1)]
    with closing(mine.open_or_make(tier.name, os.O_RDWR | os.O_APPEND, KEPT_FILE_MODE)) as fd:
        lines = _lines(fd)
        pending = _last_step(lines, coarser.step) if coarser is not tier else []
        # Before the new line: if this process dies in between, the next one merely repeats it.
        if pending and (began := pending[0][0] // coarser.step * coarser.step) != at // coarser.step * coarser.step:
            with suppress(OSError):
                _append(mine, level + 1, began, combined(decode_peaks(line) for _, line in pending))
        new = encode_peaks(at, peaks)
        if len(lines) < 1.25 * tier.lines and os.fstat(fd).st_size + len(new) + 2 <= MAX_FILE_BYTES:
            append_line(fd, new)
        else:
            kept = b"\n".join([*lines[-tier.lines :], new, b""])
            too_much = len(kept) - MAX_FILE_BYTES * 3 // 4
            mine.replace(tier.name, kept[kept.find(b"\n", too_much) + 1 :] if too_much > 0 else kept, KEPT_FILE_MODE)


def _lines(fd: int) -> list[bytes]:
    content = tail(fd, MAX_FILE_BYTES)
    return content.rstrip(b"\n").rsplit(b"\n", 2 * TIERS[-1].lines) if content else []


def _last_step(lines: list[bytes], step: int) -> list[tuple[int, bytes]]:
    """The lines at the end that fall into one step of the coarser file: they are not in it yet."""
    found: list[tuple[int, bytes]] = []
    for line in reversed(lines):
        if (at := time_of(line)) is not None:
            if found and at // step != found[0][0] // step:
                break
            found.append((at, line))
    return found[::-1]


def read_archive(folders: Folders, span: float, now: float, labels: Mapping[str, str]) -> Past:
    """Everyone's peaks of the last `span` seconds, as finely as they are kept for that long.

    `labels` gives each GPU's label by its UUID. The first sample may begin up to a step before the span does.
    """
    level = next((at for at, tier in enumerate(TIERS) if at and tier.step * tier.lines >= span), len(TIERS) - 1)
    step = TIERS[level].step
    by_step: defaultdict[int, Peaks] = defaultdict(dict)
    for _, folder in folders.everyones_records():
        for at, line in _dated_lines(folder, level):
            if (now - span) // step * step <= at <= now + 1:
                by_step[at // step] = combined((by_step[at // step], decode_peaks(line)))
    samples = (as_sample(float(number * step), by_step[number], labels) for number in sorted(by_step))
    return Past(span, step, tuple(sample for sample in samples if sample.gpus))


def _dated_lines(folder: Folder, level: int) -> Iterator[tuple[int, bytes]]:
    """Finest first, the way in which lines travel, so that none slips by while its owner passes it on."""
    for at, tier in enumerate(TIERS[: level + 1]):
        try:
            with closing(folder.open(tier.name)) as fd:
                lines = _lines(fd)
        except OSError:
            continue
        if at < level:
            yield from _last_step(lines, TIERS[at + 1].step)
        else:
            yield from ((time, line) for line in lines if (time := time_of(line)) is not None)
