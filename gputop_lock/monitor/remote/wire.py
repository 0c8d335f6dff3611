"""What `gpulock stream` prints: a line for each Snapshot, with only what is new since the line before. Pure.

In each of a Snapshot's lists, `{"keep": [first, count]}` stands for that run of the previous line's items.
"""

import re
from collections.abc import Sequence
from typing import Any

from gputop_lock.base.fields import Fields, compact
from gputop_lock.model import Alert, Event, Gpu, Job, Sample, Snapshot
from gputop_lock.monitor.remote.host import other_format
from gputop_lock.monitor.remote.values import decoder, encode
from gputop_lock.records.archive import Past

FORMAT = 1
MAX_LINE_BYTES = 16 << 20
# Anywhere in a line, as a login script's last words may lack their newline.
START = re.compile(rb"gpulock-stream ([0-9]{1,6}) ([!-~]{1,40}) ")
_LISTS = {"gpus": Gpu, "running": Job, "waiting": Job, "alerts": Alert, "history": Sample, "events": Event}
_MOST_GPUS, _MOST_ITEMS = 256, 5000
_JOBS_OF_SAMPLE = Sample._fields.index("jobs")


class OtherFormatError(Exception):
    """The other side speaks a format that this release does not."""


class GarbledError(Exception):
    """A line is lost or damaged, so the lines after it have nothing to build on."""


class Encoder:
    def __init__(self, release: str) -> None:
        self._start = f"gpulock-stream {FORMAT} {release} ".encode()
        self._count = 0
        self._sent: dict[str, Sequence[Any]] = {}

    def line(self, snapshot: Snapshot, past: Past | None = None) -> bytes:
        nothing: dict[str, Any] = dict.fromkeys(_LISTS, ())
        described = encode(snapshot._replace(**nothing))
        described |= {name: self._changes(name, getattr(snapshot, name)) for name in _LISTS}
        frame = {"n": self._count, "snapshot": described}
        if past:
            frame["past"] = {"span": past.span, "step": past.step, "samples": self._changes("past", past.samples)}
        self._count += 1
        return self._start + compact(frame) + b"\n"

    def _changes(self, name: str, items: Sequence[Any]) -> list[Any]:
        before, items = self._sent.get(name, ()), items[:_MOST_ITEMS]
        self._sent[name] = items
        places = {_key(item): place for place, item in enumerate(before)}
        changes: list[Any] = []
        run: list[int] = []
        for at, item in enumerate(items):
            place = places.get(_key(item))
            if place is None or (before[place] is not item and before[place] != item):
                run = []
                same_jobs = at and isinstance(item, Sample) and item.jobs == items[at - 1].jobs
                changes.append(encode(item._replace(jobs=None) if same_jobs else item))
            elif run and sum(run) == place:
                run[1] += 1
            else:
                changes.append({"keep": (run := [place, 1])})
        return changes


def _key(item: Any) -> object:
    """Where to look for an item in the previous line."""
    return (
        getattr(item, "at", None) or getattr(item, "id", None) or getattr(item, "uuid", None) or getattr(item, "key", 0)
    )


class Decoder:
    def __init__(self) -> None:
        self.release = ""  # the other side's
        self.past: Past | None = None
        self._count = 0
        self._received: dict[str, list[Any]] = {}  # with None for an item that was refused, so that places agree

    def read(self, line: bytes) -> Snapshot | None:
        """None for a line that is no part of the stream."""
        if not (start := START.search(line)):
            return None
        self.release = start[2].decode()
        if int(start[1]) != FORMAT:
            raise OtherFormatError(other_format(self.release, int(start[1]), FORMAT))
        frame = Fields.parse(line[start.end() :])
        described = frame.table("snapshot")
        bare = decoder(Snapshot)({key: raw for key, raw in described.raw.items() if key not in _LISTS})
        if frame.whole("n") != self._count or described.number("at") is None:
            raise GarbledError
        self._count += 1
        if past := frame.table("past"):
            samples = self._restored("past", Sample, past.items("samples", _MOST_ITEMS))
            span, step = (min(past.number(key) or 0, 2**25) for key in ("span", "step"))
            self.past = Past(span, step, samples) if span >= 1 and step >= 1 else None
        lists: dict[str, Any] = {
            name: self._restored(name, kind, described.items(name, _MOST_ITEMS)) for name, kind in _LISTS.items()
        }
        # A sampler that fails before its first reading knows no viewer, and says why among the problems.
        bare = bare or Snapshot(min(described.raw["at"], 2**33), "", -1, problems=described.texts("problems", 400))
        snapshot: Snapshot = bare._replace(**lists | {"gpus": lists["gpus"][:_MOST_GPUS]})
        return snapshot

    def _restored(self, name: str, kind: type, changes: list[Any]) -> tuple[Any, ...]:
        before, decode = self._received.get(name, []), decoder(kind)
        items: list[Any] = []
        for change in changes:
            match change:
                case {"keep": [int(first), int(count)]}:
                    items += before[first : first + count]
                case list() if kind is Sample and change[_JOBS_OF_SAMPLE : _JOBS_OF_SAMPLE + 1] == [None]:
                    change[_JOBS_OF_SAMPLE] = {}
                    sample = decode(change)
                    items.append(sample._replace(jobs=items[-1].jobs) if sample and items and items[-1] else sample)
                case _:
                    items.append(decode(change))
            if len(items) >= _MOST_ITEMS:
                break
        self._received[name] = items[:_MOST_ITEMS]
        accepted = [item for item in self._received[name] if item is not None]
        return tuple(sorted(accepted, key=lambda item: item.at) if kind in (Sample, Event) else accepted)
