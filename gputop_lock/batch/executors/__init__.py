"""Where tasks run: under this server's lock, or on a Slurm cluster."""
