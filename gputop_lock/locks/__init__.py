"""The lock: tickets, admission and the queue. Knows nothing of NVML."""
