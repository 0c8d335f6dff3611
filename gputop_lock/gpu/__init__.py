"""Reads the GPUs. Knows nothing of locks."""
