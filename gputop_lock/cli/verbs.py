"""The verbs of `gpulock`. Each has a module of its name here, with `configure(parser)` and `main(args)`."""

GROUPS = {
    "everyday": {
        "run": "wait for GPUs, then run a command on them",
        "status": "show the GPUs, who holds them, who waits, and warnings",
        "jobs": "list my queued, running and ended jobs",
        "logs": "print the output of a detached job",
        "cancel": "end my waiting or running jobs",
        "reserve": "hold GPUs for interactive work, now or at a later time",
    },
    "my jobs": {
        "update": "change the time limit or the priority of my jobs, or hold them",
        "wait": "wait for jobs to end, and return their status",
        "rerun": "queue ended jobs again",
        "resume": "start my stored jobs again after a reboot",
        "batch": "run a list or manifest of many tasks, here or on Slurm",
        "sweep": "search parameters with Optuna, here or on Slurm",
    },
    "looking back": {
        "analyze": "give advice on the live GPUs, or a verdict on a training log",
        "history": "plot the GPUs' past, or keep recording it",
        "report": "sum up GPU use by user, GPU and job",
    },
    "setting up": {
        "doctor": "check the driver, the folders and the settings",
        "completion": "print the completion script for bash, zsh or fish",
        "band": "print holders and waiters for a prompt or the tmux status bar",
        "hook": "the guard for coding agents",
        "check": "say whether a shell line is a GPU job, and why",
        "off": "turn the lock off for me: my commands run at once",
        "on": "turn the lock on for me",
    },
    "for admins": {
        "drain": "take GPUs out of service",
        "undrain": "put drained GPUs back in service",
        "metrics": "print or serve Prometheus metrics",
    },
    "the far end of --host": {
        "stream": "print snapshots for another machine; ends when stdin closes",
        "remote": "carry out another machine's request about jobs",
    },
}
VERBS = {verb: summary for group in GROUPS.values() for verb, summary in group.items()}

# What people try out of habit from other tools.
OTHER_NAMES = {
    "gpulock cancel": ("release", "kill", "stop", "unlock", "rm"),
    "gpulock status": ("ps", "ls", "list"),
    "gpulock jobs": ("queue", "squeue", "sacct"),
    "gpulock rerun": ("restart", "requeue", "retry"),
    "gpulock update": ("hold", "unhold", "extend"),
    "gpulock-tui": ("tui", "top", "dashboard", "watch"),
}
