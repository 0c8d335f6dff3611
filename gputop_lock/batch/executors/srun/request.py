"""What srun is asked for: its options for one task, and the variables that it may inherit. Pure."""

import re
from collections.abc import Mapping, Sequence

from gputop_lock.batch.executors.srun.allocation import Allocation
from gputop_lock.batch.executors.srun.options import CPUS, GPU_COUNTS, GPU_ENTRY, MEMORY, PER_GPU, Option, gpus_in

_LISTS = "gres", "tres-per-task"
# srun reads these as options, and salloc, sbatch and an outer srun set most of them for their own, larger, request.
_NEVER_INHERITED = re.compile(
    r"SRUN_(OUTPUT|ERROR|INPUT|DEBUG)|SLURM_(STD(IN|OUT|ERR)MODE|LABELIO|SRUN_MULTI|DEBUG|OVERLAP|"
    r"GPUS(_PER_\w+)?|(STEP_)?GRES|TRES_PER_TASK|NTASKS_PER_\w+)"
)
_NOT_FOR_A_STEP = re.compile(r"(SLURM|SRUN)_(CPUS_PER_\w+|(CPU|MEM|GPU|TRES)_BIND\w*|MEM_PER_\w+|DISTRIBUTION)")
_ONLY_WITH_A_GPU = re.compile(r"SLURM_(\w+_PER_GPU|GPU_BIND|GPU_FREQ)")


def request(gpus: int, given: Sequence[Option], inside: Allocation | None, overlaps: bool = False) -> list[str]:
    """The user's options come last, where they override. A step that `overlaps` has all the CPUs and all the GPUs."""
    kept = [each for each in given if each.name not in _LISTS and (gpus or each.name not in GPU_COUNTS | PER_GPU)]
    lists = {each.name: each.value.split(",") for each in given if each.name in _LISTS}
    lists = {name: [each for each in found if gpus or not GPU_ENTRY.fullmatch(each)] for name, found in lists.items()}
    names = {each.name for each in kept} | {name for name, entries in lists.items() if entries}
    gres = lists.setdefault("gres", [])
    # A second way of asking for GPUs would clash with the user's.
    if gpus and not counts_gpus(given):
        gres.insert(0, f"gpu:{max(gpus, inside.gpus) if inside and overlaps else gpus}")
    own = ["--nodes=1", "--ntasks=1", "--export=ALL"]
    if inside:  # left to itself, a step takes all of the allocation's CPUs, memory and GPUs
        own.append("--overlap" if overlaps else "--exact")
        if not names & MEMORY:
            own.append("--mem=0")  # it may use all of the job's memory, and keeps none from the other steps
        if not (overlaps or names & CPUS) and (cpus := _cpus_for(gpus, inside)):
            own.append(f"--cpus-per-task={cpus}")
        if not (gpus or gres):
            gres.append("none")
    own += [f"--{name}={','.join(entries)}" for name, entries in lists.items() if entries]
    return [*own, *(word for each in kept for word in each.words)]


def counts_gpus(given: Sequence[Option]) -> bool:
    """Whether the user's options say how many GPUs a task gets."""
    lists = {each.name: each.value for each in given if each.name in _LISTS}
    is_counted = any(each.name in GPU_COUNTS for each in given)
    return is_counted or lists.get("gres") == "none" or any(map(gpus_in, lists.values()))


def inheritable(environment: Mapping[str, str], gpus: int, is_step: bool) -> dict[str, str]:
    barred = [_NEVER_INHERITED, *[_NOT_FOR_A_STEP] * is_step, *[_ONLY_WITH_A_GPU] * (not gpus)]
    return {name: value for name, value in environment.items() if not any(each.fullmatch(name) for each in barred)}


def _cpus_for(gpus: int, inside: Allocation) -> int:
    """A step's share of the CPUs, in pairs, since two steps can't have the two threads of one core.

    With 0 it gets one. Never --overcommit, which can crash a controller before 25.11.4 and stalls steps from then on.
    """
    return inside.cpus * min(gpus, inside.gpus) // inside.gpus // 2 * 2 if inside.gpus else 0
