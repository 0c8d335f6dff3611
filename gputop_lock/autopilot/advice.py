"""What to try, for each kind of alert."""

ADVICE = {
    "thermal": "check the fans and the airflow; an admin can lower the power limit with nvidia-smi -pl",
    "memory": "try gradient checkpointing, mixed precision or a smaller batch",
    "memory growing": "look for tensors kept across steps (log loss.item()); try checkpointing or a smaller batch",
    "power": "normal for heavy training; the card lowers its clocks to stay under the limit",
    "idle": "prepare data before taking the GPU, or free it with gpulock cancel",
    "idle outsider": "it is outside the lock: its owner can end it, or a waiter can accept it with --ignore-busy",
    "starved": "try more DataLoader workers, pin_memory=True, prefetching or a larger batch",
    "hang": "probably stuck in a collective: see where with py-spy dump, and rerun with NCCL_DEBUG=INFO",
    "trespass": "ask its owner to end it, and to start it again with gpulock run",
    "trespass by job": "it ignores CUDA_VISIBLE_DEVICES: ask for every GPU that it uses, with --gpus or --devices",
    "overrun": "its owner can extend it:",
    "overuse": "declare more with --mem, or use less, before its neighbours run out of memory",
    "blocked": "it keeps its place, and holds nobody up; ask an admin, or cancel it and ask for other GPUs or less",
    "blocked by a process": "its owner can end that process; or ask for other GPUs, or accept it with --ignore-busy",
    "booking": "no job is stopped for a booking: its owner can save and end it in time, or agree on another slot",
    "fault": "tell an admin: dmesg shows the Xid error. A reset needs the driver closed, which every gpulock job,"
    " waiter and dashboard holds open, as nvitop does; gpulock doctor lists them",
    "driver": "see what gpulock doctor, nvidia-smi and dmesg say; a reboot usually mends it",
    "nan": "lower the learning rate, clip gradients, prefer bf16 to fp16, and look for bad samples",
    "diverging": "lower the learning rate or lengthen its warm-up, clip gradients, and look for bad samples",
    "oom": "try a smaller batch with gradient accumulation, gradient checkpointing or mixed precision",
    "crash": "read the first error in the log",
    "crash on the GPU": "read the first error in the log; CUDA_LAUNCH_BLOCKING=1 and NCCL_DEBUG=INFO show its source",
}
