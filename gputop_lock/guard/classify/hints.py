"""Reads from a command's options whether it wants a GPU, and which or how many."""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gputop_lock.base.text import name_parts
from gputop_lock.guard import tables
from gputop_lock.guard.shell.words import is_literal

ALL = "all"


class GpuHints(NamedTuple):
    """The GPUs that a command states. A value may be a variable that the shell has yet to expand."""

    visible: str | None = None  # its CUDA_VISIBLE_DEVICES, or a container's devices
    ordinals: tuple[str, ...] = ()  # as in cuda:1: places among the visible devices
    wanted: str | None = None  # a number, or ALL
    ranks: int | None = None  # processes that would each like a GPU but can share
    blind: bool = False  # it won't see, or won't heed, a CUDA_VISIBLE_DEVICES that is set around it
    detached: bool = False  # a server runs it, and the command returns at once

    @property
    def devices(self) -> list[str]:
        """The ids that the text spells out."""
        stated = self.ordinals if self.visible is None else id_list(self.visible) or ()
        return [device for device in stated if is_literal(device)]


class Option(NamedTuple):
    key: str  # `--trainer.num-gpus` has the key num_gpus
    value: str  # in lower case; empty for a switch
    spelled: str
    raw_value: str  # in its own case, which UUIDs and variables need


def read_options(args: Sequence[str]) -> list[Option]:
    """Every `--key value`, `--key=value` and `key=value`. A switch can't be told from an option with a value."""
    options = []
    for at, arg in enumerate(args):
        name, equals, value = arg.partition("=")
        spelled = arg
        if not equals:
            if not arg.startswith(("-", "+")):
                continue
            following = args[at + 1] if at + 1 < len(args) else ""
            if following and (not following.startswith("-") or following == "-1"):
                value, spelled = following, f"{arg} {following}"
            if value.isdigit() and name.endswith(("devices", "ids", "gpus")):  # as in `--gpu-ids 0 1`
                value = ",".join(takewhile(str.isdigit, args[at + 1 : at + 17]))
        if " " not in name:
            key = name.lstrip("-+").rpartition(".")[2].lower().replace("-", "_")
            options.append(Option(key, value.lower(), spelled, value))
    return options


def id_list(text: str) -> list[str] | None:
    """The ids in `0,1`, `[0, 1]` or `GPU-8f3a`; None for anything else."""
    ids = [part.strip() for part in text.strip("[]\"' ,").split(",")]
    if all(re.fullmatch(r"[0-9]{1,4}|(?:GPU|MIG)-[\w/-]+", part) for part in ids):
        return ids
    return None


def hides_every_gpu(visible: str) -> bool:
    return visible.strip().lower() in ("", "none", "void", "nodevfiles") or visible.startswith("-1")


def gpu_option(options: Sequence[Option]) -> str | None:
    """The first option that puts the work on a GPU."""
    for option in options:
        key, value = option.key, option.value
        if _turns_gpu_off(option) or re.match(tables.RENTED_GPU, value):
            continue
        names_device = key.rpartition("_")[2] in tables.DEVICE_OPTIONS
        if (
            (names_device and _is_gpu_value(value))
            or (value.startswith("cuda:") and "/" not in value and _ordinals_in(value))
            or key in tables.GPU_SWITCHES
            or key in tables.GPU_LAYER_OPTIONS
            or ((key in tables.ID_OPTIONS or key == "devices") and id_list(value))
            or ("gpu" in key and (key in tables.ID_OPTIONS or key in tables.COUNT_OPTIONS))
        ):
            return option.spelled
    return None


def cpu_option(options: Sequence[Option]) -> str | None:
    """The first option that keeps the work off the GPU. `data.device=cpu` moves only a part; gloo can use GPUs."""
    for option in options:
        is_partial = tables.PARTS_OF_A_JOB.intersection(name_parts(option.spelled.partition(".")[0]))
        if _turns_gpu_off(option) and not is_partial and not (option.value == "gloo" and gpu_option(options)):
            return option.spelled
    return None


