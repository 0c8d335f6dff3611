"""`gpulock run`: the processes that stand between a command and its caller."""
