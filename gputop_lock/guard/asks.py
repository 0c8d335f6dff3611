"""Turns what a command states about GPUs into options for `gpulock run`."""

from typing import NamedTuple

from gputop_lock.guard.classify.hints import ALL, GpuHints, id_list
from gputop_lock.guard.shell.words import can_requote, is_literal, shown


class Ask(NamedTuple):
    """With neither `gpus` nor `devices`, the job gets what CUDA_VISIBLE_DEVICES holds when it starts."""

    gpus: str | None = None
    devices: str | None = None
    keep_visible: bool = False
    visible: str | None = None  # the CUDA_VISIBLE_DEVICES that `gpulock run` will inherit
    detached: bool = False  # the job will outlive its lock

    @property
    def known(self) -> bool:
        """False if it depends on a variable's value."""
        return all(is_literal(value or "") for value in (self.gpus, self.devices, self.visible))

    @property
    def options(self) -> list[str]:
        chosen = ["--gpus", self.gpus] if self.gpus else ["--devices", self.devices] if self.devices else []
        return chosen + ["--keep-visible"] * self.keep_visible

    def __str__(self) -> str:
        if self.gpus:
            return "1 GPU" if self.gpus == "1" else f"{shown(self.gpus)} GPUs"
        return f"GPU {shown(self.devices)}" if self.devices else "the GPUs in CUDA_VISIBLE_DEVICES"


def ask_for(hints: GpuHints, set_by_shell: str | None, inherited: str | None, gpu_count: int) -> Ask:
    """`set_by_shell` is the CUDA_VISIBLE_DEVICES that the line sets around the command, `inherited` the one before."""
    visible = inherited if set_by_shell is None else set_by_shell
    return _choose(hints, set_by_shell, visible, gpu_count)._replace(detached=hints.detached)


def _choose(hints: GpuHints, set_by_shell: str | None, visible: str | None, gpu_count: int) -> Ask:
    if hints.visible is not None and hints.visible == set_by_shell and not hints.blind:
        ids = id_list(hints.visible)
        return Ask(devices=",".join(dict.fromkeys(ids)) if ids else None, visible=visible)
    if hints.visible is not None:
        return _exactly(id_list(hints.visible) or [hints.visible], visible)

    count = hints.wanted or str(min(hints.ranks or 1, gpu_count or 1))
    if count == ALL and hints.blind and visible is not None and gpu_count:
        count = str(gpu_count)  # `--gpus all` would lock only the visible ones
    if hints.ordinals and not (count.isdigit() and int(count) > len(hints.ordinals)):
        return _exactly(_among(hints.ordinals, None if hints.blind else visible), visible)
    if count == ALL or not can_requote(count) or (hints.blind and not count.isdigit()):
        return Ask(ALL, visible=visible)
    if hints.blind:  # it will take the first ones, whatever it is told
        return _exactly([str(index) for index in range(int(count))], visible)
    return Ask(count, visible=visible)


def _exactly(ids: list[str] | None, visible: str | None) -> Ask:
    """Devices that only the running command will know could be any, so it has to have all."""
    if ids and all(id_list(each) or (can_requote(each) and not is_literal(each)) for each in ids):
        return Ask(devices=",".join(dict.fromkeys(ids)), keep_visible=True, visible=visible)
    return Ask(ALL, keep_visible=True, visible=visible)


def _among(ordinals: tuple[str, ...], visible: str | None) -> list[str] | None:
    """cuda:1 is the second visible device."""
    if visible is None:
        return list(ordinals)
    ids = id_list(visible) or []
    if all(each.isdigit() and int(each) < len(ids) for each in ordinals):
        return [ids[int(each)] for each in ordinals]
    return None
