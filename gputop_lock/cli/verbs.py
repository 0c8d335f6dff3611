"""The verbs of `gpulock`. Each has a module of its name here, with `configure(parser)` and `main(args)`."""

VERBS = {
    "run": "wait for GPUs, then run a command on them",
    "status": "show the GPUs, who holds them, who waits, and warnings",
    "jobs": "list my queued, running and ended jobs",
    "cancel": "end my waiting or running jobs",
    "update": "change the time limit or the priority of my jobs, or hold them",
    "logs": "print the output of a detached job",
    "wait": "wait for jobs to end, and return their status",
    "rerun": "queue ended jobs again",
    "resume": "start my stored jobs again after a reboot",
    "reserve": "hold GPUs for interactive work, or for a running process",
    "on": "turn the lock on for me",
    "off": "turn the lock off for me: my commands run at once",
    "analyze": "give advice on the live GPUs, or a verdict on a training log",
    "check": "say whether a shell line is a GPU job, and why",
    "hook": "the guard for coding agents",
    "band": "print holders and waiters for a prompt or the tmux status bar",
    "batch": "run a manifest of many tasks, here or on Slurm",
    "sweep": "search parameters with Optuna, here or on Slurm",
    "history": "plot the GPUs' past, or keep recording it",
    "report": "sum up GPU use by user and by job",
    "metrics": "print or serve Prometheus metrics",
    "stream": "print snapshots for another machine's --host; ends when stdin closes",
    "remote": "carry out a request of another machine's `run --host`",
    "completion": "print the completion script for bash, zsh or fish",
    "drain": "as an admin, take GPUs out of service",
    "undrain": "put drained GPUs back in service",
    "doctor": "check the driver, the folders and the settings",
}

# What people try out of habit from other tools.
OTHER_NAMES = {
    "gpulock cancel": ("release", "kill", "stop", "unlock", "rm"),
    "gpulock status": ("ps", "ls", "list"),
    "gpulock jobs": ("queue", "squeue", "sacct"),
    "gpulock rerun": ("restart", "requeue", "retry"),
    "gpulock update": ("hold", "unhold", "extend"),
    "gpulock-tui": ("tui", "top", "dashboard", "watch"),
}
