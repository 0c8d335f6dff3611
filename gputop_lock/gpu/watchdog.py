"""Reads NVML on daemon threads, so that a call that never returns holds up nobody."""

import os
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from gputop_lock.base.failures import log_failure
from gputop_lock.base.text import clean
from gputop_lock.base.threads import hand_off, start_daemon
from gputop_lock.base.units import format_duration
from gputop_lock.gpu.nvml import DriverError, Nvml
from gputop_lock.gpu.source import PATIENCE_SECONDS, Reading
from gputop_lock.model import Driver, Gpu

_CARD_PATIENCE_SECONDS = 3.0
_FIRST_CALL_SECONDS = 6.0  # without persistence mode, a card takes up to 3 s to initialise
# Each silent card costs a thread. With more than this, the driver as a whole is wedged.
_MOST_SILENT_CARDS = 2


class _Sweep:
    """One pass over the cards."""

    def __init__(self, began: float, only: Collection[str], detailed: bool, routine: bool) -> None:
        self.began, self.only, self.detailed, self.routine = began, only, detailed, routine
        self.position: tuple[int, float] | None = None  # the card being read, and since when
        self.abandoned = False
        self.ended = float("inf")
        self.done = threading.Event()
        self.reading = Reading(Driver("error"), fresh=False)

    def covers(self, only: Collection[str], routine: bool) -> bool:
        return (routine or not self.routine) and (not self.only or (bool(only) and set(only) <= set(self.only)))


_under_way: set[_Sweep] = set()
_fork_gate = threading.RLock()


def _before_fork() -> None:
    """Lets running sweeps end: a child that is forked in the middle of a call inherits the library's locks, held."""
    _fork_gate.acquire()
    for sweep in list(_under_way):
        sweep.done.wait(max(0.0, sweep.began + _CARD_PATIENCE_SECONDS - time.monotonic()))


def _in_forked_child() -> None:
    _under_way.clear()
    _fork_gate.release()


os.register_at_fork(before=_before_fork, after_in_parent=_fork_gate.release, after_in_child=_in_forked_child)


class NvmlSource:
    """The real driver as a GpuSource, for one calling thread."""

    def __init__(self, keeps_a_thread: bool = True) -> None:
        """In someone else's program, a thread that stays would have Python warn at each fork."""
        self._start = hand_off if keeps_a_thread else partial(start_daemon, "nvml")
        self._start_session()

    def _start_session(self) -> None:
        self._pid = os.getpid()
        self._nvml = Nvml()
        self._sweep: _Sweep | None = None
        self._previous: _Sweep | None = None  # the last that came to its end
        self._silent: dict[int, _Sweep] = {}
        self._last_gpus: tuple[Gpu, ...] = ()
        self._read_at: float | None = None

    def read(
        self,
        patience: float = PATIENCE_SECONDS,
        only: Collection[str] = (),
        meanwhile: Callable[[], object] | None = None,
        detailed: bool = False,
        routine: bool = False,
    ) -> Reading:
        if self._pid != os.getpid():
            self._start_session()
        sweep = self._sweep
        if sweep is None or sweep.done.is_set():
            self._previous = sweep
            sweep = self._begin(_Sweep(time.monotonic(), () if self._late(patience) else only, detailed, routine))
        # Counted from the sweep's start, so a wedged driver is waited for once and not at every call.
        while not sweep.done.wait(min(0.25, max(0.0, self._deadline(sweep, patience) - time.monotonic()))):
            if (index := self._stuck_card(sweep)) is not None and len(self._silent) < _MOST_SILENT_CARDS:
                sweep.abandoned, self._silent[index] = True, sweep
                sweep = self._begin(_Sweep(sweep.began, only, detailed, routine))
            elif time.monotonic() >= self._deadline(sweep, patience):
                late = self._late(patience) if patience < PATIENCE_SECONDS else None
                return late.reading if late and late.covers(only, routine) else self._unanswered(sweep)
            if meanwhile:
                meanwhile()
        return sweep.reading if sweep.covers(only, routine) else self.read(patience, only, meanwhile, detailed, routine)

    def _deadline(self, sweep: _Sweep, patience: float) -> float:
        return patience + (sweep.began if patience < PATIENCE_SECONDS else max(sweep.began, self._nvml.answered_at))

    def _stuck_card(self, sweep: _Sweep) -> int | None:
        if (position := sweep.position) is None:
            return None
        index, since = position
        allowed = _CARD_PATIENCE_SECONDS if index in self._nvml.known else _FIRST_CALL_SECONDS
        return index if time.monotonic() - max(since, self._nvml.answered_at) > allowed else None

    def _unanswered(self, sweep: _Sweep) -> Reading:
        now, position = time.monotonic(), sweep.position
        message = f"the NVIDIA driver has given no answer for {format_duration(now - sweep.began)}"
        if position and self._nvml.answered_at > max(sweep.began, now - _CARD_PATIENCE_SECONDS):
            message = f"the NVIDIA driver is slow to answer, and has come to GPU {position[0]}"
        return Reading(Driver("stale", message, self._nvml.version, self._read_at), self._last_gpus, False)

    def _late(self, patience: float) -> _Sweep | None:
        """A driver that is always slower than its caller's patience still answers, one reading behind."""
        last = self._previous
        recent = last is not None and time.monotonic() - last.ended < PATIENCE_SECONDS
        return last if last and recent and last.ended - last.began > patience else None

    def _begin(self, sweep: _Sweep) -> _Sweep:
        self._silent = {index: each for index, each in self._silent.items() if not each.done.is_set()}
        self._sweep = sweep
        silent = set(self._silent)
        with _fork_gate:
            _under_way.add(sweep)
        try:
            self._start(lambda: self._run(sweep, silent))
        except RuntimeError:  # no thread is to be had
            self._run(sweep, silent)
        return sweep

    def _run(self, sweep: _Sweep, silent: set[int]) -> None:
        try:
            sweep.reading = self._read_cards(sweep, silent)
        except DriverError as error:
            sweep.reading = Reading(error.driver, fresh=False)
        except Exception as error:  # whatever a strange driver makes pynvml raise, the queue has to go on
            log_failure("reading the GPUs", error)
            sweep.reading = Reading(Driver("error", clean(f"reading the GPUs failed: {error!r}")), fresh=False)
        finally:
            sweep.ended = time.monotonic()
            sweep.done.set()
            _under_way.discard(sweep)

    def _read_cards(self, sweep: _Sweep, silent: set[int]) -> Reading:
        gpus: list[Gpu] = []
        for index in range(self._nvml.count_cards()):
            known = self._nvml.identity(index)
            if sweep.abandoned:
                return sweep.reading
            if sweep.only and known[0].uuid and not any(gpu.uuid in sweep.only for gpu in known):
                continue
            sweep.position = index, time.monotonic()
            gpus += known if index in silent else self._nvml.read_card(index, sweep.detailed, sweep.routine)
        sweep.position = None
        if not sweep.only and not sweep.abandoned:
            self._last_gpus = tuple(gpus)
        if silent:
            message = f"the NVIDIA driver gives no answer for GPU {', '.join(map(str, sorted(silent)))}"
            return Reading(Driver("stale", message, self._nvml.version, self._read_at), tuple(gpus))
        self._read_at = time.time()
        return Reading(Driver("ok", "", self._nvml.version, self._read_at), tuple(gpus))
