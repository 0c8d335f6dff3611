"""A terminal dashboard and a fair lock for shared NVIDIA GPUs."""
