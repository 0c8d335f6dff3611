"""Whether CUDA has been initialised in this process, after which it no longer looks at CUDA_VISIBLE_DEVICES."""

import ctypes
import os
import sys
from collections.abc import Sequence

from gputop_lock.model import Gpu


def cuda_is_initialised(gpus: Sequence[Gpu] = ()) -> bool:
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
