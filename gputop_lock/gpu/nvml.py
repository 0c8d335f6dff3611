"""Reads cards through NVML. Any call can fail alone, or never return: `watchdog` deals with the latter."""

import time
from typing import Any

from gputop_lock.base import procfs
from gputop_lock.base.text import clean
from gputop_lock.base.tuples import replaced
from gputop_lock.gpu.binding import pynvml
from gputop_lock.gpu.calls import CALLS, Listed
from gputop_lock.gpu.processes import identified
from gputop_lock.model import Driver, Gpu, GpuProcess

_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "lost: it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "lost: it needs a reset",
}
_MISSING_CALL = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
_NO_DRIVER = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
}

# For how long a routine reading goes by the last answers about what seldom changes.
SETTLED_SECONDS = 15.0


class _Card:
    """What is remembered of a card from one reading to the next."""

    def __init__(self, handle: Any, gpu: Gpu) -> None:
        self.handle, self.gpu = handle, gpu  # with what seldom changes, as of `settled_at`
        self.settled_at = float("-inf")
        self.had_util = False
        self.unlisted_mib: int | None = None  # what the compute processes left unexplained, when no others were listed
        self.listed: object = None
        self.processes: tuple[GpuProcess, ...] = ()  # of `listed`


class DriverError(Exception):
    def __init__(self, driver: Driver) -> None:
        self.driver = driver


