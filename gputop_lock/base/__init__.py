"""Text, units, safe files, /proc and threads: what every layer uses. Knows nothing of GPUs or jobs."""
