"""A manifest: a fixed list of tasks, some of which wait for others."""
