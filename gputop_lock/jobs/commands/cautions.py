"""Warnings about a command that will start, but may not do what its user wants."""

import os
import re
from collections.abc import Mapping, Sequence

from gputop_lock.base.failures import surviving
from gputop_lock.jobs.commands.scripts import fault_of, scripts_of
from gputop_lock.jobs.commands.shell_lines import commands_of, split_line
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.model import Gpu

_CONTAINER_WORDS = ("docker", "podman", "nerdctl", "enroot", "--nvccli", "NVIDIA_VISIBLE_DEVICES")
_DEEPSPEED_OPTIONS = ("--num_gpus", "--num_nodes", "--include", "--exclude")


def about_scripts(argv: Sequence[str], folder: str = "") -> list[str]:
    return [fault.message for script in scripts_of(argv, folder) if (fault := fault_of(script))]


def about_hidden_bars(argv: Sequence[str]) -> list[str]:
    """For a job that is to be stopped on its loss: see `live_bars`."""
    words = (word for command in _commands(argv, "", ["PYTHONPATH="]) for word in command)
    if not any(re.match(r"PYTHONPATH=(?!.*\$\{?PYTHONPATH)\S*$", word) for word in words):
        return []
    return [
        "the command replaces PYTHONPATH, so --stop-on can't see a loss that only a Rich bar shows, as Lightning's "
        "does; write PYTHONPATH=…:$PYTHONPATH"
    ]


def device_choosers(argv: Sequence[str], folder: str = "") -> list[Sequence[str]]:
    """The commands in which a launcher or a container may choose GPUs for itself."""
    return _commands(argv, folder, ["deepspeed", *_CONTAINER_WORDS])


def about_devices(commands: Sequence[Sequence[str]], environment: Mapping[str, str], life: Lifecycle) -> list[str]:
    """Where these `device_choosers` may use GPUs outside the grant."""
    lease = life.lease
    if not (commands and lease.gpus):
        return []
    from gputop_lock.jobs.commands import containers

    choices = list(containers.choices_in(commands, environment))
    chooses_itself = any(map(_is_deepspeed_choosing, commands))
    machine: Sequence[Gpu] = ()
    if chooses_itself or any(choice.devices == "all" for choice in choices):
        with surviving("reading the GPUs for a warning"):  # the job has its GPUs by now, and must not fail
            machine = life.monitor.hardware.read().gpus
    found = containers.warnings(choices, lease.gpus, machine)
    if chooses_itself and not containers.is_whole_machine(lease.gpus, machine):
        found.append("this command ignores CUDA_VISIBLE_DEVICES, and may use GPUs that it was not granted")
    return found


def _is_deepspeed_choosing(words: Sequence[str]) -> bool:
    at = next((at for at, word in enumerate(words) if re.search(r"(^|/)deepspeed(\.launcher\.\w+)?$", word)), None)
    return at is not None and any(word.startswith(_DEEPSPEED_OPTIONS) for word in words[at:])


def _commands(argv: Sequence[str], folder: str, keywords: Sequence[str]) -> list[Sequence[str]]:
    """Those of the command and of its shell scripts. Splitting is slow, so only text with a keyword is split."""
    found = list(commands_of(argv)) if any(keyword in word for word in argv for keyword in keywords) else []
    for script in scripts_of(argv, folder):
        text = os.fsdecode(script.head)
        if script.is_for_a_shell and any(keyword in text for keyword in keywords):
            found += split_line(text)
    return found
