"""The variables that make a watched Python program show its progress where its output is not a terminal.

Rich draws no bar there until it ends. TTY_COMPATIBLE=1 would make it, but then Rich also colours what goes into the
job's own files and pipes, and wraps or diverts whatever is printed while a bar is shown. So the job's Python loads
`python_startup/` instead, which adds plain lines to stderr and leaves stdout alone.
"""

import os
import re
from collections.abc import Mapping, Sequence

from gputop_lock.jobs.commands.scripts import scripts_of

STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "python_startup")
_RICH_SETTINGS = ("TTY_COMPATIBLE", "TTY_INTERACTIVE")
_PYTHON = r"python|\.py\b|\b(torchrun|accelerate|deepspeed|lightning|fabric|uvx?|poetry|pixi|pdm|conda|mamba|make)\b"


def names_python(argv: Sequence[str]) -> bool:
    """Whether the command, or a script that it names, may start Python."""
    return any(re.search(_PYTHON, text) for text in (*argv, *(os.fsdecode(each.head) for each in scripts_of(argv, ""))))


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to set on top of `environment`: nothing, if the user has told Rich what to do."""
    path = environment.get("PYTHONPATH", "")
    if any(environment.get(name) for name in _RICH_SETTINGS) or STARTUP_FOLDER in path.split(os.pathsep):
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, (STARTUP_FOLDER, path)))}
