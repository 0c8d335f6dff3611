"""The parts of the Slurm executor."""
