"""The calls into NVML that give each fact about a card."""

import ctypes
import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from gputop_lock.gpu.binding import pynvml
from gputop_lock.model import ComputeMode

_COMPUTE_MODES: dict[int, ComputeMode] = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
# nvmlDeviceGpuRecoveryAction_t. 5 concerns only NVLink between hosts.
_RECOVERIES = {1: "reset", 2: "reboot", 3: "drain", 4: "reset", 6: "reset", 7: "reboot"}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t

_SHARE_SECONDS = 2.0

_PROCESS_INFO = struct.Struct("IQ8x")  # nvmlProcessInfo_t, which is the same in versions 2 and 3 of the calls
_USUAL_PROCESSES = 64
_UNKNOWN_SIZE = 2**64 - 1

Call = Callable[[Any], Any]
Listed = list[tuple[int, int | None]]  # pids, each with its MiB


def _listed(function_name: str, card: Any) -> Listed:
    """In one call, where pynvml's wrapper makes two: its first only asks for the length."""
    function, room = pynvml._nvmlGetFunctionPointer(function_name), _USUAL_PROCESSES
    while True:
        count, entries = ctypes.c_uint(room), (pynvml.c_nvmlProcessInfo_v2_t * room)()
        code = function(card, ctypes.byref(count), entries)
        if code == pynvml.NVML_SUCCESS:
            found = _PROCESS_INFO.iter_unpack(bytes(entries)[: count.value * _PROCESS_INFO.size])
            return [(pid, None if size == _UNKNOWN_SIZE else size >> 20) for pid, size in found]
        if code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE or count.value <= room:
            raise pynvml.NVMLError(code)
        room = 2 * count.value


def _process_lists(kind: str) -> tuple[Call, ...]:
    return tuple(partial(_listed, f"nvmlDeviceGet{kind}RunningProcesses_{version}") for version in ("v3", "v2"))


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
CALLS: dict[str, tuple[Call, ...]] = {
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
