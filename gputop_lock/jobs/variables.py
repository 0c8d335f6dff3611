"""The environment variables that steer a job to its GPUs."""

import os
from collections.abc import Mapping, Sequence

from gputop_lock.gpu.source import Reading
from gputop_lock.model import Gpu, Job
from gputop_lock.scheduling.request import Request

ATTEMPT = "GPULOCK_ATTEMPT"
NO_GPU = "GPULOCK_NO_GPU"
NESTED = "GPULOCK_NESTED"  # the innermost nested job that has declared memory: host's id, its own id, MiB
JAX_FRACTIONS = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"


def job_variables(job_id: str, gpus: Sequence[Gpu], request: Request, by_uuid: bool = False) -> dict[str, str]:
    variables = {"GPULOCK_JOB": job_id, "GPULOCK_GPU_UUIDS": ",".join(gpu.uuid for gpu in gpus)}
    # Integers where they are safe, because UUIDs crash releases of vLLM and DeepSpeed that are still in use.
    names = [gpu.uuid if by_uuid or gpu.instance is not None else str(gpu.index) for gpu in gpus] or request.devices
    if names:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order; CUDA's own is fastest first
        if not request.keep_visible:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(names)
    return variables


def indexes_may_differ(granted: Sequence[Gpu], reading: Reading, environ: Mapping[str, str]) -> bool:
    """Whether CUDA may count the granted cards otherwise than NVML: it leaves out those that it can't use."""
    last = max((gpu.index for gpu in granted), default=0)
    skipped = any(gpu.index < last and (gpu.error or gpu.recovery or gpu.split) for gpu in reading.gpus)
    under_mps = "CUDA_MPS_PIPE_DIRECTORY" in environ or os.path.exists("/tmp/nvidia-mps/control")
    return skipped or under_mps or not reading.own_indexes


def memory_limits(job: Job, gpus: Sequence[Gpu], environ: Mapping[str, str]) -> dict[str, str]:
    """Holds JAX to a sharing job's declaration. Left alone, it takes 75% of each card at once."""
    largest = max((gpu.total_mib or 0 for gpu in gpus), default=0)
    if not (job.shared and job.declared and job.need_mib and largest) or any(name in environ for name in JAX_FRACTIONS):
        return {}
    return {JAX_FRACTIONS[0]: f"{max(1, job.need_mib * 1000 // largest) / 1000:g}"}
