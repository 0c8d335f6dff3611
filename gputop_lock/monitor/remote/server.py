"""The far end of `--host`: prints Snapshots for as long as someone is there to read them."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress

from gputop_lock.base.fields import Fields
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.monitor.remote.wire import Encoder
from gputop_lock.monitor.sampler import Sampler
from gputop_lock.records.archive import LONGEST_SPAN, Past, read_archive

# A cut network closes nothing, so a client that has spoken once has to keep speaking.
CLIENT_SILENCE_SECONDS = 60.0
_PAST_REFRESH_SECONDS = 15.0
_MAX_REQUEST_BYTES = 4096


class Stream:
    def __init__(self, monitor: Monitor, interval: float, release: str, finish: Callable[[Snapshot], Snapshot]) -> None:
        """`finish` adds to each Snapshot what a viewer of another release can't work out."""
        self._folders = monitor.folders
        self._sampler = Sampler(monitor, interval, lambda snapshot: self._send(finish(snapshot)))
        self._encoder = Encoder(release)
        self._span = 0.0
        self._past_sent = 0.0, 0.0  # its span, and when

    def run(self) -> None:
        """Until stdin or stdout closes. Each line of stdin is a request, such as {"span": 3600, "refresh": true}."""
        self._sampler.start()
        poller = select.poll()
        poller.register(0, select.POLLIN)
        poller.register(1, 0)  # a hang-up is reported unasked
        unfinished, patience = b"", None
        with suppress(OSError):
            while (ready := dict(poller.poll(patience))) and 1 not in ready and (chunk := os.read(0, 1 << 16)):
                *lines, unfinished = (unfinished[-_MAX_REQUEST_BYTES:] + chunk).split(b"\n")
                for request in filter(None, map(Fields.parse, lines)):
                    patience = CLIENT_SILENCE_SECONDS * 1000
                    span, self._span = self._span, min(request.number("span") or 0.0, LONGEST_SPAN)
                    if request.flag("refresh") or span != self._span:
                        self._sampler.refresh()
        self._sampler.stop()

    def _send(self, snapshot: Snapshot) -> None:
        line = memoryview(self._encoder.line(snapshot, self._past_if_due(snapshot)))
        with suppress(OSError):  # `run` sees it too
            while line:  # not through sys.stdout, whose lock a stalled reader would keep from the exit
                line = line[os.write(1, line) :]

    def _past_if_due(self, snapshot: Snapshot) -> Past | None:
        span, now = self._span, time.monotonic()
        if not span or (span == self._past_sent[0] and now - self._past_sent[1] < _PAST_REFRESH_SECONDS):
            return None
        self._past_sent = span, now
        return read_archive(self._folders, span, snapshot.at, {gpu.uuid: gpu.label for gpu in snapshot.gpus})
