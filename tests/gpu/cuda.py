"""Reaches a GPU through the driver's own libcuda, so that no toolkit, compiler or framework is needed."""

import ctypes
import uuid
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

# Old enough for every driver, which compiles it for whatever card it has.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

// Each thread waits for so many clock cycles, then adds 1 to the counter.
.visible .entry spin(.param .u64 counter, .param .u64 cycles)
{
    .reg .pred %waiting;
    .reg .u64 %address, %limit, %began, %passed;

    ld.param.u64 %address, [counter];
    ld.param.u64 %limit, [cycles];
    cvta.to.global.u64 %address, %address;
    mov.u64 %began, %clock64;
again:
    mov.u64 %passed, %clock64;
    sub.u64 %passed, %passed, %began;
    setp.lt.u64 %waiting, %passed, %limit;
    @%waiting bra again;
    red.global.add.u32 [%address], 1;
    ret;
}
"""
_BLOCKS, _THREADS = 32, 64
_CYCLES = 40_000_000  # some 20 ms: far below the time after which a desktop's watchdog ends a kernel
_LAUNCHES = 10  # queued at once, so that the GPU stays busy while Python is not

# The names without _v2 still exist, and take 32-bit sizes and addresses.
_SIGNATURES = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemsetD32_v2": (c_uint64, c_uint, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
}


class CudaError(Exception):
    pass


class Cuda:
    """For one thread."""

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        for name, arguments in _SIGNATURES.items():
            getattr(self._library, name).argtypes = arguments
        self._call("cuInit", 0)

    def _call(self, function, *arguments):
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise CudaError(f"{function}: {name.value.decode() if name.value else code}")

    def _get(self, kind, function, *arguments):
        """What a function writes to its first argument."""
        self._call(function, byref(result := kind()), *arguments)
        return result

    def uuids(self):
        """The visible GPUs in CUDA's order, as nvidia-smi writes them. This makes no context."""
        devices = [self._get(c_int, "cuDeviceGet", n) for n in range(self._get(c_int, "cuDeviceGetCount").value)]
        raw = [self._get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", device) for device in devices]
        return [f"GPU-{uuid.UUID(bytes=bytes(each))}" for each in raw]

    def open(self):
        """Makes a context on the first visible GPU, and loads the kernel."""
        context = self._get(c_void_p, "cuDevicePrimaryCtxRetain", self._get(c_int, "cuDeviceGet", 0))
        self._call("cuCtxSetCurrent", context)
        self._kernel = self._get(c_void_p, "cuModuleGetFunction", self._get(c_void_p, "cuModuleLoadData", PTX), b"spin")
        self._counter = self._get(c_uint64, "cuMemAlloc_v2", 4)

    def allocate(self, mib):
        self._call("cuMemsetD32_v2", self._get(c_uint64, "cuMemAlloc_v2", mib << 20), 0, mib << 18)

    def work(self):
        """Keeps the GPU busy for about 0.2 s, and raises unless every thread ran."""
        cycles, counted = c_uint64(_CYCLES), c_uint()
        parameters = (c_void_p * 2)(ctypes.addressof(self._counter), ctypes.addressof(cycles))
        self._call("cuMemsetD32_v2", self._counter, 0, 1)
        for _ in range(_LAUNCHES):
            self._call("cuLaunchKernel", self._kernel, _BLOCKS, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
        self._call("cuCtxSynchronize")
        self._call("cuMemcpyDtoH_v2", byref(counted), self._counter, 4)
        if counted.value != (threads := _LAUNCHES * _BLOCKS * _THREADS):
            raise CudaError(f"{counted.value} of {threads} threads ran")
