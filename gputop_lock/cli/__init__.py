"""The `gpulock` command: one lazily imported module for each verb."""
