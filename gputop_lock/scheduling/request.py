"""What a user asks for, and which of this machine's GPUs could serve it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gputop_lock.base.text import clean, plural
from gputop_lock.base.units import format_size
from gputop_lock.config import DEFAULT_BACKFILL, Settings
from gputop_lock.errors import UsageError
from gputop_lock.model import Gpu, Job


class Request(NamedTuple):
    """Which GPUs a job asks for, and on what terms."""

    gpus: int | Literal["all"] | None = None  # 0 is `--no-gpu`, and is never resolved
    devices: tuple[str, ...] = ()
    mem_mib: int | None = None
    share: bool | None = None  # None leaves it to the `mode` setting
    ignore_busy: bool = False
    keep_visible: bool = False


class ResolvedRequest(NamedTuple):
    pool: tuple[str, ...]  # UUIDs that would do, best first; empty where the machine is one slot
    wanted: int
    need_mib: int
    shared: bool

    def of(self, job: Job, settings: Settings) -> Job:
        """The job as it stands in the queue."""
        return job._replace(
            gpus=self.pool,
            count=self.wanted,
            need_mib=self.need_mib,
            shared=self.shared,
            cap_percent=settings.max_memory_percent,
            backfill=DEFAULT_BACKFILL if settings.backfill is None else settings.backfill,
            strict=settings.backfill is not None,
        )


def parse_count(count: str | int) -> int | Literal["all"]:
    spelled = str(count).strip().lower()
    if spelled == "all":
        return "all"
    if not re.fullmatch(r"[0-9]{1,6}", spelled) or not int(spelled):
        hint = "; name particular GPUs with --devices" if re.fullmatch(r"0|[0-9]+(,[0-9]+)+", spelled) else ""
        hint += ", or take none with --no-gpu" * (spelled == "0")
        raise UsageError(f"'{clean(str(count), 40)}' is not a number of GPUs: write 1 or more, or all{hint}")
    return int(spelled)


def parse_devices(devices: str) -> tuple[str, ...]:
    names = tuple(name for word in re.findall(r"[^,\s]+", devices) for name in _spelled_out(word))
    if not names or not all(re.fullmatch(r"(?i)[0-9]{1,4}(:[0-9]{1,4})?|(GPU|MIG)-[\w/-]+", name) for name in names):
        raise UsageError(f"'{clean(devices, 60)}' is not a list of devices: write indexes or UUIDs, such as 0,2 or 0-3")
    return names


def _spelled_out(word: str) -> list[str]:
    ends = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", word)
    return (ends and list(map(str, range(int(ends[1]), int(ends[2]) + 1)))) or [word]


def resolve(
    request: Request, gpus: Sequence[Gpu], settings: Settings, visible: str | None, owner: str = "this machine"
) -> ResolvedRequest:
    """Finds which of `owner`'s GPUs would do, or raises UsageError. `visible` is the inherited CUDA_VISIBLE_DEVICES."""
    need = settings.min_free if request.mem_mib is None else request.mem_mib
    if request.devices and request.gpus not in (None, len(request.devices)):
        raise UsageError(f"--gpus {request.gpus} contradicts --devices {','.join(request.devices)}: give one of them")
    if all(gpu.lost for gpu in gpus):  # the driver's trouble says nothing of what the machine can meet
        gpus = [gpu._replace(error=None) for gpu in gpus if gpu.uuid]
    if not gpus:
        return ResolvedRequest((), 1, need, False)
    shared = settings.mode == "shared" if request.share is None else request.share
    inherited = None if visible is None else _inherited(visible, gpus)
    offered = _offered(gpus, settings)
    limits = ["the `devices` setting"] if settings.devices else []
    if inherited is not None:
        limits.append(f"CUDA_VISIBLE_DEVICES={clean(visible or '', 60)}")
        allowed = {gpu.uuid for each in inherited for gpu in _usable_parts(each, gpus)}
        offered = [gpu for gpu in offered if gpu.uuid in allowed]

    named = [find_gpu(name, gpus) for name in request.devices] or (inherited if request.gpus is None else None)
    if named:
        pool, wanted = _exactly(named, gpus, offered, limits), len(named)
    else:
        pool, wanted = _any_of(request.gpus or 1, offered, limits, owner)
    roomy = [gpu for gpu in pool if _capacity(gpu) >= need]
    if sum(not gpu.withheld for gpu in roomy) < wanted:
        most = sorted(_capacity(gpu) for gpu in pool if not gpu.withheld)[-wanted]
        where = "a GPU" if wanted == 1 else f"each of {wanted} GPUs"
        raise UsageError(f"{format_size(need)} can never fit: {where} here has at most {format_size(most)}")
    return ResolvedRequest(tuple(gpu.uuid for gpu in roomy), wanted, need, shared)