def _is_gpu_value(value: str) -> bool:
    first = re.split(r"[:,_ ]|executionprovider", value.lstrip("/"), maxsplit=1)[0]
    return first.rstrip("0123456789") in tables.GPU_VALUES


def _turns_gpu_off(option: Option) -> bool:
    key, value = option.key, option.value
    if key in tables.CPU_SWITCHES:
        return value not in tables.OFF_VALUES and not (value.isdigit() and value != "1")  # `--cpu 8` counts cores
    if key in tables.MAIN_DEVICE_OPTIONS and value in tables.CPU_VALUES:
        return True
    if key in tables.GPU_SWITCHES or key in tables.ID_OPTIONS:
        return value in tables.OFF_VALUES or (value == "0" and "_" in key and key in tables.GPU_SWITCHES)
    return value == "0" and (key in tables.GPU_LAYER_OPTIONS or ("gpu" in key and key in tables.COUNT_OPTIONS))


def _ordinals_in(value: str) -> list[str]:
    found = re.findall(r"(?i)(?:^|[,/=\[ ])(?:cuda|gpu):([^\s,\]]+)", value)
    return [each for each in found if re.fullmatch("[0-9]{1,4}", each) or each == "{}" or not is_literal(each)]


def read_hints(options: Sequence[Option]) -> GpuHints:
    ordinals: list[str] = []
    count, factors = None, []
    for option in options:
        key, value, raw = option.key, option.value, option.raw_value
        ids = id_list(raw)
        if " " not in raw and (found := _ordinals_in(raw)):
            ordinals += found
        elif key == "include" and value.startswith("localhost:"):
            ordinals += id_list(raw.partition(":")[2]) or []
        elif ids and (key in tables.ID_OPTIONS or (key in ("gpus", "devices") and not _is_count(raw))):
            ordinals += ids
        elif key in tables.ID_OPTIONS and key != "device" and not is_literal(raw):
            ordinals.append(raw)
        elif key in tables.ID_OPTIONS and value == ALL:
            count = count or ALL
        elif key in tables.COUNT_OPTIONS and count is None:
            if value in ("gpu", "auto", "all") or (value == "-1" and key == "devices"):
                count = ALL
            elif _is_count(raw):
                count = raw
            elif not is_literal(raw):
                count = ALL if key in ("gpus", "devices") else raw  # those two may hold a count or a list
        elif key in tables.PARALLEL_OPTIONS and _is_count(raw):
            factors.append(int(raw))
        elif key == "model_args":
            factors += map(int, re.findall(r"parallel_size=([1-9][0-9]?)", value))
    if count is None and factors:
        count = str(math.prod(factors[:4]))
    if count is None and any(option.key == "multi_gpu" for option in options):
        count = ALL
    return GpuHints(ordinals=tuple(dict.fromkeys(ordinals)), wanted=count)


def read_ranks(options: Sequence[Option]) -> int | None:
    return next((int(each.value) for each in options if each.key in ("n", "np") and _is_count(each.value)), None)


def _is_count(text: str) -> bool:
    return bool(re.fullmatch("[1-9][0-9]{0,3}", text))


def combine(hints: Sequence[GpuHints]) -> GpuHints:
    """One set of hints for several commands under one grant."""
    if len(set(hints)) == 1:
        return hints[0]
    return _together(hints)._replace(
        blind=any(each.blind for each in hints), detached=any(each.detached for each in hints)
    )


def _together(hints: Sequence[GpuHints]) -> GpuHints:
    # A command that names no device, beside one that does, lands on the first.
    lists = [each.visible or ",".join(each.ordinals) for each in hints]
    counts = {each.wanted for each in hints if each.wanted}
    if ALL in counts or not all(map(is_literal, [*lists, *counts])):
        return GpuHints(wanted=ALL)
    count = max(map(int, counts), default=1)
    if not any(lists):
        return GpuHints(wanted=str(count), ranks=max(each.ranks or 0 for each in hints) or None)
    unnamed = [int(each.wanted or 1) for each, named in zip(hints, lists, strict=True) if not named]
    ids = [*",".join(filter(None, lists)).split(","), *map(str, range(max(unnamed, default=0)))]
    return GpuHints(visible=",".join(dict.fromkeys(ids)))
