"""Starts the stored queue's own processes, each in a session of its own."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# With this process's import path, so that nothing in a job's folder can stand in for one of our modules.
_MAIN = (
    "import os,sys; sys.path[:]=os.environ.pop('GPULOCK_PATH').split(os.pathsep); import {0}; {0}.main(*sys.argv[1:])"
)


def spawn_module(
    module: str, arguments: Sequence[object], environment: Mapping[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """Calls `main` of `stored.MODULE` in a new Python, which finds the same folders from wherever it is."""
    home = os.path.abspath(f"{__file__}/../../..")
    paths = [path for path in sys.path if os.path.isabs(path)]
    ours = {"GPULOCK_PATH": os.pathsep.join(dict.fromkeys([*paths, home]))}
    for name in ("GPULOCK_DIR", "XDG_STATE_HOME"):
        ours |= {name: os.path.abspath(os.path.expanduser(os.environ[name]))} if os.environ.get(name) else {}
    argv = [sys.executable, "-c", _MAIN.format(f"gputop_lock.stored.{module}"), *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    return subprocess.Popen(argv, env={**environment, **ours}, start_new_session=True, **options)
