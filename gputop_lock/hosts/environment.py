"""What a job takes along to another host: the variables of an active venv or conda environment. Pure."""

import os
from collections.abc import Mapping

_FOLDERS = "VIRTUAL_ENV", "CONDA_PREFIX"
_NAMES = "VIRTUAL_ENV_PROMPT", "CONDA_DEFAULT_ENV", "CONDA_EXE"
_OF_THIS_SHELL = "_", "PWD", "OLDPWD", "HOME", "SHELL", "TMPDIR"


def active_folders(environment: Mapping[str, str]) -> list[str]:
    return [folder for name in _FOLDERS if (folder := environment.get(name, "").rstrip("/")).startswith("/")]


def taken_along(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that point into the environment, as its activation scripts set them. Of a list, only such entries."""
    if not (folders := tuple(f"{folder}/" for folder in active_folders(environment))):
        return {}
    taken = {name: environment[name] for name in _NAMES if name in environment}
    for name, value in environment.items():
        entries = value.split(os.pathsep) if _is_list(name) else [value]
        if name not in _OF_THIS_SHELL and (inside := [each for each in entries if f"{each}/".startswith(folders)]):
            taken[name] = os.pathsep.join(inside)
    return taken


def merged(own: Mapping[str, str], taken: Mapping[str, str]) -> dict[str, str]:
    """The far end's values for the variables that were taken along. A list keeps its own entries, after those."""
    return {
        name: os.pathsep.join([value, own[name]]) if _is_list(name) and own.get(name) else value
        for name, value in taken.items()
    }


def _is_list(name: str) -> bool:
    return name.endswith(("PATH", "_DIRS"))
