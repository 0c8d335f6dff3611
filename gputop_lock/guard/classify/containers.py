"""Reads a Docker, Podman or Apptainer command: what runs in the container, and the GPUs that it is given."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.guard import tables
from gputop_lock.guard.classify.hints import ALL, GpuHints, hides_every_gpu, id_list
from gputop_lock.guard.classify.signs import name_sign
from gputop_lock.guard.shell.words import assignment, is_literal, program_name

_STARTING_VERBS = ("run", "exec", "up", "start", "shell")
_GROUPS = ("compose", "container", "instance")


class Container(NamedTuple):
    given: str | None  # the option that gives it GPUs
    hints: GpuHints
    environment: dict[str, str]
    command: Sequence[str]
    existing: bool  # it may have been given GPUs before


def is_remote(args: Sequence[str], environment: dict[str, str]) -> bool:
    host = environment.get("DOCKER_HOST") or environment.get("DOCKER_CONTEXT") or ""
    for option, value in _split(args, False)[0]:
        if option in ("-H", "--host", "--context", "-c", "--connection", "--url", "--remote"):
            host = value or "remote"
    return bool(host) and not host.startswith(("unix:", "default", "rootless", "tcp://localhost", "tcp://127."))


def read_container(tool: str, args: Sequence[str]) -> Container | None:
    """None unless the command starts something."""
    inherits = tool in ("apptainer", "singularity")  # they pass the environment on
    options, rest = _split(args, inherits)
    composed = "compose" in tool or "compose" in rest[:1]
    if rest and rest[0] in _GROUPS:
        more, rest = _split(rest[1:], inherits)
        options += more
    if not rest or rest[0] not in _STARTING_VERBS:
        return None
    verb = rest[0]
    more, rest = _split(rest[1:], inherits)
    given, hints = (tool if tool == "nvidia-docker" else None), GpuHints(blind=not inherits)
    environment: dict[str, str] = {}
    entrypoint = []
    for option, value in options + more:
        value = value.strip("\"'")
        if option in ("-e", "--env") and (pair := assignment(value)):
            environment[pair[0]] = pair[1]
        elif option == "--detach" or re.fullmatch("-[it]*d[it]*", option):
            hints = hints._replace(detached=True)
        elif option == "--entrypoint":
            entrypoint = [value]
        elif option == "--gpus" or (option == "--device" and value.startswith(("nvidia.com/gpu=", "/dev/nvidia"))):
            given, hints = f"{option} {value}", _add_devices(hints, value, by_count=option == "--gpus")
        elif option in ("--nv", "--nvccli") or (option, value) == ("--runtime", "nvidia"):
            given = f"{option} {value}".strip()
        elif composed and option in ("-f", "--file", "--profile") and name_sign(program_name(value)):
            given = value
    if given and hints.visible is None and (listed := environment.get("NVIDIA_VISIBLE_DEVICES")) is not None:
        given, hints = (None, hints) if hides_every_gpu(listed) else (given, _add_devices(hints, listed, False))
    if composed and verb != "exec" and not given:
        given = next((service for service in rest[: 1 if verb == "run" else None] if name_sign(service)), None)
    command = [] if verb in ("up", "start") else [*entrypoint, *rest[1:]]
    return Container(given, hints, environment, command, composed or (verb == "exec" and not inherits))


def _add_devices(hints: GpuHints, value: str, by_count: bool) -> GpuHints:
    listed = value.partition(",capabilities")[0].rpartition("=")[2].removeprefix("/dev/nvidia")
    if listed in (ALL, "-1"):
        return hints._replace(wanted=ALL)
    if by_count and "device=" not in value:
        return hints._replace(wanted=listed if listed.isdecimal() and len(listed) < 5 else ALL)
    if id_list(listed) or not is_literal(listed):
        return hints._replace(visible=f"{hints.visible},{listed}" if hints.visible else listed)
    return hints


def _split(args: Sequence[str], apptainer: bool) -> tuple[list[tuple[str, str]], Sequence[str]]:
    """The leading options with their values, and the rest."""
    options, at = [], 0
    while at < len(args) and args[at].startswith("-"):
        option, equals, value = args[at].partition("=")
        at += 1
        is_switch = option in tables.CONTAINER_SWITCHES or not option[1:].strip("ecCfw" if apptainer else "itdTPq")
        if not equals and not is_switch and at < len(args) and not args[at].startswith("-"):
            value, at = args[at], at + 1
        options.append((option, value))
    return options, args[at:]
