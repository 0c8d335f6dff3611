"""Follows one host on a thread of its own: connects, reads, notices silence, and connects again."""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from gputop_lock.base.fields import compact
from gputop_lock.base.text import clean
from gputop_lock.base.units import format_span
from gputop_lock.monitor.remote.host import ERROR_BYTES, MOST_NOISE_BYTES, TOO_TALKATIVE, Failure, Host, diagnose
from gputop_lock.monitor.remote.ssh import MOST_DIALS, Ssh
from gputop_lock.monitor.remote.wire import MAX_LINE_BYTES, Decoder, GarbledError, OtherFormatError

_HEARTBEAT_SECONDS = 10.0
_SHARE_OF_TIME = 0.25  # of the interpreter, for a host that never stops talking
_BURST_SECONDS = 0.5
_DIALS = threading.Semaphore(MOST_DIALS)


class Timing(NamedTuple):
    """In seconds. Silences count from when a Snapshot was due."""

    slow: float = 4.0
    dead: float = 30.0
    first_retry: float = 1.0  # doubles with each failure
    last_retry: float = 15.0
    lasting_retry: float = 300.0


class Link:
    def __init__(
        self, name: str, command: str, interval: float | None, timing: Timing, changed: Callable[[], object]
    ) -> None:
        """With no interval it reads one Snapshot, without its history, and tries only once."""
        self.host = Host(name)
        self.span = 0.0  # of the long history that is wanted
        self._command, self._interval, self._timing, self._changed = command, interval, timing, changed
        self._stopped = self._is_dialling = False
        self._wakeup: int | None = None
        self._guard = threading.Lock()
        self._woken = threading.Event()

    def refresh(self) -> None:
        self._woken.set()
        with self._guard:
            if self._wakeup is not None:
                os.eventfd_write(self._wakeup, 1)

    def stop(self) -> None:
        self._stopped = True
        self.refresh()

    def run(self) -> None:
        pause = self._timing.first_retry
        while not self._stopped:
            began = time.monotonic()
            self._woken.clear()
            try:
                failure = self._connect()
            except OtherFormatError as error:
                failure = Failure(str(error), "other version")
            except GarbledError:
                failure = Failure("its stream is garbled: does something else print there?")
            except Exception as error:  # a dead thread would leave a host that looks alive
                failure = Failure(clean(str(error) or repr(error)))
            if failure:
                self._update(state=failure.state, cause=failure.cause)
            if failure is None or self._interval is None:
                return
            pause = self._timing.first_retry if time.monotonic() - began > self._timing.dead + 10 else pause
            if not self._stopped:
                self._woken.wait(self._timing.lasting_retry if failure.lasting else pause)
            pause = min(2 * pause, self._timing.last_retry)

    def _update(self, **changes: Any) -> None:
        if not self._stopped:
            self.host = self.host._replace(**changes)
            self._changed()

    def _connect(self) -> Failure | None:
        option = "--once" if self._interval is None else f"--interval {self._interval:.3f}"
        self._is_dialling = _DIALS.acquire()
        try:
            if self._stopped:
                return None
            with closing(Ssh(self.host.name, self._command, f"stream {option}")) as ssh:
                self._wakeup = wakeup = os.eventfd(1)
                return self._follow(ssh, wakeup)
        finally:
            self._end_dialling()
            with self._guard:
                if self._wakeup is not None:
                    os.close(self._wakeup)
                self._wakeup = None

    def _end_dialling(self) -> None:
        if self._is_dialling:
            self._is_dialling = False
            _DIALS.release()

    def _follow(self, ssh: Ssh, wakeup: int) -> Failure | None:
        poller, pipes = select.poll(), {ssh.output, ssh.errors}
        for fd in (*pipes, wakeup):
            poller.register(fd, select.POLLIN)
        decoder, unfinished, errors, noise = Decoder(), bytearray(), b"", 0
        due = spoke = time.monotonic()
        rested = 0.0
        while not self._stopped:
            ready = dict(poller.poll(1000 * min(1.0, self._timing.slow / 2) if pipes else 10))
            now, worked = time.monotonic(), time.thread_time()
            if wakeup in ready or now - spoke >= _HEARTBEAT_SECONDS:
                self._request(ssh, wakeup in ready and bool(os.eventfd_read(wakeup)) and self.host.state == "ok")
                spoke = now
            for fd in pipes & ready.keys():
                if not (chunk := os.read(fd, 1 << 16)):
                    pipes.remove(fd)
                    poller.unregister(fd)
                elif fd == ssh.errors:
                    errors = (errors + chunk)[-ERROR_BYTES:]
                else:
                    self._end_dialling()
                    unfinished += chunk
                    *lines, unfinished = unfinished.split(b"\n") if b"\n" in chunk else [unfinished]
                    for line in lines:
                        if (snapshot := decoder.read(bytes(line))) is None:
                            noise += len(line) + 100  # so that empty lines count too
                            continue
                        heard = {"heard_at": time.time(), "release": decoder.release, "past": decoder.past}
                        self._update(state="ok", cause="", snapshot=snapshot, **heard)
                        if self._interval is None:
                            return None
                        due, noise = now + self._interval, 0
            if len(unfinished) > MAX_LINE_BYTES or noise > MOST_NOISE_BYTES:
                return TOO_TALKATIVE
            if not ready and (status := ssh.status()) is not None:
                return diagnose(status, errors, self._command)
            if now - due > self._timing.dead:
                return Failure(f"no answer in {format_span(self._timing.dead)}")
            if now - due > self._timing.slow and self.host.state in ("ok", "connecting"):
                self._update(state="slow")
            rested = max(rested, now - _BURST_SECONDS / _SHARE_OF_TIME) + (time.thread_time() - worked) / _SHARE_OF_TIME
            time.sleep(max(0.0, min(1.0, rested - time.monotonic())))
        return None

    def _request(self, ssh: Ssh, refresh: bool) -> None:
        self._woken.clear()
        with suppress(OSError):
            os.write(ssh.requests, compact({"span": self.span, "refresh": refresh}) + b"\n")
