"""Every call into NVML. Any of them can fail alone, or never return: `watchdog` deals with the latter."""

import time
from collections.abc import Callable
from typing import Any

from gputop_lock.base import procfs
from gputop_lock.base.text import clean
from gputop_lock.gpu.binding import pynvml
from gputop_lock.gpu.processes import identify
from gputop_lock.model import ComputeMode, Driver, Gpu, GpuProcess

_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "lost: it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "lost: it needs a reset",
}
_MISSING_CALL = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
_NO_DRIVER = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
}

_COMPUTE_MODES: dict[int, ComputeMode] = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
# nvmlDeviceGpuRecoveryAction_t. 5 concerns only NVLink between hosts.
_RECOVERIES = {1: "reset", 2: "reboot", 3: "drain", 4: "reset", 6: "reset", 7: "reboot"}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t

_SHARE_SECONDS = 2.0

Call = Callable[[Any], Any]


def _process_lists(kind: str) -> tuple[Call, ...]:
    return tuple(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}") for version in ("v3", "v2"))


def _field(card: Any, field_id: int) -> int:
    [field] = pynvml.nvmlDeviceGetFieldValues(card, [field_id])
    if field.nvmlReturn or field.valueType >= len(_VALUE_MEMBERS):
        raise pynvml.NVMLError(field.nvmlReturn or pynvml.NVML_ERROR_NOT_SUPPORTED)
    return int(getattr(field.value, _VALUE_MEMBERS[field.valueType]))


def _slowdown_by_margin(card: Any) -> int:
    """From Ada on, thresholds are given as the margin that is left when they are reached."""
    if pynvml.nvmlDeviceGetUtilizationRates(card).gpu:  # under load the margin may be another sensor's
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    margin_at_slowdown = _field(card, pynvml.NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT)
    now: int = pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU)
    return now + int(pynvml.nvmlDeviceGetMarginTemperature(card)) - margin_at_slowdown


# In order of preference. Version 1 of the memory call counts the driver's reserve as used.
_CALLS: dict[str, tuple[Call, ...]] = {
    "name": (pynvml.nvmlDeviceGetName,),
    "memory": (
        lambda card: pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2),
        pynvml.nvmlDeviceGetMemoryInfo,
    ),
    "util": (lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu,),
    "temperature": (
        lambda card: pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU),
        lambda card: pynvml.nvmlDeviceGetTemperature(card, pynvml.NVML_TEMPERATURE_GPU),
    ),
    "slowdown": (
        lambda card: pynvml.nvmlDeviceGetTemperatureThreshold(card, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        _slowdown_by_margin,
    ),
    "power": (lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,),
    "power limit": (lambda card: pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000,),
    "clock reasons": (
        pynvml.nvmlDeviceGetCurrentClocksEventReasons,
        lambda card: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card),
    ),
    "ecc": (
        lambda card: pynvml.nvmlDeviceGetTotalEccErrors(
            card, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        ),
    ),
    "mig": (lambda card: pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE,),
    "compute mode": (lambda card: _COMPUTE_MODES.get(pynvml.nvmlDeviceGetComputeMode(card)),),
    "recovery": (lambda card: _RECOVERIES.get(_field(card, pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),),
    "persistence": (lambda card: bool(pynvml.nvmlDeviceGetPersistenceMode(card)),),
    "minor": (pynvml.nvmlDeviceGetMinorNumber,),
    "mig slots": (pynvml.nvmlDeviceGetMaxMigDeviceCount,),
    "fan": (pynvml.nvmlDeviceGetFanSpeed,),
    "core clock": (lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),),
    "highest core clock": (lambda card: pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_SM),),
    "memory clock": (lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),),
    "highest memory clock": (lambda card: pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_MEM),),
    "shares": (lambda card: pynvml.nvmlDeviceGetProcessUtilization(card, int((time.time() - _SHARE_SECONDS) * 1e6)),),
    "compute": _process_lists("Compute"),
    "mps": _process_lists("MPSCompute"),
    "graphics": _process_lists("Graphics"),
}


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
        self._cards: dict[int, tuple[Any, Gpu]] = {}
        self._calls = dict(_CALLS)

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

    def read_card(self, index: int, detailed: bool) -> tuple[Gpu, ...]:
        """The card, then its MIG instances."""
        try:
            handle, card = self._cards.get(index) or self._meet(index)
            card = card._replace(
                util=self._ask("util", handle),
                temp_c=self._ask("temperature", handle),
                power_w=self._ask("power", handle),
                power_limit_w=self._ask("power limit", handle),
                clock_reasons=self._ask("clock reasons", handle),
                ecc_errors=self._ask("ecc", handle),
                split=bool(self._ask("mig", handle)),
                compute_mode=self._ask("compute mode", handle),
                recovery=self._ask("recovery", handle),
            )
            card = self._with_memory(card, handle)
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

    def _meet(self, index: int) -> tuple[Any, Gpu]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        card = Gpu(index, clean(pynvml.nvmlDeviceGetUUID(handle)), clean(self._ask("name", handle) or ""))
        self.known[index] = (card._replace(split=bool(self._ask("mig", handle))),)
        self._cards[index] = (
            handle,
            card._replace(
                slowdown_c=self._ask("slowdown", handle) or None,
                persistence=self._ask("persistence", handle),
                minor=self._ask("minor", handle),
            ),
        )
        return self._cards[index]

    def _instances(self, card: Gpu, handle: Any) -> list[Gpu]:
        instances = []
        for slot in range(self._ask("mig slots", handle) or 0):
            try:
                instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
                uuid = clean(pynvml.nvmlDeviceGetUUID(instance))
                gpu = Gpu(card.index, uuid, clean(self._ask("name", instance) or ""), instance=slot)
                gpu = gpu._replace(compute_mode=card.compute_mode, recovery=card.recovery)
                instances.append(self._with_memory(gpu, instance))
            except pynvml.NVMLError:
                continue  # an empty slot
        return instances

    def _with_memory(self, gpu: Gpu, handle: Any) -> Gpu:
        processes, failed = ((), False) if gpu.split else self._processes(handle)
        if failed:
            gpu = gpu._replace(processes_failed=True)
        memory, error = self._attempt("memory", handle)
        if memory is not None:
            used, total, free = memory.used >> 20, memory.total >> 20, memory.free >> 20
            return gpu._replace(used_mib=used, total_mib=total, free_mib=free, processes=processes)
        if error == pynvml.NVML_ERROR_NOT_SUPPORTED and not gpu.split and gpu.instance is None:
            total, free = procfs.host_memory()
            sizes = [process.used_mib for process in processes]
            used = None if None in sizes else sum(filter(None, sizes))
            return gpu._replace(used_mib=used, total_mib=total, free_mib=free, processes=processes, unified=True)
        return gpu._replace(processes=processes)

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

    def _processes(self, handle: Any) -> tuple[tuple[GpuProcess, ...], bool]:
        """Those listed, and whether the list of compute processes failed."""
        sizes: dict[int, int | None] = {}
        computing, failed = set(), False
        for kind in ("compute", "mps", "graphics"):  # one pid can be in several lists, with the same memory
            entries = self._ask(kind, handle)
            failed |= entries is None and kind == "compute"
            for entry in entries or ():
                size = None if entry.usedGpuMemory is None else entry.usedGpuMemory >> 20
                known = sizes.get(pid := entry.pid)
                sizes[pid] = known if size is None else max(size, known or 0)
                if kind != "graphics":
                    computing.add(pid)
        return tuple(identify(pid, sizes[pid], pid in computing) for pid in sorted(sizes)), failed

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
