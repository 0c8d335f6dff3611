"""Finds the device that a Python program's settings choose: in a file among its arguments, or in Hydra's."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gputop_lock.guard.project import Project
from gputop_lock.guard.project.disk import File

ENDINGS = (".yaml", ".yml", ".json", ".toml")
_MOST_FILES = 12
# Row by row, which serves all of these formats and needs no YAML library.
_DEVICE_ROW = r"""(?m)^[ \t{]*["']?(?:\w+\.)*(?:device|accelerator)["']?[ \t]*[:=][ \t]*["']?(cuda|gpu|cpu)\b"""
_DEFAULTS = r"(?m)^defaults:.*\n((?:[ \t]*(?:[-#].*)?\n)*)"
_DEFAULT = r"(?m)^[ \t]*- +(?:(?:override|optional) +)?(?:/?([\w/]+): +)?([\w./-]+)"


class Choice(NamedTuple):
    path: str
    line: int
    device: str


def chosen_device(files: Sequence[File]) -> Choice | None:
    """A GPU if any of the files names one, or else the CPU."""
    choices = [
        Choice(file.path, text.count("\n", 0, found.start()) + 1, found[1])
        for file, text in ((file, file.text) for file in files)
        for found in list(re.finditer(_DEVICE_ROW, text))[:20]
    ]
    return min(choices, key=lambda choice: choice.device == "cpu", default=None)


def hydra_files(project: Project, script_path: str, script: str, args: Sequence[str]) -> Iterator[File]:
    """The main config of a script that uses @hydra.main, and those that its defaults and the arguments bring in."""
    if not (decorator := re.search(r"(?m)^@hydra\.main\(([^)]*)", script)):
        return
    stated = dict(re.findall(r"""(config_\w+) ?= ?["']([^"']*)""", decorator[1]))
    folder = os.path.join(os.path.dirname(script_path), stated.get("config_path", ""))
    overrides = {key.lstrip("+"): value for key, _, value in (arg.partition("=") for arg in args) if value}
    following = dict(pairwise(args))
    named = [given[key] for given in (overrides, following) for key in ("--config-name", "-cn") if key in given]
    wanted = [*(named or [stated.get("config_name", "config")])[:1]]
    wanted += [f"{group}/{name}" for group, name in overrides.items() if group.isidentifier() and name.isidentifier()]
    for name in wanted:  # grows while it is read
        path = os.path.normpath(os.path.join(folder, name.removesuffix(".yaml") + ".yaml"))
        if file := project.first_file([path]):
            yield file
            defaults = re.search(_DEFAULTS, file.text + "\n")
            for group, default in re.findall(_DEFAULT, defaults[1] if defaults else ""):
                if default not in ("null", "_self_") and group not in overrides and len(wanted) < _MOST_FILES:
                    wanted.append(os.path.join(group or os.path.dirname(name), default))
