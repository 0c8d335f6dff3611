"""What srun is asked for: its options for one task, and the variables that it may inherit. Pure."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop_lock.batch.executors.srun.options import CPUS, GPU_COUNTS, MEMORY, PER_GPU, Option

# An entry of --gres or --tres-per-task that is a GPU or a part of one, with its count.
_GPU = re.compile(r"(?:gres[:/])?(?:gpu|mps|shard)(?::[^=]*?)??(?:[:=](\d+))?")
_LISTS = "gres", "tres-per-task"
# srun reads these as options, and salloc, sbatch and an outer srun set most of them for their own, larger, request.
_NEVER_INHERITED = re.compile(
    r"SRUN_(OUTPUT|ERROR|INPUT|DEBUG)|SLURM_(STD(IN|OUT|ERR)MODE|LABELIO|SRUN_MULTI|DEBUG|OVERLAP|"
    r"GPUS(_PER_\w+)?|(STEP_)?GRES|TRES_PER_TASK|NTASKS_PER_\w+)"
)
_NOT_FOR_A_STEP = re.compile(r"(SLURM|SRUN)_(CPUS_PER_\w+|(CPU|MEM|GPU|TRES)_BIND\w*|MEM_PER_\w+|DISTRIBUTION)")
_ONLY_WITH_A_GPU = re.compile(r"SLURM_(\w+_PER_GPU|GPU_BIND|GPU_FREQ)")


class Allocation(NamedTuple):
    """The job that gpulock runs inside. The counts are for one node, and 0 where unknown."""

    cpus: int = 0
    gpus: int = 0


def allocation_from(cpus_per_node: str, listing: str) -> Allocation:
    """Takes SLURM_JOB_CPUS_PER_NODE, and squeue's nodes, tasks, and TRES for the job, each node and each task."""
    cpus = min(map(int, re.findall(r"(?:^|,)(\d+)", cpus_per_node)), default=0)
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s+(\d+)\s+(\S+)\s+(\S+)\s+(\S+)\s*", listing)):
        return Allocation(cpus)
    nodes, tasks = int(found[1]), int(found[2])
    in_all, per_node, per_task = (_gpus_in(found[group]) for group in (3, 4, 5))
    return Allocation(cpus, per_node or math.ceil((in_all or per_task * tasks) / nodes))


def request(gpus: int, given: Sequence[Option], inside: Allocation | None) -> list[str]:
    """The user's options come last, where they override."""
    kept = [each for each in given if each.name not in _LISTS and (gpus or each.name not in GPU_COUNTS | PER_GPU)]
    lists = {each.name: each.value.split(",") for each in given if each.name in _LISTS}
    lists = {name: [each for each in found if gpus or not _GPU.fullmatch(each)] for name, found in lists.items()}
    names = {each.name for each in kept} | {name for name, entries in lists.items() if entries}
    gres = lists.setdefault("gres", [])
    # A second way of asking for GPUs would clash with the user's.
    if gpus and not (names & GPU_COUNTS or gres == ["none"] or any(map(_gpus_in, map(",".join, lists.values())))):
        gres.insert(0, f"gpu:{gpus}")
    own = ["--nodes=1", "--ntasks=1", "--export=ALL"]
    if inside:  # left to itself, a step takes all of the allocation's CPUs, memory and GPUs
        own.append("--exact")
        if not names & MEMORY:
            own.append("--mem=0")  # it may use all of the job's memory, and keeps none from the other steps
        if not names & CPUS and (cpus := _cpus_for(gpus, inside)):
            own.append(f"--cpus-per-task={cpus}")
        if not (gpus or gres):
            gres.append("none")
    own += [f"--{name}={','.join(entries)}" for name, entries in lists.items() if entries]
    return [*own, *(word for each in kept for word in each.words)]


def inheritable(environment: Mapping[str, str], gpus: int, is_step: bool) -> dict[str, str]:
    barred = [_NEVER_INHERITED, *[_NOT_FOR_A_STEP] * is_step, *[_ONLY_WITH_A_GPU] * (not gpus)]
    return {name: value for name, value in environment.items() if not any(each.fullmatch(name) for each in barred)}


def _gpus_in(entries: str) -> int:
    return sum(int(found[1] or 1) for each in entries.split(",") if (found := _GPU.fullmatch(each)))


def _cpus_for(gpus: int, inside: Allocation) -> int:
    """A step's share of the CPUs, in pairs, since two steps can't have the two threads of one core.

    With 0 it gets one. Steps can't share a core: --overlap would give them the same GPUs too, and --overcommit can
    crash a controller before 25.11.4, and stalls the second step from then on.
    """
    return inside.cpus * min(gpus, inside.gpus) // inside.gpus // 2 * 2 if inside.gpus else 0
