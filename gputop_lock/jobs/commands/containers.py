"""Finds the GPUs that a command gives to containers, whose runtimes never look at CUDA_VISIBLE_DEVICES."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.model import Gpu

VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_ENGINES = ("docker", "nvidia-docker", "podman", "nerdctl")
_CDI_PREFIX = "nvidia.com/gpu="
# The options of `run` that take no value. The first word that is neither an option nor a value is the image.
_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|rmi|detach|interactive|tty|init|privileged|read-only|read-only-tmpfs|publish-all|quiet|replace"
    r"|sig-proxy|no-healthcheck|no-hosts|oom-kill-disable|env-host|http-proxy|tls-verify|disable-content-trust"
    r"|use-api-socket|rootfs|passwd|unsetenv-all)"
)


class Choice(NamedTuple):
    """One place where a command names GPUs for a container."""

    written: str
    devices: str  # "all", or indexes, MIG labels and UUIDs with commas between
    instead: str  # what to write in its place


def warnings(choices: Iterable[Choice], granted: Sequence[Gpu], machine: Sequence[Gpu]) -> list[str]:
    """One for each choice that reaches beyond the grant. `machine` is empty if its GPUs are unknown."""
    labels = ",".join(gpu.label for gpu in granted)
    return [
        f"{clean(choice.written, 120)} ignores CUDA_VISIBLE_DEVICES, and gives a container GPUs outside this job's "
        f"grant (GPU {labels}); in a -c line, write {choice.instead}"
        for choice in dict.fromkeys(choices)
        if not _is_within(choice.devices, granted, machine)
    ]


def is_whole_machine(granted: Sequence[Gpu], machine: Sequence[Gpu]) -> bool:
    return bool(machine) and {gpu.uuid for gpu in machine if not gpu.split} <= {gpu.uuid for gpu in granted}


def _is_within(devices: str, granted: Sequence[Gpu], machine: Sequence[Gpu]) -> bool:
    if devices == "all":
        return is_whole_machine(granted, machine)
    names = [name for name in re.split(r"[, ]+", devices) if name not in ("", "none", "void")]
    return all(any(name == gpu.label or _is_uuid_of(name, gpu) for gpu in granted) for name in names)


def _is_uuid_of(name: str, gpu: Gpu) -> bool:
    return len(name) > len("GPU-") and gpu.uuid.lower().startswith(name.lower())


def choices_in(commands: Iterable[Sequence[str]], environment: Mapping[str, str]) -> Iterator[Choice]:
    """Leaves out what only the shell can work out, such as $GPULOCK_GPU_UUIDS."""
    inherited = environment.get(VARIABLE)
    for words in commands:
        engine = next((at for at, word in enumerate(words) if os.path.basename(word) in _ENGINES), len(words))
        found = []
        for word in words[:engine]:
            if word.startswith(f"{VARIABLE}="):
                found.append(_by_variable(word.partition("=")[2], inherited))
                inherited = None  # the one that a container may be handed is now this one
        if engine < len(words):
            found += _of_engine(words[engine:], inherited)
        elif inherited and _reads_the_variable(words):
            found.append(_by_variable(None, inherited))
        yield from (choice for choice in found if not re.search(r"[$`]", choice.devices))


def _reads_the_variable(words: Sequence[str]) -> bool:
    names = {os.path.basename(word) for word in words}
    return {"enroot", "start"} <= names or ("--nvccli" in names and bool(names & {"apptainer", "singularity"}))


def _by_variable(value: str | None, inherited: str | None) -> Choice:
    instead = f"{VARIABLE}=$GPULOCK_GPU_UUIDS"
    if value in (None, f"${VARIABLE}", f"${{{VARIABLE}}}"):
        return Choice(f"the inherited {VARIABLE}={inherited}", inherited or "", instead)
    return Choice(f"{VARIABLE}={value}", value or "", instead)


def _of_engine(words: Sequence[str], inherited: str | None) -> list[Choice]:
    options = list(_options(words))
    variables = {value.partition("=")[0]: value for name, value in options if name in ("-e", "--env")}
    found = []
    for name, value in options:
        if name == "--gpus":
            found.append(Choice(f"--gpus {value}", _of_gpus_option(value), r'--gpus "\"device=$GPULOCK_GPU_UUIDS\""'))
        elif name == "--device" and value.startswith(_CDI_PREFIX):
            instead = f"$(printf -- '--device {_CDI_PREFIX}%s ' ${{GPULOCK_GPU_UUIDS//,/ }})"
            found.append(Choice(f"--device {value}", value.replace(_CDI_PREFIX, ""), instead))
    hands_on_all = ("--env-host", "") in options
    if VARIABLE in variables or (hands_on_all and inherited):
        _, equals, value = variables.get(VARIABLE, "").partition("=")
        found.append(_by_variable(value if equals else None, inherited))
    elif not found and (("--runtime", "nvidia") in options or (options and words[0].endswith("nvidia-docker"))):
        # CUDA's images set the variable to "all".
        found.append(Choice("the nvidia runtime", "all", f"-e {VARIABLE}=$GPULOCK_GPU_UUIDS"))
    # A container that sees every GPU counts them as the host does, so the job's own list holds there too.
    own_list = variables.get("CUDA_VISIBLE_DEVICES", "")
    confined = hands_on_all or bool(re.fullmatch(r"\w+(=\$\{?(CUDA_VISIBLE_DEVICES|GPULOCK_GPU_UUIDS)\}?)?", own_list))
    return [choice for choice in found if not (confined and choice.devices == "all")]


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The options of `ENGINE run` with their values, without those of the program in the container."""
    start = next((at + 1 for at, word in enumerate(words) if word in ("run", "create")), len(words))
    rest = iter(words[start:])
    for word in rest:
        if word.startswith("$"):  # more options, for all we know
            continue
        if not word.startswith("-"):
            return
        if _SWITCH.fullmatch(word):
            yield word, ""
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            yield name, value if equals else next(rest, "")
        else:
            yield word[:2], word[2:].removeprefix("=") or next(rest, "")


def _of_gpus_option(value: str) -> str:
    value = value.replace('"', "").replace("'", "")
    if listed := re.search(r"device=(.*?)(?:,\w+=|$)", value):
        return listed[1]
    if "$" in value or "`" in value:
        return value
    count = re.search(r"(?:^|,|count=)(all|-1|\d{1,3})(?:,|$)", value)
    if count and count[1] in ("all", "-1"):
        return "all"
    return ",".join(map(str, range(int(count[1]) if count else 1)))  # a count means the machine's first ones