def _exactly(named: list[Gpu], gpus: Sequence[Gpu], offered: list[Gpu], limits: list[str]) -> list[Gpu]:
    if len(set(named)) < len(named):
        raise UsageError("--devices names the same GPU twice")
    if len(named) > 1 and any(gpu.split or gpu.instance is not None for gpu in named):
        raise UsageError("a job can have one MIG instance, and no other GPU beside it")
    pool = []
    for gpu in named:
        if gpu.withheld or not gpu.uuid:
            raise UsageError(f"GPU {gpu.label} is {gpu.withheld or 'not answering'}")
        if not (parts := _usable_parts(gpu, gpus)):
            raise UsageError(f"GPU {gpu.label} is in MIG mode and has no instances")
        if not (parts := [part for part in parts if part in offered]):
            raise UsageError(f"GPU {gpu.label} is ruled out by {' or '.join(limits)}")
        pool += parts
    return pool


def _any_of(count: int | Literal["all"], offered: list[Gpu], limits: list[str], owner: str) -> tuple[list[Gpu], int]:
    working = [gpu for gpu in offered if gpu.uuid and not gpu.withheld]
    whole = [gpu for gpu in working if gpu.instance is None]
    pool = working if count == 1 or len(working) == 1 else whole
    wanted = max(1, len(pool)) if count == "all" else count
    if len(pool) >= wanted:
        # A lost card may be back before the job's turn comes.
        spare = [gpu for gpu in offered if gpu.uuid and (gpu.lost or gpu.recovery) and gpu.instance is None]
        return [gpu for gpu in offered if gpu in pool or (gpu in spare and count != "all")], wanted
    causes = [f"within {' and '.join(limits)}"] if limits else []
    causes += [f"GPU {gpu.label} is {gpu.withheld or 'not answering'}" for gpu in offered if gpu not in working][:4]
    if len(pool) < len(working):
        causes.append("a job can have only one MIG instance")
    asked = "all GPUs" if count == "all" else plural(wanted, "GPU")
    because = f" ({'; '.join(causes)})" if causes else ""
    raise UsageError(f"asked for {asked}, but {owner} has {len(pool)}{because}")


def _capacity(gpu: Gpu) -> float:
    if gpu.unified or gpu.used_mib is None or gpu.free_mib is None:
        return gpu.total_mib or float("inf")
    return gpu.used_mib + gpu.free_mib


def _usable_parts(gpu: Gpu, gpus: Sequence[Gpu]) -> list[Gpu]:
    """A split card's smallest instance first, which leaves the larger ones for jobs that need them."""
    if not gpu.split:
        return [gpu]
    return sorted((each for each in gpus if each.index == gpu.index and not each.split), key=_capacity)


def _matches(name: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    if name.upper().startswith(("GPU-", "MIG-")):
        return [gpu for gpu in gpus if gpu.uuid.lower().startswith(name.lower())]
    return [gpu for gpu in gpus if gpu.label == re.sub(r"^0+(?=[0-9])", "", name)]


def find_gpu(name: str, gpus: Sequence[Gpu]) -> Gpu:
    found = _matches(name, gpus)
    if len(found) > 1:
        raise UsageError(f"{clean(name, 60)} begins the UUIDs of {len(found)} GPUs: give more of it")
    if not found:
        raise UsageError(f"there is no GPU {clean(name, 60)} here, only {', '.join(gpu.label for gpu in gpus)}")
    return found[0]


def _inherited(visible: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """As CUDA reads the variable: the first entry that names no single GPU ends the list."""
    named: list[Gpu] = []
    closed = {gpu.index for gpu in gpus if gpu.closed}  # NVML counts these cards, and CUDA does not
    cards = [gpu for gpu in gpus if gpu.instance is None and gpu.index not in closed]
    for name in map(str.strip, visible.split(",")):
        found = (
            cards[int(name) : int(name) + 1] if closed and re.fullmatch("[0-9]{1,4}", name) else _matches(name, gpus)
        )
        if len(found) != 1 or found[0] in named:
            break
        named += found
    if not named:
        raise UsageError(f"CUDA_VISIBLE_DEVICES='{clean(visible, 60)}' leaves no GPU to choose from: unset it")
    return named


def _offered(gpus: Sequence[Gpu], settings: Settings) -> list[Gpu]:
    """One settings file may serve several machines, so entries that this one lacks are passed over."""
    listed = [gpu for name in settings.devices for gpu in _matches(name, gpus)] if settings.devices else gpus
    return list(dict.fromkeys(part for gpu in listed for part in _usable_parts(gpu, gpus)))
