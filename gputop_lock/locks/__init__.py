"""The protocol of the lock: tickets, waiting, claiming and nesting. Knows nothing of NVML."""
