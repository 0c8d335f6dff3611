"""Runs gpulock, and appends each call into NVML to a file: its arguments, raw answer and duration.

Usage: recorder.py FILE ARGUMENTS...   those of gpulock
       recorder.py FILE --repeat UUID  makes each of gpulock's calls to that card several times
tests/nvml_sim/README.md has the format, which the simulated driver replays.
"""

import contextlib
import ctypes
import runpy
import sys
import time

import pynvml

_REPEATS, _FEWEST_REPEATS, _SECONDS_A_CALL = 15, 3, 0.3
_BY_REFERENCE = type(ctypes.byref(ctypes.c_int()))


def _buffer(argument):
    """The memory that the driver may write through this argument, if any."""
    if isinstance(argument, _BY_REFERENCE):
        return argument._obj
    return argument if isinstance(argument, ctypes.Array) else None


def _hex(buffer):
    return "" if buffer is None else bytes(buffer).rstrip(b"\0").hex()


def _word(argument, before):
    if (buffer := _buffer(argument)) is not None:
        return f"@{ctypes.sizeof(buffer)}:{before}:{_hex(buffer)}"
    if isinstance(argument, ctypes.c_ulonglong):  # a time, which will be another in a replay
        return "*"
    if isinstance(argument, ctypes._Pointer):  # a card's handle
        return f"={ctypes.cast(argument, ctypes.c_void_p).value or 0}"
    return f"={getattr(argument, 'value', argument) or 0}"


class Tap:
    """Stands between pynvml and the driver's library."""

    def __init__(self, path):
        self._library, self._path = ctypes.CDLL("libnvidia-ml.so.1"), path

    def _write(self, *words):
        with open(self._path, "a") as file:  # gpulock leaves without flushing anything
            print(*words, file=file)

    def __getattr__(self, name):
        if not hasattr(self._library, name):
            self._write(name, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, 0)
        function = getattr(self._library, name)

        def call(*arguments):
            before = [_hex(_buffer(each)) for each in arguments]
            began = time.perf_counter()
            code = function(*arguments)
            self._write(name, code, round((time.perf_counter() - began) * 1e6), *map(_word, arguments, before))
            return code

        return function if name == "nvmlErrorString" else call


def repeat_calls(uuid):
    from gputop_lock.gpu.calls import CALLS

    pynvml.nvmlInit()
    handles = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with contextlib.suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByIndex(index)) == uuid:
                handles.append(handle)
    for call in (call for versions in CALLS.values() for call in versions):
        began = time.monotonic()
        for done in range(1, _REPEATS + 1):
            with contextlib.suppress(pynvml.NVMLError):
                call(handles[0])
            if done >= _FEWEST_REPEATS and time.monotonic() - began > _SECONDS_A_CALL:
                break


if __name__ == "__main__":
    pynvml.nvmlLib = Tap(sys.argv.pop(1))
    if sys.argv[1] == "--repeat":
        repeat_calls(sys.argv[2])
    else:
        runpy.run_module("gputop_lock", run_name="__main__")