class Nvml:
    """One process's session with the driver. It does not survive a fork."""

    def __init__(self) -> None:
        self.version: str | None = None
        self.known: dict[int, tuple[Gpu, ...]] = {}  # by index: each card and its instances, without readings
        self.answered_at = 0.0  # when a call last returned, on the monotonic clock
        self._ready = False
        self._cards: dict[int, _Card] = {}
        self._calls = dict(CALLS)

    def count_cards(self) -> int:
        """Starts the session if it has not started, or has broken."""
        try:
            if not self._ready:
                pynvml.nvmlInit()
                self._cards, self._ready = {}, True
                self.version = _driver_version()
            count: int = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._ready = False
            raise DriverError(_failure(error)) from None
        finally:
            self.answered_at = time.monotonic()
        if not count:
            raise DriverError(Driver("none", "the NVIDIA driver reports no GPU", self.version))
        return count

    def read_card(self, index: int, detailed: bool, routine: bool) -> tuple[Gpu, ...]:
        """The card, then its MIG instances. See GpuSource.read."""
        try:
            kept = self._cards.get(index) or self._meet(index)
            handle, util = kept.handle, self._ask("util", kept.handle)
            is_settled = routine and self.answered_at < kept.settled_at + SETTLED_SECONDS
            if not is_settled or kept.had_util != (util is not None):  # utilisation comes and goes with MIG mode
                self._settle(kept)
            kept.had_util = util is not None
            card = replaced(
                kept.gpu,
                util=util,
                temp_c=self._ask("temperature", handle),
                power_w=self._ask("power", handle),
                clock_reasons=self._ask("clock reasons", handle),
                **self._memory_use(kept),
            )
            instances = self._instances(card, handle) if card.split else ()
            found = (self._with_details(card, handle) if detailed else card, *instances)
        except pynvml.NVMLError as error:
            self._cards.pop(index, None)
            cause = _LOST.get(error.value) or f"unreadable: {_words(error)}"
            self.answered_at = time.monotonic()
            closed = error.value == pynvml.NVML_ERROR_NO_PERMISSION
            return tuple(gpu._replace(error=cause, closed=closed) for gpu in self.identity(index))
        known = self.known[index]
        changed = (card.compute_mode, card.recovery) != (known[0].compute_mode, known[0].recovery)
        if changed or card.split or len(known) > 1 or known[0].total_mib is None:
            self.known[index] = tuple(gpu.without_readings() for gpu in found)
        return found

    def identity(self, index: int) -> tuple[Gpu, ...]:
        return self.known.get(index) or (Gpu(index, ""),)

    def _meet(self, index: int) -> _Card:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        card = Gpu(index, clean(pynvml.nvmlDeviceGetUUID(handle)), clean(self._ask("name", handle) or ""))
        self.known[index] = (card._replace(split=bool(self._ask("mig", handle))),)
        self._cards[index] = _Card(
            handle,
            card._replace(
                slowdown_c=self._ask("slowdown", handle) or None,
                persistence=self._ask("persistence", handle),
                minor=self._ask("minor", handle),
            ),
        )
        return self._cards[index]

    def _settle(self, kept: _Card) -> None:
        """Reads what seldom changes, and has all processes listed and looked up anew."""
        handle = kept.handle
        kept.gpu = kept.gpu._replace(
            power_limit_w=self._ask("power limit", handle),
            ecc_errors=self._ask("ecc", handle),
            split=bool(self._ask("mig", handle)),
            compute_mode=self._ask("compute mode", handle),
            recovery=self._ask("recovery", handle),
        )
        kept.settled_at, kept.unlisted_mib, kept.listed = self.answered_at, None, None

    def _instances(self, card: Gpu, handle: Any) -> list[Gpu]:
        instances = []
        for slot in range(self._ask("mig slots", handle) or 0):
            try:
                instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
                uuid = clean(pynvml.nvmlDeviceGetUUID(instance))
                gpu = Gpu(card.index, uuid, clean(self._ask("name", instance) or ""), instance=slot)
                gpu = gpu._replace(compute_mode=card.compute_mode, recovery=card.recovery)
                instances.append(gpu._replace(**self._memory_use(_Card(instance, gpu))))
            except pynvml.NVMLError:
                continue  # an empty slot
        return instances

    def _memory_use(self, kept: _Card) -> dict[str, Any]:
        """The fields of a Gpu that hold its memory and its processes."""
        gpu = kept.gpu
        computing = [] if gpu.split else self._ask("compute", kept.handle)
        memory, error = self._attempt("memory", kept.handle)
        used = None if memory is None else memory.used >> 20
        processes = () if gpu.split else self._processes(kept, computing or [], used)
        fields = {"processes": processes, "processes_failed": computing is None}
        if memory is not None:
            fields.update(used_mib=used, total_mib=memory.total >> 20, free_mib=memory.free >> 20)
        elif error == pynvml.NVML_ERROR_NOT_SUPPORTED and not gpu.split and gpu.instance is None:
            total, free = procfs.host_memory()
            sizes = [process.used_mib for process in processes]
            used = None if None in sizes else sum(filter(None, sizes))
            fields.update(used_mib=used, total_mib=total, free_mib=free, unified=True)
        return fields

    def _with_details(self, gpu: Gpu, handle: Any) -> Gpu:
        samples, error = self._attempt("shares", handle)
        shares = {sample.pid: sample.smUtil for sample in sorted(samples or (), key=lambda sample: sample.timeStamp)}
        # The driver lists only processes that have worked lately, and answers "not found" if none has.
        otherwise = 0 if error in (None, pynvml.NVML_ERROR_NOT_FOUND) else None
        return gpu._replace(
            processes=tuple(each._replace(util=shares.get(each.pid, otherwise)) for each in gpu.processes),
            fan_percent=self._ask("fan", handle),
            core_mhz=self._ask("core clock", handle),
            core_max_mhz=self._ask("highest core clock", handle),
            memory_mhz=self._ask("memory clock", handle),
            memory_max_mhz=self._ask("highest memory clock", handle),
        )

    def _processes(self, kept: _Card, computing: Listed, used_mib: int | None) -> tuple[GpuProcess, ...]:
        """Most cards have only compute processes. One of another kind shows in the memory that those don't explain."""
        unlisted = None if used_mib is None else used_mib - sum([size or 0 for _, size in computing])
        drawing: Listed = []
        if unlisted is None or unlisted != kept.unlisted_mib:
            served, drawing = self._ask("mps", kept.handle) or [], self._ask("graphics", kept.handle) or []
            kept.unlisted_mib, computing = None if served or drawing else unlisted, computing + served
        if kept.listed != (computing, drawing):
            kept.listed, kept.processes = (computing, drawing), identified(computing, drawing)
        return kept.processes

    def _ask(self, what: str, handle: Any) -> Any:
        return self._attempt(what, handle)[0]

    def _attempt(self, what: str, handle: Any) -> tuple[Any, int | None]:
        """The answer, or None and the error. Only the loss of the card is raised."""
        code = None
        for position, call in enumerate(calls := self._calls[what]):
            try:
                answer = call(handle)
            except pynvml.NVMLError as error:
                code = error.value
                if code in _LOST:
                    raise
                if code in _MISSING_CALL:
                    self._calls[what] = calls[position + 1 :]
                elif code != pynvml.NVML_ERROR_NOT_SUPPORTED:
                    break
            except UnicodeDecodeError:  # seen for a card's name under WSL2
                break
            else:
                return answer, None
            finally:
                self.answered_at = time.monotonic()
        return None, code


def _driver_version() -> str | None:
    try:
        return clean(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return None


def _words(error: Any) -> str:
    return clean(f"{error} (NVML error {error.value})")


def _failure(error: Any) -> Driver:
    if error.value in _NO_DRIVER:
        return Driver("none", _NO_DRIVER[error.value])
    if error.value in _LOST:
        return Driver("error", "the NVIDIA driver answers that its GPUs are lost", lost=True)
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return Driver("error", "driver and library version mismatch, as after an upgrade: a reboot mends it")
    return Driver("error", f"the NVIDIA driver fails: {_words(error)}")
