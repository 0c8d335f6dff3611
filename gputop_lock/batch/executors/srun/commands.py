"""Runs squeue, sinfo and scancel."""

import os
import subprocess
from collections.abc import Sequence

from gputop_lock.batch.executors.srun.messages import no_answer_in

PATIENCE_SECONDS = 120


class NoAnswerError(Exception):
    """The controller can't be reached."""


def plain_environment() -> dict[str, str]:
    """Without the user's defaults for these commands, which would hide a job or ask a question."""
    hiding = "SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS"
    return {name: value for name, value in os.environ.items() if name and not name.startswith(hiding)}


def on_cluster(name: str) -> list[str]:
    return [f"--clusters={name}"] if name else []


def output_of(argv: Sequence[str]) -> str | None:
    """Raises NoAnswerError if the controller can't be reached. Any other failure gives None."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=plain_environment(),
            timeout=PATIENCE_SECONDS,
            errors="replace",
        )
    except (subprocess.TimeoutExpired, OSError):
        raise NoAnswerError from None
    if no_answer_in(done.stderr):
        raise NoAnswerError
    return None if done.returncode else done.stdout
