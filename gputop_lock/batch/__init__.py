"""Many jobs: manifests of tasks and parameter sweeps, on this server or on Slurm."""
