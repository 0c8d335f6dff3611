"""Whether CUDA has been initialised in this process, after which it no longer looks at CUDA_VISIBLE_DEVICES."""

import ctypes
import os
import sys
from collections.abc import Sequence

from gputop_lock.base import procfs
from gputop_lock.errors import UsageError
from gputop_lock.model import Gpu
from gputop_lock.scheduling.request import Request

_TOO_LATE = (
    "CUDA was initialised before the grant, so setting CUDA_VISIBLE_DEVICES would have no effect and this process "
    "could use a GPU that it was not granted. Call acquire() before the first CUDA call, or lock the devices that "
    "you use with acquire(devices=[...], keep_visible=True)"
)
# The GPUs of the grant under which CUDA was initialised: for the rest of its life, the process sees only these.
_first_gpus: list[str] = []


def is_initialised(gpus: Sequence[Gpu] = ()) -> bool:
    torch_cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if torch_cuda is not None and torch_cuda.is_initialized():
        return True
    if any(each.pid == os.getpid() and each.uid is not None and each.compute for gpu in gpus for each in gpu.processes):
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # Before cuInit, this call does nothing but return CUDA_ERROR_NOT_INITIALIZED.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def note_first_gpus(uuids: Sequence[str]) -> None:
    """At the end of a grant that began before CUDA was initialised."""
    if is_initialised():
        _first_gpus[:] = uuids


def for_the_gpus_it_sees(request: Request) -> Request:
    """Once CUDA is initialised, a request is safe only if it is for the GPUs that the process will go on using."""
    unspecific = request.gpus is None and not request.devices
    as_started = unspecific and "CUDA_VISIBLE_DEVICES" in procfs.environment(os.getpid())
    if as_started or (request.keep_visible and (request.devices or request.gpus == "all")):
        return request
    if not _first_gpus or request.devices or request.gpus not in (None, len(_first_gpus)):
        raise UsageError(_TOO_LATE)
    return request._replace(devices=tuple(_first_gpus))
